"""Bad input gets one message that names the cause, and exit status 1."""

import copy
import functools
import json
import random
import shutil
import struct
import sys

import numpy as np
import pytest
import transformers

import gguf_files
import small_models
from gguf_files import Packed, Type

HALF_A_GIGABYTE = "--data=500000000"


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@functools.cache
def converted(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    return gguf_files.add_tokenizer(gguf_files.convert(model), folder)


@pytest.fixture
def file(babbler):
    original = converted(babbler)
    return gguf_files.Gguf(original.architecture, copy.copy(original.settings), copy.copy(original.tensors))


@pytest.fixture
def folder(babbler, tmp_path):
    return shutil.copytree(babbler, tmp_path / "model")


@pytest.fixture
def refusal(silt, tmp_path):
    def run(model, *options):
        path = model.write(tmp_path / "model.gguf", Type.F16) if isinstance(model, gguf_files.Gguf) else model
        usual = ["-n", 1, "--device", "cpu", "--threads", 2]
        return silt.error("run", path, "Hello", *usual, *options, limit=HALF_A_GIGABYTE)

    return run


@pytest.mark.parametrize("kept", [3, 20, 5000, -1_000_000, -40])
def test_cut_off_weights(refusal, file, folder, tmp_path, kept):
    for model, path in [
        (file.write(tmp_path / "cut.gguf"), tmp_path / "cut.gguf"),
        (folder, folder / "model.safetensors"),
    ]:
        path.write_bytes(path.read_bytes()[:kept])
        message = refusal(model)
        assert "cut off" in message and path.name in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html><html>", "not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"GGUF" + struct.pack("<IQQ", 9, 0, 0), "version 9"),
        (b"GGUF" + struct.pack("<IQQ", 3, 1 << 60, 0), "claims"),
        (b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 1 << 40), "cut off or damaged"),
        (b"GGUF" + struct.pack("<IQQQcIIQ", 3, 0, 1, 1, b"k", 9, 8, 1 << 40), "claims"),
    ],
)
def test_files_that_are_no_models(refusal, tmp_path, content, cause):
    (tmp_path / "x.gguf").write_bytes(content)
    assert cause in refusal(tmp_path / "x.gguf")


def test_paths_that_are_no_models(refusal, folder, tmp_path):
    assert "no file or folder" in refusal(tmp_path / "absent.gguf")
    assert "no config.json" in refusal(tmp_path)
    assert "name its folder" in refusal(folder / "model.safetensors")


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"])
def test_damaged_file_of_a_folder(refusal, folder, name):
    (folder / name).write_text('{"a": [' * 9)
    assert name in refusal(folder)


def test_missing_shard_and_part(refusal, file, tmp_path):
    sharded = small_models.save(small_models.random_model("llama"), tmp_path / "sharded", max_shard_size="1MB")
    (lost := sorted(sharded.glob("*.safetensors"))[1]).unlink()
    assert lost.name in refusal(sharded)
    first = file.write(tmp_path / "split.gguf", split_max_tensors=20)
    second, third = sorted(tmp_path.glob("split-*"))[1:]
    assert f"use {first}" in refusal(second)
    third.unlink()
    assert third.name in refusal(first)


def test_unknown_architecture(refusal, file, folder):
    file.architecture = "mamba"
    assert "'mamba' is not supported" in refusal(file)
    edit_json(folder / "config.json", lambda config: config.update(model_type="gemma3"))
    assert "'gemma3' is not supported" in refusal(folder)


def test_unknown_tensor_type(refusal, file):
    file.tensors["blk.1.ffn_up.weight"] = Packed(Type.TQ2_0, np.zeros((512, 66), np.uint8))
    assert "blk.1.ffn_up.weight has the unsupported type TQ2_0" in refusal(file)


def test_no_dimension_has_a_default(refusal, file):
    told_by_tensors = ("feed_forward_length", "value_length", "dimension_sections", "full_attention_interval")
    for key in [key for key in file.settings if key.startswith("{arch}") and not key.endswith(told_by_tensors)]:
        value = file.settings.pop(key)
        assert f"lacks the setting {key.format(arch='qwen35')}" in refusal(file)
        file.settings[key] = value


@pytest.mark.parametrize(
    "key",
    ["num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads", "head_dim"]
    + [f"linear_{name}" for name in ("num_key_heads", "num_value_heads", "key_head_dim", "value_head_dim")],
)
def test_wrong_dimensions(refusal, folder, key):
    right = json.loads((folder / "config.json").read_text())[key]
    for value in (None, 0, -1, 1 << 40, "many", 2.5):
        edit_json(folder / "config.json", lambda config, value=value: config.update({key: value}))
        assert key in refusal(folder)
    for value in (right * 2, right + 1, right // 2, 1 << 24):
        edit_json(folder / "config.json", lambda config, value=value: config.update({key: value}))
        assert str(folder) in refusal(folder)


@pytest.mark.parametrize("name", ["output_norm.weight", "blk.2.ssm_a", "blk.3.attn_k.weight", "blk.0.ffn_down.weight"])
def test_missing_or_misshapen_tensor(refusal, file, name):
    tensor = file.tensors.pop(name)
    assert f"lacks the tensor {name}" in refusal(file)
    file.tensors[name] = tensor[: len(tensor) // 2]
    assert "do not fit" in refusal(file)


def test_weights_that_are_not_numbers(refusal, file):
    file.tensors["blk.1.ffn_up.weight"] = np.full((512, 256), np.nan, np.float32)
    assert "weights are damaged" in refusal(file)


def test_tokenizer_of_a_larger_model(refusal, folder, smollm):
    shutil.copy(smollm / "tokenizer.json", folder)
    assert "vocabulary" in refusal(folder)


def test_random_damage_to_a_header_never_crashes(silt, file, tmp_path):
    for key in (
        "tokenizer.ggml.tokens",
        "tokenizer.ggml.token_type",
        "tokenizer.ggml.merges",
        "tokenizer.chat_template",
    ):
        del file.settings[key]
    path = file.write(tmp_path / "model.gguf", Type.Q4_0)
    header, rng, statuses = path.read_bytes()[:4000], random.Random(0), set()
    for _ in range(150):
        damaged = bytearray(header)
        damaged[rng.randrange(len(header))] ^= 1 << rng.randrange(8)
        with path.open("r+b") as out:
            out.write(damaged)
        options = ["--tokens", "1,2", "--out", tmp_path / "out.npy", "--device", "cpu", "--threads", 1]
        done = silt.attempt("logits", path, *options, limit=HALF_A_GIGABYTE)
        assert (done.returncode, done.stderr.count("\n")) in [(0, 0), (1, 1)], done.stderr
        assert "not enough memory" not in done.stderr
        statuses.add(done.returncode)
    assert statuses == {0, 1}


def test_too_little_memory(refusal, folder):
    """The embedding and the head grow to 2 GB each, in a sparse file."""
    rows, path = 1 << 22, folder / "model.safetensors"
    content = path.read_bytes()
    size = int.from_bytes(content[:8], "little")
    header, data = json.loads(content[8 : 8 + size]), content[8 + size :]
    end = len(data)
    for name in [name for name in header if "embed_tokens" in name or "lm_head" in name]:
        header[name] |= {"shape": [rows, 256], "data_offsets": [end, end := end + rows * 512]}
    text = json.dumps(header).encode()
    with path.open("wb") as out:
        out.write(struct.pack("<Q", len(text)) + text + data)
        out.truncate(8 + len(text) + end)
    assert "not enough memory: the model needs 4.3 GB" in refusal(folder)


def test_a_long_context_costs_no_memory_until_it_is_used(silt, folder):
    edit_json(folder / "config.json", lambda config: config.update(max_position_embeddings=1 << 24))
    reply = silt.json(
        "run", folder, "Hi", "-n", 3, "--seed", 1, "--device", "cpu", "--threads", 2, limit=HALF_A_GIGABYTE
    )
    assert len(reply["tokens"]) == 3


def test_prompts_that_cannot_be_run(silt, refusal, babbler, tmp_path):
    assert "the context holds 4096" in silt.error("run", babbler, stdin="7" * 5000)
    assert "raise --context" in refusal(babbler, "--context", 5)
    assert "4096 tokens that this model was made for" in refusal(babbler, "--context", 5000)
    assert "empty" in silt.error("run", babbler)
    assert "not UTF-8" in silt.error("run", babbler, stdin=b"caf\xe9")
    assert "token 9999" in silt.error("logits", babbler, "--tokens", "1,9999", "--out", tmp_path / "out.npy")
    assert "cannot write" in silt.error("logits", babbler, "--tokens", "1", "--out", tmp_path / "no" / "out.npy")


def test_missing_or_broken_template(refusal, folder, tmp_path):
    (tmp_path / "bad.jinja").write_text("{% if messages %}")
    assert "template" in refusal(folder, "--chat-template", tmp_path / "bad.jinja")
    assert "absent.jinja" in refusal(folder, "--chat-template", tmp_path / "absent.jinja")
    (folder / "chat_template.jinja").unlink()
    assert "no chat template" in refusal(folder)


@pytest.mark.parametrize("name", ["cuda", "metal"])
def test_a_named_device_is_never_replaced(silt, babbler, name):
    if name == "metal" and sys.platform == "darwin":
        pytest.skip("a Mac has Metal")
    assert name in silt.error("run", babbler, "Hi", "--device", name, env={"CUDA_VISIBLE_DEVICES": "-1"}).lower()
