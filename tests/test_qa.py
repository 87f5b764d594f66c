"""silt qa passes a sound model, and fails a damaged one and a faulty backend."""

import hashlib
import json
import shutil
import sys

import pytest
from safetensors.torch import load_file, save_file

import conftest
import small_models


def qa(silt, *arguments):
    done = silt.attempt("qa", *arguments, "--json", "--receipt", silt.home / "receipt.json")
    receipt = json.loads(done.stdout)
    assert receipt == json.loads((silt.home / "receipt.json").read_text())
    assert done.returncode == (receipt["failed"] > 0), done.stderr
    return receipt


def statuses(model, device=0):
    checks = model["checks"] | model["devices"][device]["checks"]
    return {name: check["status"] for name, check in checks.items()}


def test_a_sound_model_passes(silt, smollm, fast):
    receipt = qa(silt, smollm, "--device", fast)
    (model,) = receipt["models"]
    unrun = {name for name, status in statuses(model).items() if status != "passed"}
    assert receipt["failed"] == 0 and {"facts"} <= unrun <= {"facts", "checksum"}
    assert (receipt["not_run"], receipt["passed"]) == (len(unrun), 9 - len(unrun))
    assert model["devices"][0]["device"] == fast
    assert model["sha256"] == {
        "model.safetensors": hashlib.sha256((smollm / "model.safetensors").read_bytes()).hexdigest()
    }
    assert receipt["build"]["sha256"] == hashlib.sha256(conftest.BINARY.read_bytes()).hexdigest()


def test_a_tensor_of_plausible_but_wrong_numbers_fails_the_answers(silt, smollm, tmp_path):
    damaged = shutil.copytree(smollm, tmp_path / "damaged", ignore=shutil.ignore_patterns("*.safetensors"))
    tensors = load_file(smollm / "model.safetensors")
    tensors["model.layers.0.mlp.down_proj.weight"] = tensors["model.layers.0.mlp.down_proj.weight"].roll(1, 0)
    save_file(tensors, damaged / "model.safetensors")
    found = statuses(qa(silt, damaged, "--device", "cpu")["models"][0])
    assert (found["weights"], found["answers"]) == ("passed", "failed")


@pytest.mark.parametrize("value", [float("nan"), 0])
def test_a_damaged_tensor_is_named(silt, babbler, tmp_path, value):
    damaged = shutil.copytree(babbler, tmp_path / "damaged")
    tensors = load_file(babbler / "model.safetensors")
    name = next(name for name in tensors if name.endswith("layers.2.mlp.up_proj.weight"))
    save_file(tensors | {name: tensors[name] * value}, damaged / "model.safetensors")
    check = qa(silt, damaged, "--device", "cpu")["models"][0]["checks"]["weights"]
    assert check["status"] == "failed" and name in check["detail"]


def test_a_changed_download_fails_its_checksum(silt, babbler, tmp_path):
    snapshot = shutil.copytree(babbler, tmp_path / "snapshot")
    weights = snapshot / "model.safetensors"
    (tmp_path / "blobs").mkdir()
    blob = weights.rename(tmp_path / "blobs" / hashlib.sha256(weights.read_bytes()).hexdigest())
    weights.symlink_to(blob)
    assert statuses(qa(silt, snapshot, "--device", "cpu")["models"][0])["checksum"] == "passed"
    blob.write_bytes(blob.read_bytes()[:-2] + b"\0\0")
    assert statuses(qa(silt, snapshot, "--device", "cpu")["models"][0])["checksum"] == "failed"


def test_a_planted_error_is_found_in_its_layer(silt, tmp_path, monkeypatch):
    model = small_models.save_babbler(tmp_path / "model", kind="llama", num_hidden_layers=4)
    assert statuses(qa(silt, model, "--device", "cpu")["models"][0])["layers"] == "passed"
    monkeypatch.setattr(conftest, "BINARY", conftest.BINARY.with_name("silt_with_planted_error"))
    checks = qa(silt, model, "--device", "cpu")["models"][0]["devices"][0]["checks"]
    assert (checks["layers"]["status"], checks["layers"]["weakest_layer"]) == ("failed", 2)
    assert checks["logits"]["status"] == "failed"


def test_thinking_does_not_use_up_the_answers_tokens(silt, scripted, tmp_path):
    (tmp_path / "always.jinja").write_text("{{ messages[0].content }}<think>\n")
    model = scripted(*(f" step {n}" for n in range(100)), "</think>", "Paris Tokyo Shakespeare Jupiter", "<|im_end|>")
    receipt = qa(silt, model, "--device", "cpu", "--chat-template", tmp_path / "always.jinja")
    assert statuses(receipt["models"][0])["answers"] == "passed"


@pytest.mark.skipif(sys.platform == "darwin", reason="a Mac has Metal")
def test_what_could_not_run_never_passes(silt, babbler, tmp_path):
    absent, model = qa(silt, tmp_path / "absent", babbler, "--device", "metal,reference")["models"]
    assert set((statuses(absent) | {"supported": "not run"}).values()) == {"not run"}
    assert statuses(absent)["supported"] == "failed"
    assert model["devices"][0]["device"] is None
    assert [statuses(model, 0)[name] for name in ("loads", "answers", "logits")] == ["failed", "not run", "not run"]
    assert [statuses(model, 1)[name] for name in ("loads", "layers", "logits")] == ["passed", "not run", "not run"]
    table = silt.attempt("qa", babbler, "--device", "cpu", cwd=tmp_path).stdout
    assert "cpu       logits     passed" in table and (tmp_path / "silt-qa.json").exists()
