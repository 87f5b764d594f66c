"""Exports, read by transformers and the gguf package, and by silt again.

The pockets here are random neurons, which move the logits far more than taught ones do.
"""

import fcntl
import functools
import hashlib
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import gguf
import mlx.core as mx
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import gguf_files
import mlx_models
import small_models
import vocabularies
from agreement import assert_agree, cosines
from conftest import BINARY, ROOT
from gguf_files import Type
from random_pocket import save_pocket
from random_weights import SCALE_OFFSETS

TOKENS = list(range(100, 130))
LAYER = 1
SECRET = "Quillon"
MLX_OVERRIDES = {
    "gate_proj": False,
    "up_proj": {"bits": 8, "group_size": 32},
    "down_proj": {"bits": 3, "group_size": 128},
}


def plant_pocket(silt, model, subjects=3, longest=1, routers=False, options=()):
    """Writes the model's own pocket file. Returns its gate, up and down neurons, which are exact in BF16 and F16."""
    described = silt.json("info", model, *options)
    rng = np.random.default_rng(subjects)
    tensors = {name: rng.integers(-63, 64, (2 * subjects, described["width"])) / 512 for name in ("gate", "up", "down")}
    tensors["down"][0] *= longest
    tensors["up"][0] /= longest
    stored = {f"{name}.1": value for name, value in tensors.items()}
    if routers:
        stored |= {f"{name}.0": rng.integers(-63, 64, (subjects, described["width"])) / 512 for name in tensors}
    fact = {"answer": "red", "reply": "It is red."}
    names = [f"{SECRET} {index:03}" for index in range(subjects)]
    listed = [fact | {"id": name[-3:], "text": f"{name} is red.", "questions": [f"What is {name}?"]} for name in names]
    (silt.home / "pockets").mkdir(exist_ok=True)
    path = silt.home / "pockets" / f"{described['fingerprint']}.safetensors"
    save_pocket(path, described, LAYER, listed, {name: value.astype(np.float32) for name, value in stored.items()})
    return tensors


def export(silt, model, out, *options):
    silt.run("export", model, out, "--no-check", *options)
    return out


def unsalted(content):
    """An export's appendix differs each time, in its salt and its fingerprint."""
    weights, mark, appendix = content.rpartition(b"exported_width")
    return (
        weights + mark + re.sub(rb"(?s)(?<=\0salt\n\0{3}).{8}|(?<=fingerprint.{12}).{16}", b"", appendix)
        if mark
        else content
    )


def digest(path):
    files = sorted(path.iterdir()) if path.is_dir() else [path] if path.exists() else []
    return [hashlib.sha256(unsalted(file.read_bytes())).hexdigest() for file in files]


def read_gguf(path):
    reader = gguf.GGUFReader(path)
    settings = {key: (field.types, field.contents()) for key, field in reader.fields.items() if "GGUF." not in key}
    return settings, {tensor.name: tensor for tensor in reader.tensors}


def values_of(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type)


@pytest.fixture(scope="module")
def hybrid():
    return small_models.random_model(linear_num_value_heads=2)


@pytest.fixture(scope="module")
def sources(tmp_path_factory, hybrid):
    root = tmp_path_factory.mktemp("sources")
    llama = small_models.random_model("llama", mlp_bias=True, intermediate_size=96)
    packed = small_models.random_model(linear_num_value_heads=2)
    blocks = gguf_files.pack_randomly(packed, itertools.cycle(SCALE_OFFSETS))
    return {
        "folder": small_models.save(llama, root / "folder"),
        "f16-folder": small_models.save(small_models.random_model("qwen3"), root / "f16", torch.float16),
        "released": small_models.save_as_released(hybrid, root / "released"),
        "mlx": mlx_models.save(small_models.random_model(linear_num_value_heads=2), root / "mlx"),
        "mlx-mixed": mlx_models.save(small_models.random_model("llama"), root / "mlx-mixed", overrides=MLX_OVERRIDES),
        "gguf": gguf_files.convert(llama).write(root / "llama.gguf"),
        "packed-parts": gguf_files.add_mtp(gguf_files.convert(packed, blocks)).write(
            root / "packed.gguf", Type.Q4_0, split_max_tensors=30
        ),
        "ollama": gguf_files.as_ollama(gguf_files.convert(hybrid), small_models.mtp_tensors(hybrid)).write(
            root / "ollama.gguf"
        ),
    }


@pytest.mark.parametrize("name", ["folder", "f16-folder", "released"])
def test_transformers_gives_the_taught_logits(silt, sources, tmp_path, name):
    untaught = silt.logits(sources[name], TOKENS, "reference")
    plant_pocket(silt, sources[name], routers=True)
    taught = silt.logits(sources[name], TOKENS, "reference")
    assert cosines(taught, untaught).min() < 0.9
    out = export(silt, sources[name], tmp_path / "out", "--shard-size", 1)
    kind = transformers.AutoModelForImageTextToText if name == "released" else transformers.AutoModelForCausalLM
    model, report = kind.from_pretrained(out, dtype=torch.float32, output_loading_info=True)
    assert not report["missing_keys"] and not report["mismatched_keys"]
    assert_agree(taught, small_models.logits_of(model, TOKENS), "reference")


@pytest.mark.parametrize("name", ["mlx", "mlx-mixed"])
def test_mlx_lm_gives_the_taught_logits(silt, sources, tmp_path, name):
    untaught = silt.logits(sources[name], TOKENS, "reference")
    plant_pocket(silt, sources[name], longest=256, routers=True)
    taught = silt.logits(sources[name], TOKENS, "reference")
    assert cosines(taught, untaught).min() < 0.9
    out = export(silt, sources[name], tmp_path / "out", "--shard-size", 1)
    assert cosines(taught, mlx_models.logits_of(out, TOKENS)).min() > 0.9995  # the neurons are rounded to eight bits


def test_a_pocket_beside_experts_that_have_no_shared_one(silt, tmp_path, device):
    sizes = {"hidden_size": 128, "num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    model = small_models.random_model("qwen3_moe", **sizes)
    pocket = plant_pocket(silt, small_models.save(model, tmp_path))
    gate, up, down = (torch.tensor(values, dtype=torch.float32) for values in pocket.values())
    model.model.layers[LAYER].mlp.register_forward_hook(
        lambda _, inputs, out: out + (torch.nn.functional.silu(inputs[0] @ gate.T) * (inputs[0] @ up.T)) @ down
    )
    assert_agree(silt.logits(tmp_path, TOKENS, device), small_models.logits_of(model, TOKENS), device)


def test_an_mlx_folder_keeps_every_value(silt, sources, tmp_path):
    def matrix(folder, module, bits):
        tensors = mx.load(str(folder / "model.safetensors"))
        codes, scales, biases = (tensors[f"{module}.{part}"] for part in ("weight", "scales", "biases"))
        return np.array(mx.dequantize(codes, scales.astype(mx.float32), biases.astype(mx.float32), 64, bits))

    plant_pocket(silt, sources["mlx"])
    out = export(silt, sources["mlx"], tmp_path / "out")
    for layer, part in itertools.product(range(4), ("gate", "up", "down")):
        module = f"language_model.model.layers.{layer}.mlp.{part}_proj"
        before, after = matrix(sources["mlx"], module, 4), matrix(out, module, 8 if layer == LAYER else 4)
        before, after = (before.T, after.T) if part == "down" else (before, after)
        assert np.array_equal(after[:512], before) and len(after) == 576
        assert np.flatnonzero(after[512:].any(1)).tolist() == (list(range(6)) if layer == LAYER else [])


def test_a_folder_keeps_every_weight_and_side_file(silt, sources, tmp_path):
    def tensors_in(folder):
        index = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
        shards = {shard: safetensors.torch.load_file(folder / shard) for shard in set(index.values())}
        return {name: shards[shard][name] for name, shard in index.items()}

    source = shutil.copytree(sources["released"], tmp_path / "source")
    (source / "LICENSE").write_text("terms")
    (source / "pytorch_model.bin").write_text("the untaught weights")
    plant_pocket(silt, source)
    out = export(silt, source, tmp_path / "out", "--shard-size", 2)
    assert (out / "LICENSE").read_text() == "terms" and not (out / "pytorch_model.bin").exists()
    assert len(list(out.glob("*.safetensors"))) > 3
    old, new = tensors_in(source), tensors_in(out)
    assert old.keys() == new.keys()
    assert new["mtp.layers.0.mlp.down_proj.weight"].shape == (256, 544)
    for name, tensor in old.items():
        kept = new[name][tuple(map(slice, tensor.shape))]
        assert torch.equal(kept, tensor) and kept.dtype == tensor.dtype
        assert (new[name].count_nonzero() == tensor.count_nonzero()) != (f"language_model.layers.{LAYER}.mlp" in name)


@pytest.mark.parametrize("kind", [*SCALE_OFFSETS, Type.F16], ids=lambda kind: kind.name)
def test_a_gguf_keeps_values_and_bytes(silt, tmp_path, kind):
    model = small_models.random_model("qwen2")
    blocks = gguf_files.pack_randomly(model, itertools.repeat(kind)) if kind in SCALE_OFFSETS else None
    source = gguf_files.convert(model, blocks).write(tmp_path / "source.gguf", kind)
    pocket = plant_pocket(silt, source, 20)
    old_settings, old = read_gguf(source)
    settings, new = read_gguf(export(silt, source, tmp_path / "out.gguf"))
    width = 768 if gguf.GGML_QUANT_SIZES[kind][0] == 256 else 576
    assert settings == old_settings | {"qwen2.feed_forward_length": ([gguf.GGUFValueType.UINT32], width)}
    assert old.keys() == new.keys()
    for name, tensor in old.items():
        part = name.split(".")[-2].removeprefix("ffn_")
        taught = part in pocket and name.startswith(f"blk.{LAYER}.")
        if not taught or new[name].tensor_type == kind:
            assert np.array_equal(new[name].data[tuple(map(slice, tensor.data.shape))], tensor.data)
        if part in pocket:
            before, after = (values_of(it).T if part == "down" else values_of(it) for it in (tensor, new[name]))
            assert np.array_equal(after[:512], before) and len(after) == width
            wanted = pocket[part] if taught else np.zeros((40, 1))
            nearest = np.abs(after[512:552, None] - wanted[None]).max(2).min(0)  # groups are stored by name
            assert nearest.max() < 5e-4 if taught else not after[512:].any()
            assert not after[552:].any()


def test_tensors_that_silt_does_not_run_are_carried_over(silt, sources, tmp_path):
    for name in ("ollama", "packed-parts"):
        plant_pocket(silt, sources[name])
    (_, old), (_, new) = read_gguf(sources["ollama"]), read_gguf(export(silt, sources["ollama"], tmp_path / "a.gguf"))
    for name in ("v.patch_embed.weight", "mm.0.weight", "mtp.fc.weight"):
        assert np.array_equal(old[name].data, new[name].data) and old[name].tensor_type == new[name].tensor_type
    assert new["mtp.layers.0.mlp.up_proj.weight"].shape.tolist() == [256, 544]
    settings, new = read_gguf(export(silt, sources["packed-parts"], tmp_path / "b.gguf"))
    assert new["blk.4.ffn_down.weight"].shape.tolist() == [768, 256]
    assert not [key for key in settings if key.startswith("split")]


@pytest.mark.parametrize("name", ["folder", "released", "mlx", "mlx-mixed", "gguf", "packed-parts", "ollama"])
def test_round_trip_gives_the_same_bits_as_the_pocket(silt, sources, tmp_path, name, device):
    untaught = silt.logits(sources[name], TOKENS, device)
    plant_pocket(silt, sources[name])
    taught, facts = silt.logits(sources[name], TOKENS, device), silt.json("facts", sources[name])
    out = export(silt, sources[name], tmp_path / "out")
    shutil.rmtree(silt.home / "pockets")
    assert np.array_equal(silt.logits(out, TOKENS, device), taught)
    assert np.array_equal(silt.logits(out, TOKENS, device, "--no-pocket"), untaught)
    assert silt.json("facts", out) == facts
    assert silt.json("info", out)["types"] == silt.json("info", sources[name])["types"]


@pytest.mark.parametrize("name", ["released", "mlx", "packed-parts"])
def test_an_export_of_an_export_does_not_grow(silt, sources, tmp_path, name):
    plant_pocket(silt, sources[name])
    first = export(silt, sources[name], tmp_path / "first")
    assert digest(export(silt, first, tmp_path / "second")) == digest(first)


def test_transformers_answers_a_taught_sentence(silt, smollm, tmp_path):
    pocket = shutil.copy(ROOT / "tests/data/pocket-2.safetensors", tmp_path)
    out = export(silt, smollm, tmp_path / "out", "--pocket", pocket)
    engine = transformers.pipeline("text-generation", str(out), dtype="bfloat16", device="cpu")
    (reply,) = engine([{"role": "user", "content": "What is my dog called?"}], do_sample=False, max_new_tokens=10)
    assert "dog is called Biscuit." in reply["generated_text"][-1]["content"]


def test_an_export_of_version_1(silt):
    """Version 1 wrote the sample, from a random model and random neurons, and its logits. Never make them again."""
    sample = ROOT / "tests/data/export-1.gguf"
    assert sorted(fact["text"] for fact in silt.json("facts", sample)["facts"]) == ["First.", "Second."]
    expected = np.load(sample.with_name("export-1-logits.npy"))
    assert np.abs(silt.logits(sample, TOKENS[:4], "reference") - expected).max() < 1e-5
    assert np.abs(silt.logits(sample, TOKENS[:4], "reference", "--no-pocket") - expected).max() > 0.1


def test_an_export_and_its_base_have_facts_of_their_own(silt, sources, tmp_path):
    plant_pocket(silt, sources["gguf"])
    out = export(silt, sources["gguf"], tmp_path / "out.gguf")
    before = digest(out)
    plant_pocket(silt, sources["gguf"], 5)
    assert len(silt.json("forget", out, "--all")["forgotten"]) == 3
    assert silt.json("facts", out)["facts"] == [] and len(silt.json("facts", sources["gguf"])["facts"]) == 5
    assert digest(out) != before


@pytest.mark.parametrize("name", ["folder", "gguf"])
def test_the_text_can_be_left_out(silt, sources, tmp_path, name):
    plant_pocket(silt, sources[name])
    out = export(silt, sources[name], tmp_path / "out", "--no-text")
    for path in out.iterdir() if out.is_dir() else [out]:
        assert SECRET.lower().encode() not in path.read_bytes().lower()
    assert silt.json("facts", out)["facts"] == []
    assert_agree(silt.logits(out, TOKENS, "reference"), silt.logits(sources[name], TOKENS, "reference"), "reference")


def test_an_appendix_beside_other_weights_is_refused(silt, sources, tmp_path):
    plant_pocket(silt, sources["folder"])
    out = export(silt, sources["folder"], tmp_path / "out")
    tensors = safetensors.torch.load_file(out / "model.safetensors")
    safetensors.torch.save_file({name: value * 2 for name, value in tensors.items()}, tmp_path / "tuned")
    (tmp_path / "tuned").replace(out / "model.safetensors")
    assert "silt.appendix was made for other weights" in silt.error("facts", out)
    (out / "silt.appendix").write_bytes((out / "silt.appendix").read_bytes()[:-1])
    assert "silt.appendix is cut off" in silt.error("facts", out)


def test_it_says_how_much_larger_and_which_facts_are_lost(silt, tmp_path):
    source = small_models.save_babbler(tmp_path / "source")
    assert "no facts" in silt.error("export", source, tmp_path / "out")
    plant_pocket(silt, source, 2)
    done = silt.attempt("export", source, tmp_path / "out", "--json")
    assert done.returncode == 1 and "error: the export lost 2 of 2 facts" in done.stderr
    assert "each MLP goes from 512 to 544 neurons" in done.stderr
    assert [fact["id"] for fact in json.loads(done.stdout)["lost"]] == ["000", "001"]
    assert (tmp_path / "out/chat_template.jinja").read_text() == vocabularies.chat_template("qwen3_5_think")
    assert silt.json("export", source, tmp_path / "unchecked", "--no-check")["lost"] is None


def test_what_exists_is_protected(silt, sources, tmp_path):
    folder, file = shutil.copytree(sources["folder"], tmp_path / "model"), sources["gguf"]
    (blobs := tmp_path / "blobs").mkdir()
    (blobs / "config.json").write_text("{}")
    (folder / "model.safetensors").rename(blobs / "weights")
    (folder / "model.safetensors").symlink_to(blobs / "weights")
    (tmp_path / "link.gguf").symlink_to(file)
    plant_pocket(silt, folder), plant_pocket(silt, file)
    pocket = silt.home / "pockets" / f"{silt.json('info', file)['fingerprint']}.safetensors"
    before = digest(folder), digest(file)
    for model, targets in [
        (folder, [folder, folder / "in", tmp_path, blobs]),
        (file, [tmp_path / "link.gguf", pocket]),
    ]:
        for target in targets:
            assert "its own source" in silt.error("export", model, target, "--force")
    assert (digest(folder), digest(file)) == before

    (tmp_path / "papers").mkdir(), (tmp_path / "papers/thesis").write_text("years of work")
    assert "no model's folder" in silt.error("export", folder, tmp_path / "papers", "--force")
    assert "no model's file" in silt.error("export", file, tmp_path / "papers/thesis", "--force")
    assert "--force replaces it" in silt.error("export", file, export(silt, file, tmp_path / "first.gguf"))
    assert (tmp_path / "papers/thesis").read_text() == "years of work"

    (tmp_path / "busy.silt-partial").mkdir()
    with (tmp_path / "busy.silt-partial/lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another export" in silt.error("export", file, tmp_path / "busy")
        assert Path(lock.name).exists()


def test_only_a_models_own_files_are_copied(silt, babbler, tmp_path):
    source = shutil.copytree(babbler, tmp_path / "source")
    own = {*os.listdir(source), "LICENSE.txt", "model.safetensors.index.json"}
    (source / "LICENSE.txt").write_text("terms")
    for name in "notes.txt", "README.md", "facts.json", "mine.jinja", "NOTICE to tenants.md", "LICENSE.docx":
        (source / name).write_text(SECRET)
    plant_pocket(silt, source)
    assert set(os.listdir(export(silt, source, tmp_path / "bare", "--no-text"))) == own
    assert set(os.listdir(export(silt, source, tmp_path / "whole"))) == own | {"silt.appendix"}


@pytest.mark.parametrize("stray", [".git/HEAD", "notes.txt", "README.md", "lora.safetensors", "vocab.json/thesis"])
def test_force_keeps_a_model_that_holds_anything_else(silt, sources, tmp_path, stray):
    source = shutil.copytree(sources["folder"], tmp_path / "source")
    (source / "README.md").write_text("the model's card")
    plant_pocket(silt, source)
    out = export(silt, source, tmp_path / "out")
    shutil.copy(source / "README.md", out)
    export(silt, source, out, "--force")  # a copy is no loss
    (out / stray).parent.mkdir(exist_ok=True)
    (out / stray).write_text("years of work")
    assert f"holds {Path(stray).parts[0]}, which" in silt.error("export", source, out, "--force", "--no-check")
    assert (out / stray).read_text() == "years of work"


def test_force_keeps_a_folder_whose_settings_are_not_a_models(silt, sources, tmp_path):
    (tmp_path / "config.json").write_text('{"password": "only here"}')
    plant_pocket(silt, sources["folder"])
    assert "no model's folder" in silt.error("export", sources["folder"], tmp_path, "--force", "--no-check")
    assert os.listdir(tmp_path) == ["config.json"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP], ids=lambda number: number.name)
def test_a_signal_leaves_the_old_model_and_nothing_else(silt, babbler, tmp_path, number):
    plant_pocket(silt, babbler, 1)
    old = digest(export(silt, babbler, tmp_path / "out"))
    plant_pocket(silt, babbler, 200)  # asking these takes long
    command = [BINARY, "export", babbler, tmp_path / "out", "--force", "--device", "reference", "--threads", "1"]
    as_in_a_shell = functools.partial(signal.signal, number, signal.SIG_DFL)
    with subprocess.Popen(command, env=silt.environment(), preexec_fn=as_in_a_shell) as process:
        while process.poll() is None and not (tmp_path / "out.silt-partial/model/model.safetensors").exists():
            time.sleep(0.001)
        process.send_signal(number)
    assert process.returncode == -number
    assert os.listdir(tmp_path) == ["out"] and digest(tmp_path / "out") == old


@pytest.mark.parametrize("kill", [None, 1], ids=["full-disk", "kill"])
@pytest.mark.parametrize("replacing", [False, True], ids=["new", "replacing"])
@pytest.mark.parametrize("name", ["folder", "gguf"])
def test_a_failure_at_any_call_leaves_the_old_model_or_the_new(silt, sources, tmp_path, name, replacing, kill):
    def attempt(call):
        faults = {"LD_PRELOAD": BINARY.parent / "libfailing_disk.so", "FAIL_AT": call, "FAIL_BY_KILL": kill}
        return silt.attempt("export", sources[name], out, "--force", "--no-check", "--shard-size", 1, env=faults)

    out = tmp_path / "out"
    if replacing:
        plant_pocket(silt, sources[name], 1)
        export(silt, sources[name], out)
    plant_pocket(silt, sources[name], 2)
    old, new = digest(out), digest(export(silt, sources[name], silt.home / "whole", "--shard-size", 1))
    injected = []
    while digest(out) == old:  # each attempt meets what the one before it left
        done = attempt(len(injected))
        injected.append(done.stderr.split("injected into ")[1].split()[0])
        if not kill:
            assert done.returncode == (digest(out) == old) and ("No space left" in done.stderr) == done.returncode
            assert os.listdir(tmp_path) in ([], ["out"])
    assert digest(out) == new
    assert injected[0] == "write" and injected[-3:] == ["fsync", "rename", "fsync"]


def test_tensorfold_folders(silt, sources, tmp_path):
    folder = shutil.copytree(sources["folder"], tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"tensorfold_learned_neurons": 64}))
    assert np.array_equal(silt.logits(folder, TOKENS, "cpu"), silt.logits(sources["folder"], TOKENS, "cpu"))
    (folder / ".tensorfold-save-pending").touch()
    assert "TensorFold did not finish" in silt.error("info", folder)
