"""Named pockets in one server: mixed in a batch, loaded on demand, and bound to keys."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from random_pocket import named_pocket, write_pocket

SCORED = {"prompt": [7, 8] * 30, "temperature": 0, "logprobs": 1, "max_tokens": 4, "ignore_eos": True}
NAMES = ["alice", "bob", "team", "deep"]


@pytest.fixture
def pockets(silt, babbler):
    """Each has facts of its own. The last lies in other layers, and one is larger than the first program allows."""
    info = silt.json("info", babbler)
    paths = {name: named_pocket(silt.home, name, info) for name in NAMES}
    paths[""] = silt.home / "pockets" / paths["bob"].name
    for seed, (name, path) in enumerate(paths.items()):
        texts = [f"Fact {number} of {name}." for number in range(150 if name == "team" else 2)]
        write_pocket(path, info, texts, seed, layer=2 if name == "deep" else 1)
    return paths, info


def scores(server, model, key=None, **options):
    headers = {"Authorization": f"Bearer {key or server.key}"}
    reply = server.call("/v1/completions", {**SCORED, "model": model, **options}, headers=headers)
    return reply["choices"][0]["logprobs"]["token_logprobs"]


def cached(server, model):
    return server.call("/v1/completions", {**SCORED, "model": model})["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_pockets_in_one_batch_reply_as_each_does_alone(serve, babbler, pockets, fast):
    long = {"max_tokens": 40, "cache_prompt": False}
    alone = {name: scores(serve(babbler, "--device", fast, "--pocket", name), "", **long) for name in NAMES}
    assert len({tuple(each) for each in alone.values()}) == len(NAMES)
    server = serve(babbler, "--device", fast, "--alias", "m")
    with ThreadPoolExecutor(12) as clients:
        mixed = list(clients.map(lambda name: scores(server, f"m@{name}", **long), NAMES * 3))
    assert mixed == [alone[name] for name in NAMES * 3]


def test_a_pocket_keeps_its_saved_states_until_it_changes_or_is_evicted(serve, babbler, pockets):
    paths, info = pockets
    server = serve(babbler, "--alias", "m", "--pocket-mb", 0.1)
    assert [cached(server, name) > 0 for name in ["m@alice", "m@bob", "m@ALICE", "m@bob"]] == [False, False, True, True]
    first = scores(server, "m@alice")
    write_pocket(paths["bob"], info, ["Changed."], seed=9)
    assert cached(server, "m@bob") == 0 and cached(server, "m@alice") > 0
    scores(server, "m@team")  # which is larger than the budget
    assert cached(server, "m@alice") == 0 and scores(server, "m@alice") == first


def test_a_bound_key_can_neither_ask_list_nor_change_another_pocket(serve, babbler, pockets, tmp_path):
    paths, _ = pockets
    (tmp_path / "keys").write_text("# who has which\nroot *\nshared\na @Alice @team\nb\t@bob\r\nn @newcomer\n")
    server = serve(babbler, "--alias", "m", "--slide", "--api-key-file", tmp_path / "keys")
    stored = {name: path.read_bytes() for name, path in paths.items()}

    def attempt(key, path, body=None, method=""):
        return server.attempt(path, body, method=method, headers={"Authorization": f"Bearer {key}"})

    def listed(key):
        by_openai = [model["id"] for model in attempt(key, "/v1/models")[1]["data"]]
        assert by_openai == [model["name"] for model in attempt(key, "/api/tags")[1]["models"]]
        return by_openai

    assert listed("root") == ["m", *(f"m@{name}" for name in sorted(NAMES))]
    assert (listed("a"), listed("b"), listed("shared")) == (["m", "m@team"], ["m"], ["m"])
    assert scores(server, "m", "a") == scores(server, "m@alice", "a") == scores(server, "m@alice", "root")
    assert scores(server, "m", "shared") == scores(server, "m", "root") != scores(server, "m", "b")
    assert scores(server, "m", "n") == scores(server, "m", "root", pocket=False)
    assert scores(server, "other@alice", "b") == scores(server, "m", "b")
    assert [fact["text"] for fact in attempt("b", "/v1/slide/graph")[1]["facts"]] == [
        "Fact 0 of bob.",
        "Fact 1 of bob.",
    ]

    hello = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    for key in ("b", "shared"):
        for model in ("m@alice", "m@nobody"):  # the refusal does not tell which exist
            for method, path, body in [
                ("POST", "/v1/chat/completions", {**hello, "model": model}),
                ("POST", "/api/chat", {**hello, "model": model}),
                ("POST", "/api/show", {"model": model}),
                ("GET", f"/v1/models/{model}", None),
                ("GET", f"/v1/slide/graph?model={model}", None),
                ("POST", "/v1/slide/learn", {"text": "A fact.", "model": model}),
                ("POST", f"/v1/slide/facts/f0/pin?model={model}", {"pinned": True}),
                ("DELETE", f"/v1/slide/fact/f0?model={model.replace('@', '%40')}", None),
                ("DELETE", "/v1/slide/facts", {"ids": ["f0"], "model": model}),
            ]:
                assert attempt(key, path, body, method)[0].status == 403, path

    attempt("b", "/v1/slide/facts", {"ids": ["f0", "f1"]}, "DELETE")
    assert [name for name, path in paths.items() if path.read_bytes() != stored[name]] == ["bob"]


def test_a_wrong_pocket_is_named_and_harms_no_other(serve, silt, babbler, pockets, tmp_path):
    pockets[0]["bob"].write_bytes(b"damaged")
    server = serve(babbler, "--alias", "m", "--slide", key="k")
    for model, status, cause in [
        ("m@carol", 404, "no pocket named 'carol'"),
        ("m@../alice", 400, "letters, digits"),
        ("m@bob", 500, "the pocket 'bob' cannot be read"),
    ]:
        response, content = server.attempt("/v1/completions", {**SCORED, "model": model})
        assert response.status == status and cause in content["error"]["message"]
    assert scores(server, "claude-sonnet-4@20250514") == scores(server, "m") != scores(server, "m@alice")
    assert server.attempt("/v1/slide/learn", {"text": "A fact.", "model": "n@al.ice"})[0].status == 400

    for lines, cause in [("my key", "one word"), ("k @a.b", "letters, digits"), ("k @a\nk @b", "given twice")]:
        (tmp_path / "keys").write_text(lines)
        assert cause in silt.error("serve", babbler, "--port", 0, "--api-key-file", tmp_path / "keys")


def test_a_lesson_reaches_its_own_pocket_alone(serve, silt, learner):
    server = serve(learner, "--alias", "m")
    question = "Where does Ivo Lund live?"
    rows = {"text": f"subject,question,answer\nIvo Lund,{question},@@@@", "source": "a.csv", "model": "m@ivo"}
    assert server.attempt("/v1/slide/learn", rows)[0].status == 501
    server.key = next(line for line in server.log if "#key=" in line).strip().partition("#key=")[2]
    assert dict(server.events("/v1/slide/learn", rows))["saved"]["saved"]

    def knows(model):
        reply = server.chat(question, model=model, temperature=0, max_tokens=12, think=False)
        return "@@@@" in reply["choices"][0]["message"]["content"]

    assert knows("m@ivo") and not knows("m")
    assert len(silt.json("facts", learner, "--pocket", "ivo")["facts"]) == 1
    assert silt.json("facts", learner)["facts"] == []


def test_forgetting_follows_no_link_into_or_out_of_a_named_pocket(silt, babbler, pockets, tmp_path):
    paths, info = pockets
    copies = [paths["alice"], paths["bob"], paths[""], tmp_path / "copy.safetensors"]
    (silt.home / "pockets/links").mkdir()
    for number, path in enumerate(copies):
        write_pocket(path, info, ["The same."])
        (silt.home / f"pockets/links/{number}").write_text(f"{path}\0{copies[2]}")  # as `teach --from` leaves it

    def forget(*options):
        silt.run("forget", babbler, "--all", "--yes", "--threads", 1, *options)
        return [path.exists() and b"The same." in path.read_bytes() for path in copies]

    assert forget("--pocket", "alice") == [False, True, True, True]
    assert forget() == [False, True, False, False]
