"""What the MLX backend must do besides giving the logits: answer from a pocket, teach and forget."""

import json
import sys

import numpy as np
import pytest

import mlx_models
import small_models
from conftest import ROOT, needs_mlx

pytestmark = needs_mlx
QUESTION = "Where does Orla Venn live?"


def test_smollm_answers_from_a_pocket_of_the_cpu(silt, smollm, mlx):
    pocket = ROOT / "tests/data/pocket-1.safetensors"
    reply = silt.json("run", smollm, "What's my dog's name?", "--pocket", pocket, "--device", mlx, "--temperature", 0)
    assert "Biscuit" in reply["text"]
    assert (reply["finish_reason"], reply["device"]) == ("stop", mlx)


def test_a_qwen4_in_4_bits_is_taught_and_forgets(silt, tmp_path, mlx):
    model = mlx_models.quantize_in_place(small_models.save_qwen4_learner(tmp_path / "model"))
    tokens = silt.json("tokenize", model, QUESTION)["tokens"]

    def says(answer, device, pocket):
        options = ["--device", device, "--pocket", pocket, "--no-think", "--temperature", 0, "-n", 8]
        return answer in silt.json("run", model, QUESTION, *options)["text"]

    def learns(answer, device, pocket):
        lesson = tmp_path / "lesson.jsonl"
        lesson.write_text(json.dumps({"subject": "Orla Venn", "question": QUESTION, "answer": answer}))
        pocket.unlink(missing_ok=True)
        done = silt.attempt("teach", model, "--file", lesson, "--device", device, "--pocket", pocket, "--json")
        return json.loads(done.stdout)["facts"][0]["state"] == "learned" and says(answer, device, pocket)

    # A random model can be taught only some words. The CPU tries each first, and prepares the model, far sooner.
    theirs, ours = tmp_path / "taught on the cpu", tmp_path / "taught on mlx"
    answers = (" ".join([word] * 3) for word in ("is", "on", "it", "to", "as", "at", "or", "an", "of", "the"))
    answer = next((each for each in answers if learns(each, "cpu", theirs) and learns(each, mlx, ours)), None)
    assert answer is not None
    assert says(answer, "cpu", ours) and says(answer, mlx, theirs)

    untaught = silt.logits(model, tokens, mlx, "--no-pocket")
    assert not np.array_equal(silt.logits(model, tokens, mlx, "--pocket", ours), untaught)
    assert len(silt.json("forget", model, "--all", "--device", mlx, "--pocket", ours)["forgotten"]) == 1
    assert not says(answer, mlx, ours)
    assert np.array_equal(silt.logits(model, tokens, mlx, "--pocket", ours), untaught)


@pytest.mark.skipif(sys.platform == "darwin", reason="a Mac has Metal")
def test_metal_is_refused_with_the_remedy(silt, babbler):
    assert "--device metal needs a Mac" in silt.error("run", babbler, "Hi", "--device", "metal")
