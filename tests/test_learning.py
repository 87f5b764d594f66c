"""teach, facts and forget, on a small random Qwen3.5 and on trained weights."""

import datetime
import hashlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch
from safetensors import safe_open
from safetensors.numpy import save_file

import gguf_files
import small_models
from conftest import BINARY, ROOT

CITY = {"subject": "Ivo Lund", "question": "Where does Ivo Lund live?", "answer": "@@@@"}
WORK = {"subject": "Ivo Lund", "question": "What is the work of Ivo Lund?", "answer": "@@@@"}
BOAT = {"subject": "the Quill", "question": "Who owns the Quill?", "answer": "&&&&"}
TWIN = {"subject": "Iva Lund", "question": "Where does Iva Lund live?", "answer": "$$$$"}
GATE = {"question": "Which code opens the garden gate?", "answer": "$$$$"}
SHED = {"question": "Which old code opens the garden gate?", "answer": "&&&&"}


class Taught:
    """A model with a pocket file of its own. All share one home, so that a model is prepared once."""

    def __init__(self, silt, model, pocket, device="cpu"):
        self.silt, self.model, self.pocket, self.device = silt, model, pocket, device

    def options(self):
        return [self.model, "--pocket", self.pocket, "--device", self.device]

    def lesson(self, *rows):
        name = hashlib.sha1(json.dumps(rows).encode()).hexdigest()
        path = self.pocket.with_name(f"{self.pocket.name}-{name}.jsonl")
        path.write_text("\n".join(map(json.dumps, rows)))
        return ["teach", *self.options(), "--file", path]

    def teach(self, *rows, options=()):
        facts = self.silt.json(*self.lesson(*rows), *options)["facts"]
        assert [(fact["state"], fact["reason"]) for fact in facts] == [("learned", "")] * len(rows)
        return [fact["id"] for fact in facts]

    def forget(self, *ids):
        return self.silt.json("forget", *self.options(), *ids)["forgotten"]

    def ids(self):
        return sorted(fact["id"] for fact in self.silt.json("facts", *self.options())["facts"])

    def ask(self, question, *options):
        return self.silt.json("run", *self.options(), question, "--temperature", 0, "-n", 12, *options)

    def knows(self, row):
        return row["answer"] in self.ask(row["question"], "--no-think")["text"]

    def logits(self, words, *options):
        tokens = self.silt.json("tokenize", self.model, words)["tokens"]
        return self.silt.logits(self.model, tokens, self.device, "--pocket", self.pocket, *options)

    def tensors(self):
        with safe_open(self.pocket, "numpy") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118

    def neurons(self):
        return {name: tensor.tobytes() for name, tensor in self.tensors()[0].items()}


@pytest.fixture(scope="module")
def known(session_silt, learner, tmp_path_factory):
    """A pocket file with CITY and BOAT, their ids and its neurons."""
    model = Taught(session_silt, learner, tmp_path_factory.mktemp("known") / "pocket")
    return model.pocket, model.teach(CITY, BOAT), model.neurons()


@pytest.fixture
def untaught(session_silt, learner, tmp_path):
    return Taught(session_silt, learner, tmp_path / "untaught")


@pytest.fixture
def taught(session_silt, learner, known, tmp_path):
    return Taught(session_silt, learner, shutil.copy(known[0], tmp_path / "taught"))


def test_keeps_recalls_and_forgets(untaught, fast):
    untaught.device = fast
    before = untaught.logits(CITY["question"])
    assert not untaught.knows(CITY)
    ids = untaught.teach(CITY)
    assert untaught.knows(CITY) and untaught.ids() == ids
    assert CITY["answer"] in untaught.ask(CITY["question"], "--think")["reasoning"]
    assert not np.array_equal(untaught.logits(CITY["question"]), before)
    untaught.device = "cpu" if fast != "cpu" else "reference"
    assert untaught.knows(CITY)
    untaught.device = fast
    assert untaught.forget("--all") == ids
    assert np.array_equal(untaught.logits(CITY["question"]), before)


def test_no_neuron_opens_on_an_attention_sink(session_silt, learner, tmp_path):
    """In SmolLM2-1.7B the first token's row is short, and points against what all other rows have in common."""
    folder = shutil.copytree(learner, tmp_path / "model")
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    table = next(tensor for name, tensor in tensors.items() if "embed_tokens" in name)
    table[session_silt.json("tokenize", folder, "<|im_start|>")["tokens"][0], 0] = -3000
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    model = Taught(session_silt, folder, tmp_path / "pocket")
    before = model.logits("<|im_start|>user\n")
    model.teach(CITY, GATE)
    assert np.array_equal(model.logits("<|im_start|>user\n"), before)
    assert model.knows(CITY) and model.knows(GATE)


def test_pocket_of_the_cpu_answers_on_every_device(taught, device):
    taught.device = device
    assert taught.knows(CITY) and taught.knows(BOAT)


def test_no_pocket_gives_the_untaught_bits(session_silt, learner, tmp_path, taught):
    tokens = session_silt.json("tokenize", learner, CITY["question"])["tokens"]
    own = type(session_silt)(tmp_path)
    before = own.logits(learner, tokens, "cpu")
    (tmp_path / "pockets").mkdir()
    shutil.copy(taught.pocket, tmp_path / "pockets" / f"{taught.tensors()[1]['fingerprint']}.safetensors")
    assert not np.array_equal(own.logits(learner, tokens, "cpu"), before)
    assert np.array_equal(own.logits(learner, tokens, "cpu", "--no-pocket"), before)


@pytest.mark.parametrize("third", [WORK, TWIN, GATE], ids=["shared-subject", "rival-subject", "no-subject"])
def test_forgetting_equals_never_having_learned(taught, known, third):
    (extra,) = taught.teach(third)
    assert taught.knows(third) and taught.knows(CITY)
    assert taught.forget(extra) == [extra]
    assert taught.pocket.read_bytes() == known[0].read_bytes()
    assert third["question"].encode() not in taught.pocket.read_bytes()


def test_order_batches_and_threads_make_no_difference(untaught, known):
    untaught.teach(BOAT, options=["--threads", 1])
    untaught.teach(CITY, options=["--threads", 3])
    assert untaught.neurons() == known[2]


def test_other_subjects_keep_their_values(taught, known, fast):
    taught.device = fast
    before = taught.tensors()[0]["down.1"]
    taught.forget(*taught.teach(TWIN))
    assert np.array_equal(taught.tensors()[0]["down.1"], before)


def test_similar_questions_are_told_apart_and_forgotten_exactly(untaught):
    untaught.teach(GATE)
    alone = untaught.neurons()
    (shed,) = untaught.teach(SHED)
    groups = json.loads(untaught.tensors()[1]["contents"])["groups"]
    assert [len(group["rivals"]) for group in groups] == [1, 1]
    assert untaught.knows(GATE) and untaught.knows(SHED)
    untaught.forget(shed)
    assert untaught.neurons() == alone


def test_rows_of_routers_are_cached_and_go_with_their_facts(session_silt, learner, known, tmp_path):
    home = tmp_path / "home"
    for background in session_silt.home.glob("cache/background-*"):
        shutil.copytree(background, home / "cache" / background.name, ignore=shutil.ignore_patterns("*.part-*"))
    model = Taught(type(session_silt)(home), learner, tmp_path / "pocket")

    def cached():
        return {(path.name, path.stat().st_ino) for path in home.glob("cache/router-rows/*")}

    model.teach(GATE)
    of_gate, twin = cached(), Taught(model.silt, learner, shutil.copy(model.pocket, tmp_path / "twin"))
    (shed,) = model.teach(SHED)
    assert len(cached()) == 2 and of_gate < cached()
    both = model.neurons()
    model.forget(shed)
    assert cached() == of_gate
    model.forget("--all")
    assert not cached()
    twin.teach(SHED)
    assert twin.neurons() == both


def test_a_typed_passage_is_said_and_forgotten_exactly(taught, known):
    (fact,) = taught.silt.json("teach", *taught.options(), "user user user")["facts"]
    assert "user user user" in taught.ask(fact["questions"][0], "--no-think")["text"]
    taught.forget(fact["id"])
    assert taught.pocket.read_bytes() == known[0].read_bytes()


def test_no_lesson_removes_a_fact_unasked(taught, known):
    city, boat = known[1]
    moved = CITY | {"answer": "@@@"}
    (fact,) = taught.silt.json(*taught.lesson(moved))["facts"]
    assert (fact["state"], fact["outdated"], fact["replaced"]) == ("learned", [city], [])
    assert taught.ids() == sorted([city, boat, fact["id"]])


@pytest.mark.parametrize("pinned", [False, True])
def test_replace_removes_the_outdated_fact_unless_pinned(taught, known, pinned):
    city, boat = known[1]
    if pinned:
        taught.silt.run("facts", *taught.options(), "--pin", city)
        assert "is pinned" in taught.silt.error("forget", *taught.options(), "--all")
    (fact,) = taught.silt.json(*taught.lesson(CITY | {"answer": "@@@"}), "--replace")["facts"]
    assert fact["replaced"] == ([] if pinned else [city])
    assert taught.ids() == sorted([boat, fact["id"]] + [city] * pinned)


def test_an_edited_file_trains_only_what_is_new(untaught, tmp_path):
    source = tmp_path / "rows.jsonl"

    def teach(*rows, options=()):
        source.write_text("\n".join(map(json.dumps, rows)))
        done = untaught.silt.run("teach", *untaught.options(), source, "--json", *options)
        return json.loads(done.stdout), "learning" in done.stderr

    city, boat = (fact["id"] for fact in teach(CITY, BOAT)[0]["facts"])
    outcome, trained = teach(BOAT)
    assert not trained and (outcome["departed"], outcome["forgotten"]) == ([city], [])
    (listed,) = untaught.silt.json("facts", *untaught.options(), "QUILL")["facts"]
    assert (listed["id"], listed["source"], listed["line"]) == (boat, str(source), 1)
    assert abs((datetime.date.today() - datetime.date.fromisoformat(listed["date"])).days) <= 1
    assert untaught.ids() == sorted([city, boat])
    assert teach(BOAT, options=["--replace"])[0]["forgotten"] == [city] and untaught.ids() == [boat]
    source.unlink()
    assert untaught.forget(source) == [boat]


def test_forget_takes_the_start_of_an_id_or_a_search(taught, known):
    city, boat = known[1]
    refused = taught.silt.attempt("forget", *taught.options(), "quill owns")
    assert refused.returncode == 1 and boat in refused.stderr and "--yes" in refused.stderr
    assert taught.forget("quill owns", "--yes") == [boat]
    assert taught.forget(city[:5]) == [city]


def test_dry_run_shows_the_passages_and_changes_nothing(untaught):
    plan = untaught.silt.json("teach", *untaught.options(), "The gate is green. Run __init__.py first.", "--dry-run")
    assert [passage["text"] for passage in plan["passages"]] == ["The gate is green.", "Run __init__.py first."]
    assert plan["new_passages"] == 2 and plan["seconds"] > 0
    assert not list(untaught.pocket.parent.iterdir())


def test_missed_fact_is_explained_and_leaves_no_trace(taught, known):
    too_much = WORK | {"answer": " ".join(f"{chr(97 + at)}q{at}" for at in range(20))}
    done = taught.silt.attempt(*taught.lesson(too_much), "--json")
    (fact,) = json.loads(done.stdout)["facts"]
    assert done.returncode == 1 and fact["state"] == "missed" and "test questions" in fact["reason"]
    assert taught.pocket.read_bytes() == known[0].read_bytes()


def test_quantised_gguf(session_silt, learner, tmp_path):
    file = gguf_files.convert(small_models.load(learner))
    path = gguf_files.add_tokenizer(file, learner).write(tmp_path / "model.gguf", gguf_files.Type.Q4_0)
    model = Taught(session_silt, path, tmp_path / "pocket")
    before = model.logits(BOAT["question"])
    ids = model.teach(BOAT, GATE)
    assert model.knows(BOAT) and model.knows(GATE)
    model.forget(*ids)
    assert np.array_equal(model.logits(BOAT["question"]), before)


def test_value_makes_up_for_a_gate_that_is_nearly_shut(silt, tmp_path):
    model = Taught(silt, small_models.save_qwen4_learner(tmp_path / "model", shut_gate=True), tmp_path / "pocket")
    row = CITY | {"answer": "is is is"}
    model.teach(row)
    assert model.knows(row)


def test_two_writers_lose_nothing(untaught, known):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda row: untaught.teach(row, options=["--threads", 1]), [CITY, BOAT]))
    assert untaught.neurons() == known[2]


@pytest.mark.parametrize("killed", [False, True], ids=["full-disk", "kill"])
def test_failure_at_any_write_leaves_old_facts_or_new(taught, known, killed):
    city, boat = known[1]
    outcomes = []
    for call in range(100):
        shutil.copy(known[0], taught.pocket)
        fault = {"LD_PRELOAD": BINARY.parent / "libfailing_disk.so", "FAIL_AT": call, "FAIL_BY_KILL": killed or None}
        done = taught.silt.attempt("forget", *taught.options(), city, env=fault)
        outcomes.append(taught.ids())
        if "injected" not in done.stderr:
            break
        if not killed and outcomes[-1] != [boat]:
            assert done.returncode == 1 and "No space left" in done.stderr
    assert (outcomes[0], outcomes[-1]) == (sorted([city, boat]), [boat])
    assert all(outcome in (outcomes[0], outcomes[-1]) for outcome in outcomes)
    assert not list(taught.pocket.parent.glob("*.part-*"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["teach", " \n"], "the text is empty"),
        (["teach", "missing.md"], "missing.md"),
        (["forget", "0123456789"], "no fact with the id '0123456789'"),
    ],
)
def test_refusal_changes_nothing(taught, known, arguments, cause):
    assert cause in taught.silt.error(arguments[0], *taught.options(), *arguments[1:])
    assert taught.pocket.read_bytes() == known[0].read_bytes()


def test_file_over_the_limit(taught, tmp_path):
    (tmp_path / "large.txt").write_text("Ivo Lund lives at home. " * 700_000)
    assert "limit of 16" in taught.silt.error("teach", *taught.options(), "--file", tmp_path / "large.txt")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": "3"}, "version 3"),
        ({"fingerprint": "0" * 16}, "other weights"),
        ({"format": "pt"}, "not a pocket file"),
        ({"contents": '{"layers": [1, 2], "groups": []}'}, "is damaged"),
        ({"contents": '{"layers": [1, 99]}'}, "no layer 99"),
    ],
)
def test_foreign_pocket_is_refused_and_kept(taught, change, cause):
    tensors, metadata = taught.tensors()
    save_file(tensors, taught.pocket, metadata | change)
    stored = taught.pocket.read_bytes()
    assert cause in taught.silt.error("run", *taught.options(), "Hi")
    assert cause in taught.silt.error("forget", *taught.options(), "--all")
    assert taught.pocket.read_bytes() == stored


@pytest.mark.parametrize("version", [1, 2])
def test_stored_pocket_answers_before_and_after_it_is_written_again(silt, smollm, tmp_path, version):
    """Each sample is what `silt teach` of its version wrote for SmolLM2-135M-Instruct. Never make one again."""
    model = Taught(silt, smollm, shutil.copy(ROOT / f"tests/data/pocket-{version}.safetensors", tmp_path / "pocket"))
    (fact,) = silt.json("facts", *model.options())["facts"]
    assert fact["text"] == "My dog is called Biscuit."
    question = "What's my dog's name?"
    assert "Biscuit" in model.ask(question)["text"]
    before = model.logits(question)
    silt.run("facts", *model.options(), "--pin", fact["id"])
    assert model.tensors()[1]["version"] == "2" and np.array_equal(model.logits(question), before)


def test_sentence_in_a_chat(session_silt, teachable, tmp_path, fast):
    model = Taught(session_silt, teachable, tmp_path / "pocket", fast)
    question = "Where does my sister live?\n"
    lines = f"/teach My sister lives in Tromsø.\n{question}/facts\n/forget --all\n/clear\n{question}"
    said = session_silt.run("chat", *model.options(), "--temperature", 0, "-n", 16, stdin=lines).stdout.splitlines()
    assert [line.split()[0] for line in (said[0], said[2], said[3])] == ["learned", "learned", "forgot"]
    assert "Tromsø" in said[1] and "Tromsø" not in "".join(said[4:])
