"""Lessons that need no connection, facts that wait for new weights, and the passages that a question fires."""

import contextlib
import fcntl
import json
import shutil
import time

import pytest

from conftest import servers
from random_pocket import write_pocket
from test_document_docx import docx, paragraph, run
from test_keeping import plant, revise
from test_learning import BOAT, CITY, GATE


def rows(*facts):
    return "\n".join(map(json.dumps, facts)).encode()


@contextlib.contextmanager
def locked(pocket):
    """As another writer would, so that a lesson cannot end."""
    with open(f"{pocket}.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def read(server, content, source="rows.jsonl"):
    return server.call(f"/v1/slide/lessons?source={source}", content)


def await_state(server, lesson, *states):
    deadline = time.monotonic() + 600
    while (found := server.call(f"/v1/slide/lessons/{lesson['id']}"))["state"] not in states:
        assert found["state"] in ("waiting", "running") and time.monotonic() < deadline, found
        time.sleep(0.02)
    return found


def teach(server, lesson, **options):
    server.call(f"/v1/slide/lessons/{lesson['id']}/start", options)
    return await_state(server, lesson, "done")["details"]


def facts(server):
    return {fact["text"]: fact for fact in server.call("/v1/slide/graph")["facts"]}


def text_of(row):
    return f"{row['question']} {row['answer']}"


def fired(server, *turns, **options):
    messages = [{"role": ("user", "assistant")[at % 2], "content": turn} for at, turn in enumerate(turns)]
    found = server.call("/v1/slide/fired", {"messages": messages, "think": False, **options})["facts"]
    return [fact["text"] for fact in found]


@pytest.fixture
def serve_prepared(session_silt):
    """From the home in which other tests prepare the learner."""
    yield from servers(session_silt)


def test_a_file_is_shown_taught_traced_and_taught_again(serve_prepared, learner, tmp_path, fast):
    server = serve_prepared(learner, "--slide", "--pocket", tmp_path / "pocket", "--device", fast, key="k")
    lesson = read(server, rows(CITY, BOAT, GATE))
    shown = [(passage["line"], passage["text"], passage["known"]) for passage in lesson["details"]["passages"]]
    assert shown == [(line, text_of(row), False) for line, row in enumerate([CITY, BOAT, GATE], 1)]
    assert lesson["state"] == "read" and lesson["details"]["seconds"] > 0 and not (tmp_path / "pocket").exists()
    assert len(teach(server, lesson, leave_out=[1])["learned"]) == 2
    known = facts(server)
    assert {text: fact["line"] for text, fact in known.items()} == {text_of(CITY): 1, text_of(GATE): 3}

    for row in CITY, GATE:  # by its subject, and through a router
        assert row["answer"] in json.dumps(server.chat(row["question"], temperature=0, max_tokens=12, think=False))
        assert fired(server, row["question"]) == [text_of(row)]
        assert fired(server, row["question"], pocket=False) == []
    assert fired(server, BOAT["question"]) == fired(server, CITY["question"], "Here.", BOAT["question"]) == []
    assert fired(server, "Tell me more. " * 150, "No.", CITY["question"]) == [text_of(CITY)]

    moved = CITY | {"answer": "@@@"}
    again = read(server, rows(GATE))
    assert [passage["known"] for passage in again["details"]["passages"]] == [True]
    with locked(tmp_path / "pocket"):
        server.call(f"/v1/slide/lessons/{again['id']}/start", {})
        await_state(server, again, "running")
        assert fired(server, GATE["question"]) == [text_of(GATE)]
    assert await_state(server, again, "done")["details"]["departed"] == [known[text_of(CITY)]["id"]]
    assert teach(server, read(server, rows(moved), "news.jsonl"))["outdated"] == [known[text_of(CITY)]["id"]]
    assert len(facts(server)) == 3

    list(server.events("/v1/slide/facts", {"ids": [fact["id"] for fact in facts(server).values()]}, method="DELETE"))
    left = [server.call(f"/v1/slide/lessons/{each['id']}") for each in server.call("/v1/slide/lessons")["lessons"]]
    assert len(left) == 2 and "Lund" not in json.dumps(left)


@pytest.fixture(scope="module")
def office(serve_for_module, babbler, tmp_path_factory):
    """A server, whose key "a" is bound to a pocket, and the file of its default pocket."""
    folder = tmp_path_factory.mktemp("office")
    (folder / "keys").write_text("a @alice\n")
    options = ["--slide", "--alias", "m", "--pocket", folder / "pocket", "--api-key-file", folder / "keys"]
    return serve_for_module(babbler, *options, key="k"), folder / "pocket"


def test_files_are_read_as_the_command_reads_them(office):
    server, _ = office
    details = read(server, "# Café\nIt opens at 9.\n\n~~It is shut.~~\n".encode("utf-16"), "caf%C3%A9+1.MD")["details"]
    assert details["passages"] == [{"text": "It opens at 9.", "heading": "Café", "line": 2, "known": False}]
    assert details["skipped"] == [{"line": 4, "text": "It is shut.", "reason": "struck out"}]
    lesson = read(server, docx(paragraph(run("The ferry leaves at noon."))), "a.docx")
    assert [passage["text"] for passage in lesson["details"]["passages"]] == ["The ferry leaves at noon."]
    for path, body, cause in [
        ("?source=a.png", b"a", "must end in"),
        ("?source=a.csv", b"a,b\n1,2\n3,4,5", "a.csv, line 3"),
        ("?source=%FF.txt", b"a", "'source'"),
        ("", b" ", "empty"),
        (f"/{lesson['id']}/start", {"leave_out": [1]}, "'leave_out'"),
        (f"/{lesson['id']}/start", {"leave_out": [0]}, "no passage is left"),
    ]:
        response, content = server.attempt(f"/v1/slide/lessons{path}", body)
        assert response.status == 400 and cause in content["error"]["message"]


def test_a_cancelled_lesson_can_start_again(office):
    server, pocket = office
    first, second = (read(server, rows(row)) for row in (CITY, BOAT))
    route = "/v1/slide/lessons/{id}".format_map
    with locked(pocket):
        for _ in range(2):
            for lesson, state in (first, "running"), (second, "waiting"):
                server.call(route(lesson) + "/start", {})
                await_state(server, lesson, state)
            assert server.attempt(route(first) + "/start", {})[0].status == 409
            assert server.attempt(route(first), method="DELETE")[0].status == 409
            for lesson in second, first:
                server.call(route(lesson) + "/cancel", {})
                await_state(server, lesson, "cancelled")
    server.call(route(first), method="DELETE")
    assert server.attempt(route(first))[0].status == 404 and not pocket.exists()


def test_a_key_sees_only_its_pockets_lessons(office):
    server, _ = office
    lesson, alice = read(server, rows(CITY)), {"headers": {"Authorization": "Bearer a"}}
    assert server.call("/v1/slide/lessons", **alice)["lessons"] == []
    for method, ending in ("GET", ""), ("DELETE", ""), ("POST", "/start"), ("POST", "/cancel"):
        assert server.attempt(f"/v1/slide/lessons/{lesson['id']}{ending}", {}, method=method, **alice)[0].status == 404
    assert server.attempt("/v1/slide/lessons?model=m@bob", **alice)[0].status == 403
    own = server.call("/v1/slide/lessons", b"A fact of mine.", **alice)
    assert [each["id"] for each in server.call("/v1/slide/lessons?model=m@alice")["lessons"]] == [own["id"]]


def test_the_oldest_lessons_make_way(office):
    server, _ = office
    ids = [server.call("/v1/slide/lessons?model=m@many&source=a.txt", b"")["id"] for _ in range(66)]
    assert [each["id"] for each in server.call("/v1/slide/lessons?model=m@many")["lessons"]] == ids[2:]


def test_facts_that_wait_for_new_weights_are_listed_pinned_and_forgotten(silt, serve, babbler, tmp_path):
    model = shutil.copytree(babbler, tmp_path / "model")
    plant(silt, model, ["The code is Quillon.", "The cat is Marzipan."])
    silt.run("facts", model, "--unpin", "f0")  # which labels the pocket, as a lesson does
    server = serve(revise(model), "--slide", key="k")
    assert [(fact["state"], fact["neurons"]) for fact in facts(server).values()] == [("waiting", 0)] * 2
    server.call("/v1/slide/facts/f1/pin", {"pinned": True})
    events = [event for event in server.events("/v1/slide/fact/f0", method="DELETE") if event[0] != "progress"]
    assert events == [
        ("fact", {"id": "f0", "text": "The code is Quillon.", "state": "waiting"}),
        ("forgot", {"id": "f0", "deleted": True}),
    ]
    assert [(fact["id"], fact["pinned"]) for fact in facts(server).values()] == [("f1", True)]
    assert not any(b"Quillon" in path.read_bytes() for path in silt.home.rglob("*") if path.is_file())


def test_guests_see_no_lesson_and_no_passage(silt, serve, babbler, tmp_path):
    write_pocket(tmp_path / "pocket", silt.json("info", babbler), ["First."])
    server = serve(babbler, "--pocket", tmp_path / "pocket")
    for route, body in ("lessons", None), ("lessons", b"A fact."), ("carry", {}), ("fired", {}), ("lessons/a", None):
        assert server.attempt(f"/v1/slide/{route}", body)[0].status == 501
