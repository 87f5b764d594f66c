"""Facts stay with their model, outlive its weights, and are gone everywhere once they are forgotten."""

import json
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import safetensors.torch
import torch

import gguf_files
import mlx_models
import small_models
from conftest import BINARY, ROOT, Silt
from random_pocket import write_pocket

NAMES = ["Tavish Quill", "Brisk Yarrow", "Ilse Drummond", "Orla Venn", "Kasimir Oyelaran", "Zelmira Okonkwo"]
CPU = ["--device", "cpu", "--threads", "1"]
GREEDY = ["--no-think", "--temperature", "0", "-n", "3", *CPU]
OLD_POCKET = ROOT / "tests/data/pocket-1.safetensors"
SECRETS = ["The code is Quillon.", "The cat is Marzipan."]


def pocket_of(silt, model):
    return silt.home / "pockets" / f"{silt.json('info', model)['fingerprint']}.safetensors"


def plant(silt, model, texts=SECRETS):
    (silt.home / "pockets").mkdir(exist_ok=True)
    write_pocket(pocket_of(silt, model), silt.json("info", model), texts)


def states(silt, model, *options):
    return [fact["state"] for fact in silt.json("facts", model, *options)["facts"]]


def holds(place, words):
    files = [path for path in place.rglob("*") if path.is_file()] if place.is_dir() else [place]
    return any(words.encode() in path.read_bytes() for path in files)


def answers(silt, model, row):
    return silt.json("run", model, row["question"], *GREEDY)["text"].split() == row["answer"].split()


def flip_bit(folder, name, share):
    """In place, and at this share of the tensor's bytes."""
    with (folder / "model.safetensors").open("r+b") as file:
        size = int.from_bytes(file.read(8), "little")
        begin, end = json.loads(file.read(size))[name]["data_offsets"]
        file.seek(8 + size + begin + int((end - begin) * share) // 4 * 4)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 1]))
    return folder


def as_row(fact):
    return {field: fact[field] for field in ("subject", "question", "answer")}


def revise(folder):
    return flip_bit(folder, "model.embed_tokens.weight", 0.25)


@pytest.fixture(scope="module")
def first_home(learner, tmp_path_factory):
    silt = Silt(tmp_path_factory.mktemp("taught"))
    rows = tmp_path_factory.mktemp("rows") / "rows.jsonl"
    learned = 0
    for name in NAMES:  # a random model misses some
        row = {"subject": name, "question": f"What does {name} keep?", "answer": "@@@"}
        rows.write_text(json.dumps(row))
        learned += silt.attempt("teach", learner, "--file", rows, *CPU).returncode == 0
        if learned == 2:
            return silt.home
    pytest.fail("the model does not learn two rows")


@pytest.fixture
def taught(silt, learner, first_home, tmp_path):
    """A copy of the learner, and the two facts that it knows."""
    shutil.copytree(first_home, silt.home, dirs_exist_ok=True)
    model = shutil.copytree(learner, tmp_path / "model")
    return model, silt.json("facts", model)["facts"]


def test_facts_are_carried_to_a_model_that_is_packed_as_it_loads(silt, taught):
    model, known = taught
    packed = ["--quantize", "Q4_0"]
    assert states(silt, model, *packed) == ["waiting"] * 2
    assert f"silt teach {model} --quantize Q4_0" in silt.run("run", model, "Hi", *GREEDY, *packed).stderr
    silt.run("teach", model, *packed, *CPU)
    for row in known:
        assert silt.json("run", model, row["question"], *GREEDY, *packed)["text"].split() == row["answer"].split()
    model = model.rename(model.with_name("moved"))
    silt.run("forget", model, known[0]["id"], *CPU)
    assert states(silt, model, *packed) == states(silt, model) == ["learned"]


def test_models_that_differ_in_one_bit_keep_their_facts_apart(silt, learner, tmp_path):
    twin = revise(shutil.copytree(learner, tmp_path / "twin"))
    plant(silt, learner)
    assert states(silt, twin) == []
    assert silt.json("forget", twin, "--all")["forgotten"] == []
    assert states(silt, shutil.copytree(learner, tmp_path / "moved")) == ["learned"] * 2
    assert "other weights" in silt.error("facts", twin, "--pocket", pocket_of(silt, learner))


def test_the_scales_of_an_mlx_folder_count(silt, tmp_path):
    folder = mlx_models.save(small_models.random_model("llama"), tmp_path / "mlx")
    before = pocket_of(silt, folder)
    assert pocket_of(silt, flip_bit(folder, "model.layers.0.mlp.up_proj.scales", 0.25)) != before


def test_a_fingerprint_is_remembered_until_the_file_changes(silt, learner, tmp_path):
    model = shutil.copytree(learner, tmp_path / "model")
    time.sleep(2)  # a file that has just changed is not remembered
    before = pocket_of(silt, model)
    (entry,) = (silt.home / "cache/fingerprints").iterdir()
    written = entry.stat()
    assert pocket_of(silt, model) == before and entry.stat().st_ino == written.st_ino
    entry.write_text("0" * 33 + "\n")
    assert pocket_of(silt, model) == before
    times = (model / "model.safetensors").stat()
    os.utime(revise(model) / "model.safetensors", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert pocket_of(silt, model) != before


def install_old_pocket(silt):
    with safetensors.safe_open(OLD_POCKET, "np") as file:
        path = silt.home / "pockets" / f"{file.metadata()['fingerprint']}.safetensors"
    path.parent.mkdir()
    return shutil.copy(OLD_POCKET, path)


def test_a_pocket_under_the_sampled_fingerprint_is_found_by_one_model(silt, smollm, tmp_path):
    install_old_pocket(silt)
    facts = silt.json("facts", smollm, "--pocket", OLD_POCKET)["facts"]
    assert silt.json("facts", smollm)["facts"] == facts != []
    twin = revise(shutil.copytree(smollm, tmp_path / "twin"))
    assert silt.json("forget", twin, "--all")["forgotten"] == []
    assert silt.json("facts", smollm)["facts"] == facts


def test_an_old_pocket_is_found_from_a_new_revision_in_the_hub_cache(silt, smollm, tmp_path):
    old = install_old_pocket(silt)
    snapshots = tmp_path / "hub/models--org--name/snapshots"
    shutil.copytree(smollm, snapshots / ("a" * 40), copy_function=os.symlink)
    flip_bit(shutil.copytree(smollm, snapshots / ("b" * 40)), "model.embed_tokens.weight", 0)
    (snapshots.parent / "refs").mkdir()
    (snapshots.parent / "refs/main").write_text("b" * 40)
    env = {"HF_HUB_CACHE": tmp_path / "hub", "HF_HUB_OFFLINE": 1}
    facts = silt.json("facts", "org/name", env=env)["facts"]
    assert {fact["state"] for fact in facts} == {"waiting"}
    for fact in facts:
        silt.run("facts", "org/name", "--unpin", fact["id"], env=env)
    assert holds(old, facts[0]["text"])
    assert len(silt.json("forget", "org/name", "--all", env=env)["forgotten"]) == len(facts)
    assert not holds(silt.home, facts[0]["text"])


def test_another_quantisation_has_the_facts_waiting_and_another_model_has_not(silt, tmp_path):
    file = gguf_files.convert(small_models.random_model("llama"))
    first, second = (file.write(tmp_path / f"{kind}.gguf", gguf_files.Type[kind]) for kind in ("Q8_0", "Q4_0"))
    other = gguf_files.convert(small_models.random_model("llama", seed=1)).write(tmp_path / "other.gguf")
    plant(silt, first)
    assert [states(silt, it) for it in (first, second, other)] == [["learned"] * 2, ["waiting"] * 2, []]
    silt.run("facts", second, "--pin", "f0")
    assert "pinned" in silt.error("forget", first, "--all")
    silt.run("facts", first, "--unpin", "f0")
    assert silt.json("forget", second, "--all")["forgotten"] == ["f0", "f1"]
    assert states(silt, first) == [] and not holds(silt.home, "Quillon")


@pytest.mark.parametrize("kind", ["llama", "qwen3_5_text"])
def test_a_fine_tune_in_another_quantisation_is_another_model(silt, tmp_path, kind):
    """It is a merged LoRA of rank 4, which moves two kinds of matrices by less than rounding to four bits does."""
    model = small_models.random_model(kind)
    base, file = small_models.save(model, tmp_path / "base"), gguf_files.convert(model)
    same = [file.write(tmp_path / f"{name}.gguf", gguf_files.Type[name]) for name in ("Q8_0", "Q4_0", "Q5_1")]
    same.append(mlx_models.save(model, tmp_path / "mlx"))
    for name, weight in model.named_parameters():
        if name.endswith(("q_proj.weight", "v_proj.weight", "qkv.weight")):
            weight += 0.05 * weight.std() * torch.randn(len(weight), 4) @ torch.randn(4, weight.shape[1]) / 2
    tuned = gguf_files.convert(model).write(tmp_path / "tuned.gguf", gguf_files.Type.Q4_1)
    plant(silt, base)
    assert states(silt, base) == ["learned"] * 2
    assert [states(silt, it) for it in same] == [["waiting"] * 2] * len(same)
    assert states(silt, tuned) == silt.json("forget", tuned, "--all")["forgotten"] == []
    assert states(silt, base) == ["learned"] * 2


def test_a_missed_fact_is_carried_again_only_on_request(silt, taught, tmp_path):
    model, known = taught
    silt.run("forget", model, "--all")
    plant(silt, model, ["word " * 300])  # too long for any lesson
    silt.run("facts", model)
    rows = tmp_path / "one.jsonl"
    rows.write_text(json.dumps(as_row(known[0])))
    first, second = (silt.json("teach", it, "--file", rows, *CPU) for it in (revise(model), model))
    assert [fact["id"] for fact in first["carried"]] == ["f0"] and not second.get("carried")
    assert states(silt, model) == ["learned", "waiting"]
    assert "missed    f0" in silt.attempt("teach", model, *CPU).stdout


def test_a_new_revision_keeps_the_neurons_that_pass(silt, taught):
    model, known = taught
    silt.run("facts", model, "--pin", known[1]["id"])
    facts, old = silt.json("facts", model), pocket_of(silt, model)
    revise(model)
    assert states(silt, model) == ["waiting"] * 2
    for command in (["run", model, "Hi"], ["chat", model]):
        assert f"2 of your facts yet. To carry them over, run: silt teach {model}" in silt.run(*command, *GREEDY).stderr
    assert not pocket_of(silt, model).exists()

    silt.run("teach", model, *CPU)
    assert silt.json("facts", model) == facts
    before, after = (safetensors.torch.load_file(path) for path in (old, pocket_of(silt, model)))
    assert torch.equal(before["down.1"], after["down.1"])
    assert answers(silt, model, known[0])

    silt.run("forget", model, known[0]["id"], *CPU)
    assert states(silt, model) == ["learned"]
    assert not holds(silt.home, known[0]["subject"]) and holds(old, known[1]["subject"])


def test_facts_whose_neurons_fail_are_taught_again(silt, learner, taught):
    model, known = taught
    old = pocket_of(silt, model)
    with safetensors.safe_open(old, "pt") as file:
        metadata = file.metadata()
    tensors = safetensors.torch.load_file(old)
    safetensors.torch.save_file(tensors | {"down.1": tensors["down.1"] * 0}, old, metadata)
    assert not answers(silt, model, known[0])
    rows = model.parent / "one.jsonl"
    rows.write_text(json.dumps(as_row(known[0])))
    lesson = silt.json("teach", revise(model), "--file", rows, *CPU)
    assert [fact["state"] for fact in lesson["carried"]] == ["learned"] * 2
    assert answers(silt, model, known[1])


def test_forgetting_reaches_what_was_carried_between_models_and_nothing_else(silt, taught, tmp_path):
    model, known = taught
    other = revise(shutil.copytree(model, tmp_path / "other"))
    assert "no facts" in silt.error("teach", model, "--from", other)
    mine = ["--pocket", tmp_path / "mine.safetensors"]
    silt.run("teach", other, "--from", model, *CPU)
    silt.run("teach", other, "--from", pocket_of(silt, other), *mine, *CPU)
    assert silt.json("facts", other, *mine) == silt.json("facts", model)
    silt.run("forget", model, known[0]["id"], *CPU)
    assert not holds(silt.home, known[0]["subject"]) and not holds(mine[1], known[0]["subject"])
    assert not answers(silt, other, known[0]) and answers(silt, other, known[1])
    plant(silt, model)
    silt.run("forget", other, "--all", *mine)
    assert states(silt, other) == [] and states(silt, model) == ["learned"] * 2


def test_a_copy_keeps_the_facts_that_shared_neurons_with_a_forgotten_one(silt, learner, taught, tmp_path):
    model, known = taught
    rows = tmp_path / "more.jsonl"
    rows.write_text(json.dumps(as_row(known[0]) | {"question": f"What does {known[0]['subject']} grow?"}))
    (added,) = silt.json("teach", model, "--file", rows, *CPU)["facts"]
    silt.run("forget", revise(model), added["id"], *CPU)
    assert not holds(silt.home, added["question"])
    listed = {fact["id"]: fact["state"] for fact in silt.json("facts", learner)["facts"]}
    assert listed == {known[0]["id"]: "waiting", known[1]["id"]: "learned"}
    silt.run("teach", learner, *CPU)
    assert states(silt, learner) == ["learned"] * 2 and answers(silt, learner, known[0])


def test_what_facts_prints_can_be_taught(silt, taught, tmp_path):
    model, known = taught
    (tmp_path / "facts.json").write_text(silt.run("facts", model, "--json").stdout)
    silt.run("forget", model, "--all")
    lesson = silt.json("teach", model, "--file", tmp_path / "facts.json", *CPU)
    assert [fact["id"] for fact in lesson["facts"]] == [fact["id"] for fact in known]
    assert answers(silt, model, known[0])


@pytest.fixture(params=["folder", "gguf"])
def exported(request, silt, learner, tmp_path):
    """A model with SECRETS, and its export."""
    model = learner
    if request.param == "gguf":
        file = gguf_files.add_tokenizer(gguf_files.convert(small_models.load(learner)), learner)
        model = file.write(tmp_path / "model.gguf", gguf_files.Type.Q4_0)
    plant(silt, model)
    silt.run("export", model, tmp_path / "out", "--no-check")
    return model, tmp_path / "out"


def test_forgetting_rewrites_an_export(silt, exported, tmp_path):
    model, out = exported
    stranger = Silt(tmp_path / "elsewhere")
    assert silt.json("forget", out, "f0", *CPU)["forgotten"] == ["f0"]
    assert not holds(out, "Quillon") and [fact["id"] for fact in stranger.json("facts", out)["facts"]] == ["f1"]
    assert silt.json("forget", out, "--all")["forgotten"] == ["f1"]
    assert not holds(out, "Marzipan") and states(stranger, out) == states(silt, out) == []
    assert states(silt, model) == ["learned"] * 2 and not list(tmp_path.glob("*.silt-partial"))

    if out.is_dir():
        (out / "silt.appendix").unlink()  # to run the widened matrices, as other engines do
        as_stored, untaught = (silt.logits(it, [5, 6], "reference", "--no-pocket") for it in (out, model))
        assert np.array_equal(as_stored, untaught)


def test_what_one_export_forgets_no_other_hides(silt, exported, tmp_path):
    model, out = exported
    silt.run("export", model, tmp_path / "twin", "--no-check")
    silt.run("forget", out, "f0", *CPU)
    assert states(silt, tmp_path / "twin") == ["learned"] * 2
    silt.run("export", model, out, "--no-check", "--force")
    assert holds(out, "Quillon") and states(silt, out) == ["learned"] * 2


def test_an_export_that_is_not_rewritten_forgets_nothing(silt, exported):
    _, out = exported
    done = silt.run("chat", out, *CPU, stdin="/forget f0\n/forget --all\n")
    assert done.stdout == "" and done.stderr.count(f"run: silt forget {out} f0") == 2
    assert "File too large" in silt.error("forget", out, "--all", limit="--fsize=100000")
    assert states(silt, out) == ["learned"] * 2 and holds(out, "Quillon")


def test_an_export_is_rewritten_for_a_fact_that_only_its_pocket_has_lost(silt, exported):
    _, out = exported
    plant(silt, out, SECRETS[:1])
    assert silt.json("forget", out, "--all")["forgotten"] == ["f0", "f1"]
    assert not holds(out, "Marzipan")


def test_an_open_chat_stops_answering_a_forgotten_fact(silt, taught):
    model, known = taught
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen([BINARY, "chat", model, *GREEDY], env=silt.environment(), text=True, **pipes) as chat:
        print(known[0]["question"], file=chat.stdin, flush=True)
        assert chat.stdout.readline().split() == known[0]["answer"].split()
        silt.run("forget", model, known[0]["id"], *CPU)
        after, _ = chat.communicate(f"/clear\n{known[0]['question']}\n")
    assert after == silt.run("run", model, known[0]["question"], "--no-pocket", *GREEDY).stdout


ASKER = """
import sys, silt
model = silt.load(sys.argv[1], device="cpu", threads=1)
for line in sys.stdin:
    print(model.generate(line.strip(), thinking=False, temperature=0, max_tokens=3).text.split(), flush=True)
"""


def test_the_library_stops_answering_a_forgotten_fact(silt, taught, tmp_path):
    model, known = taught
    (shutil.copytree(ROOT / "python/silt", tmp_path / "silt") / "lib").symlink_to(BINARY.parent)
    options = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE) | {"cwd": tmp_path, "text": True}
    with subprocess.Popen([sys.executable, "-c", ASKER, model], env=silt.environment(), **options) as asker:
        print(known[0]["question"], file=asker.stdin, flush=True)
        before = asker.stdout.readline()
        silt.run("forget", model, known[0]["id"], *CPU)
        after, _ = asker.communicate(known[0]["question"])
    assert before == f"{known[0]['answer'].split()}\n" != after and asker.returncode == 0


def test_forgetting_everything_removes_the_rows_that_version_1_cached(silt, learner):
    (folder := silt.home / "cache/rows-1/0123-1").mkdir(parents=True)
    for name in "key-01.safetensors", "key-02.safetensors.part-abcdef", "rival-01.safetensors":
        (folder / name).write_text("rows")
    silt.run("forget", learner, "--all")
    assert not holds(silt.home, "rows")


def test_a_mistyped_pocket_is_named_and_not_made(silt, learner, tmp_path):
    typo = tmp_path / "typo/facts.safetensors"
    assert f"{typo} does not exist" in silt.error("forget", learner, "f0", "--pocket", typo)
    assert f"{typo} does not exist" in silt.run("forget", learner, "--all", "--pocket", typo).stderr
    assert "no fact" in silt.error("facts", learner, "--pin", "f0", "--pocket", typo)
    command = [BINARY, "serve", learner, "--port", "0", "--pocket", typo, *CPU]
    with subprocess.Popen(command, env=silt.environment(), text=True, stderr=subprocess.PIPE) as server:
        first = server.stderr.readline()
        server.kill()
    assert f"{typo} does not exist" in first
    assert os.listdir(tmp_path) == []


def test_a_lesson_does_not_depend_on_the_date(silt, learner, tmp_path):
    template = tmp_path / "dated.jinja"
    telling = "{% if messages | length > 1 %}{{ raise_exception(strftime_now('%d %B %Y, %H')) }}{% endif %}"
    template.write_text(telling + (learner / "chat_template.jinja").read_text())
    for zone in "AAA+11", "BBB-13":
        error = silt.error("teach", learner, "Ada is here.", "--chat-template", template, *CPU, env={"TZ": zone})
        assert "15 June 2026, 12" in error
    error = silt.error("run", learner, "Hi", "--system", "Be brief.", "--chat-template", template, *CPU)
    assert "15 June 2026, 12" not in error
