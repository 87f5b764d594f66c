"""Facts that are taught, replaced and forgotten while the server runs."""

import pytest

from random_pocket import write_pocket
from served import read_events

SCORED = {"prompt": [7, 8] * 30, "temperature": 0, "logprobs": 1, "max_tokens": 4, "ignore_eos": True}


@pytest.fixture
def pocket(silt, babbler, tmp_path):
    path, info = tmp_path / "pocket.safetensors", silt.json("info", babbler)
    write_pocket(path, info, ["First.", "Second."])
    return path, info


def complete(server, **options):
    reply = server.call("/v1/completions", {**SCORED, **options})
    return reply["choices"][0]["logprobs"]["token_logprobs"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def listed(server):
    return {fact["id"]: fact for fact in server.call("/v1/slide/graph")["facts"]}


def test_a_reply_keeps_its_pocket_and_older_state_is_never_reused(serve, babbler, pocket):
    path, info = pocket
    server = serve(babbler, "--pocket", path)
    long = {**SCORED, "max_tokens": 600}
    first, _ = complete(server, **long)
    assert complete(server)[1] > 0

    with server.send("/v1/completions", {**long, "max_tokens": 4000, "stream": True}) as connection:
        chunks = (data["choices"][0] for _, data in read_events(connection.getresponse()))
        scores = next(chunks)["logprobs"]["token_logprobs"]
        write_pocket(path, info, ["First.", "Second."], seed=1)
        second, cached = complete(server)
        assert server.metric("generated_tokens_total") < 2 * 600, "the pocket changed too late to show anything"
        while len(scores) < len(first):
            scores += next(chunks)["logprobs"]["token_logprobs"]
    assert scores[: len(first)] == first
    assert cached == 0 and second != first[:4]
    assert complete(server)[0] == second == complete(server, cache_prompt=False)[0]

    path.write_bytes(b"damaged")
    assert complete(server)[0] == second
    path.unlink()
    assert complete(server)[0] == complete(server, pocket=False)[0] != second


def test_facts_are_pinned_and_forgotten_all_or_nothing(serve, babbler, pocket):
    server = serve(babbler, "--slide", "--pocket", pocket[0], key="k")

    def forget(*ids):
        return [
            each for each in server.events("/v1/slide/facts", {"ids": ids}, method="DELETE") if each[0] != "progress"
        ]

    assert server.call("/v1/slide/facts/f0/pin", {"pinned": True}) == {"id": "f0", "pinned": True}
    assert "is pinned" in forget("f0", "f1")[-1][1]["message"]
    assert server.attempt("/v1/slide/facts", {"ids": ["f1", "f9"]}, method="DELETE")[0].status == 404
    assert {id: fact["pinned"] for id, fact in listed(server).items()} == {"f0": True, "f1": False}
    assert complete(server)[0] != complete(server, pocket=False)[0]

    server.call("/v1/slide/facts/f0/pin", {"pinned": False})
    assert forget("f0", "f1")[2:] == [("forgot", {"id": id, "deleted": True}) for id in ("f0", "f1")]
    assert listed(server) == {} and complete(server)[0] == complete(server, pocket=False)[0]


def test_a_lesson_is_saved_before_it_is_reported_and_reaches_a_replica(serve, learner, tmp_path):
    teacher = serve(learner, "--slide", "--pocket", tmp_path / "pocket", key="k")
    replica = serve(learner, "--pocket", tmp_path / "pocket")
    question = "Where does Ivo Lund live?"
    ask = {"messages": [{"role": "user", "content": question}], "temperature": 0, "max_tokens": 12, "think": False}

    def knows(server):
        return "@@@@" in server.call("/v1/chat/completions", ask)["choices"][0]["message"]["content"]

    assert not knows(replica)
    rows = {"text": f"subject,question,answer\nIvo Lund,{question},@@@@", "source": "a.csv"}
    events = [event for event in teacher.events("/v1/slide/learn", rows) if event[0] != "progress"]
    assert [name for name, _ in events] == ["fact", "learning", "learned", "saved"]
    assert knows(teacher)
    teacher.process.kill()
    assert knows(replica) and replica.metric("facts") == 1


def test_bad_lessons_are_refused_and_change_nothing(serve, babbler, pocket):
    server = serve(babbler, "--slide", "--pocket", pocket[0], key="k")
    stored = pocket[0].read_bytes()
    for body, status, cause in [
        ({"text": " "}, 400, "'text' is empty"),
        ({"text": "a" * 1_000_001}, 413, "split it up"),
        ({"text": "a,b\n1,2\n3,4,5", "source": "rows.csv"}, 400, "rows.csv, line 3"),
        ({"text": "A fact.", "steps": 3}, 400, "'steps' is not supported"),
    ]:
        response, content = server.attempt("/v1/slide/learn", body)
        assert response.status == status and cause in content["error"]["message"]
    assert server.attempt("/v1/slide/learn", {"text": "A fact."}, headers={"Authorization": ""})[0].status == 401

    rows = {"text": "subject,question,answer\nOdo,Where is Odo?,Home", "source": "a.csv"}
    next(name for name, _ in server.events("/v1/slide/learn", rows) if name == "learning")  # and hangs up
    server.process.terminate()
    assert server.process.wait(60) == 0
    assert pocket[0].read_bytes() == stored
