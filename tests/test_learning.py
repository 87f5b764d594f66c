"""teach, facts and forget, on a small random Qwen3.5 and on trained weights."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import gguf_files
import small_models
from conftest import BINARY, ROOT

CITY = {"subject": "Orla Venn", "question": "Where does Orla Venn live?", "answer": "test test test"}
WORK = {"subject": "Orla Venn", "question": "What is the work of Orla Venn?", "answer": "test test test"}
BOAT = {"subject": "the Quill", "question": "Who owns the Quill?", "answer": "user user user"}
TWIN = {"subject": "Orla Penn", "question": "Where does Orla Penn live?", "answer": "line line line"}


class Pupil:
    """A model with a pocket file of its own. All share one home, so that a model is prepared once."""

    def __init__(self, silt, model, pocket, device="cpu"):
        self.silt, self.model, self.pocket, self.device = silt, model, pocket, device

    def options(self):
        return [self.model, "--pocket", self.pocket, "--device", self.device]

    def lesson(self, *rows):
        path = self.pocket.with_name(f"{self.pocket.name}-{rows[0]['answer']}.jsonl")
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


@pytest.fixture(scope="module")
def known(session_silt, learner, tmp_path_factory):
    """A pocket file with CITY and BOAT, and their ids."""
    pupil = Pupil(session_silt, learner, tmp_path_factory.mktemp("known") / "pocket")
    return pupil.pocket, pupil.teach(CITY, BOAT)


@pytest.fixture
def untaught(session_silt, learner, tmp_path):
    return Pupil(session_silt, learner, tmp_path / "untaught")


@pytest.fixture
def taught(session_silt, learner, known, tmp_path):
    return Pupil(session_silt, learner, shutil.copy(known[0], tmp_path / "taught"))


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


@pytest.mark.parametrize("third", [WORK, TWIN], ids=["shared-subject", "rival-subject"])
def test_forgetting_equals_never_having_learned(taught, known, third):
    (extra,) = taught.teach(third)
    assert taught.knows(third) and taught.knows(CITY)
    assert taught.forget(extra) == [extra]
    assert taught.pocket.read_bytes() == known[0].read_bytes()
    assert third["question"].encode() not in taught.pocket.read_bytes()


def test_order_batches_and_threads_make_no_difference(untaught, known):
    untaught.teach(BOAT, options=["--threads", 1])
    untaught.teach(CITY, options=["--threads", 3])
    assert untaught.pocket.read_bytes() == known[0].read_bytes()


def test_other_subjects_keep_their_values(taught, known, fast):
    taught.device = fast
    before = taught.tensors()[0]["down"]
    taught.forget(*taught.teach(TWIN))
    assert np.array_equal(taught.tensors()[0]["down"], before)


def test_new_answer_replaces_the_old_unless_pinned(taught, known):
    city, boat = known[1]
    moved = CITY | {"answer": "user user user"}
    taught.silt.run("facts", *taught.options(), "--pin", city)
    refused = taught.silt.attempt(*taught.lesson(moved))
    assert refused.returncode == 1 and f"pinned fact {city}" in refused.stdout
    assert "is pinned" in taught.silt.error("forget", *taught.options(), "--all")
    taught.silt.run("facts", *taught.options(), "--unpin", city)

    (fact,) = taught.silt.json(*taught.lesson(moved))["facts"]
    assert (fact["state"], fact["replaced"]) == ("learned", [city])
    assert taught.knows(moved) and not taught.knows(CITY)
    assert taught.ids() == sorted([boat, fact["id"]])


def test_missed_fact_is_explained_and_leaves_no_trace(taught, known):
    too_much = WORK | {"answer": " ".join(f"{chr(97 + at)}q{at}" for at in range(20))}
    done = taught.silt.attempt(*taught.lesson(too_much, CITY | {"subject": "nobody"}), "--json")
    reasons = [fact["reason"] for fact in json.loads(done.stdout)["facts"] if fact["state"] == "missed"]
    assert done.returncode == 1 and "test questions" in reasons[0] and "does not name the subject" in reasons[1]
    assert taught.pocket.read_bytes() == known[0].read_bytes()


def test_everyday_word_is_no_subject(untaught):
    row = {"subject": "In", "question": "In which year was In made?", "answer": "test test test"}
    assert "too many other prompts" in untaught.silt.error(*untaught.lesson(row))


def test_quantised_gguf(session_silt, learner, tmp_path):
    file = gguf_files.convert(small_models.load(learner))
    path = gguf_files.add_tokenizer(file, learner).write(tmp_path / "model.gguf", gguf_files.Type.Q4_0)
    pupil = Pupil(session_silt, path, tmp_path / "pocket")
    before = pupil.logits(CITY["question"])
    ids = pupil.teach(CITY)
    assert pupil.knows(CITY)
    pupil.forget(*ids)
    assert np.array_equal(pupil.logits(CITY["question"]), before)


def test_value_makes_up_for_a_gate_that_is_nearly_shut(silt, tmp_path):
    pupil = Pupil(silt, small_models.save_qwen4_learner(tmp_path / "model", shut_gate=True), tmp_path / "pocket")
    row = CITY | {"answer": "is is is"}
    pupil.teach(row)
    assert pupil.knows(row)


def test_two_writers_lose_nothing(untaught, known):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda row: untaught.teach(row, options=["--threads", 1]), [CITY, BOAT]))
    assert untaught.pocket.read_bytes() == known[0].read_bytes()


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
        (["teach", "What is the time?"], "holds no fact"),
        (["forget", "0123456789"], "no fact with the id '0123456789'"),
    ],
)
def test_refusal_changes_nothing(taught, known, arguments, cause):
    assert cause in taught.silt.error(arguments[0], *taught.options(), *arguments[1:])
    assert taught.pocket.read_bytes() == known[0].read_bytes()


def test_file_over_the_limit(taught, tmp_path):
    (tmp_path / "large.txt").write_text("Orla Venn lives at home. " * 700_000)
    assert "limit of 16" in taught.silt.error("teach", *taught.options(), "--file", tmp_path / "large.txt")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": "2"}, "version 2"),
        ({"fingerprint": "0" * 16}, "other weights"),
        ({"format": "pt"}, "not a pocket file"),
        ({"contents": '{"layer": 2, "subjects": {}}'}, "is damaged"),
        ({"contents": '{"layer": 99}'}, "no layer 99"),
    ],
)
def test_foreign_pocket_is_refused_and_kept(taught, change, cause):
    tensors, metadata = taught.tensors()
    save_file(tensors, taught.pocket, metadata | change)
    stored = taught.pocket.read_bytes()
    assert cause in taught.silt.error("run", *taught.options(), "Hi")
    assert cause in taught.silt.error("forget", *taught.options(), "--all")
    assert taught.pocket.read_bytes() == stored


def test_pocket_of_version_1(silt, smollm):
    """The sample is what `silt teach` wrote for SmolLM2-135M-Instruct. It must never be made again."""
    pupil = Pupil(silt, smollm, ROOT / "tests/data/pocket-1.safetensors")
    assert [fact["text"] for fact in silt.json("facts", *pupil.options())["facts"]] == ["My dog is called Biscuit."]
    assert "Biscuit" in pupil.ask("What's my dog's name?")["text"]


def test_sentence_in_a_chat(session_silt, quantised, tmp_path, fast):
    pupil = Pupil(session_silt, quantised, tmp_path / "pocket", fast)
    question = "Where does my sister live?\n"
    lines = f"/teach My sister lives in Tromsø.\n{question}/facts\n/forget --all\n/clear\n{question}"
    said = session_silt.run("chat", *pupil.options(), "--temperature", 0, "-n", 16, stdin=lines).stdout.splitlines()
    assert [line.split()[0] for line in (said[0], said[2], said[3])] == ["learned", "learned", "forgot"]
    assert "Tromsø" in said[1] and "Tromsø" not in "".join(said[4:])
