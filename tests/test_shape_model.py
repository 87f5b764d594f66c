"""The generator of random models for the benchmarks."""

import math
from dataclasses import replace

import numpy as np
import pytest

from shape_model import MIX, SHAPES, Shape, model_tensors, write_model

SMALL = {"width": 256, "layers": 4, "hidden": 256, "heads": 2, "kv_heads": 1, "vocabulary": 300}


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("0.8B", 752_393_024),
        ("2B", 1_881_825_088),
        ("4B", 4_205_751_296),
        ("9B", 8_953_803_264),
        ("27B", 26_895_998_464),
        ("35B-A3B", 34_660_610_688),
        ("SmolLM2-360M", 361_821_120),
    ],
)
def test_a_shape_has_as_many_parameters_as_the_real_model(name, parameters):
    assert sum(math.prod(tensor.shape) for tensor in model_tensors(SHAPES[name]).values()) == parameters


def test_a_draft_head_has_the_real_size_and_runs(silt, tmp_path):
    tensors = model_tensors(replace(SHAPES["27B"], draft_head=True))
    assert sum(math.prod(tensor.shape) for name, tensor in tensors.items() if "blk.64." in name) == 424_699_392
    write_model(tmp_path / "model.gguf", Shape(**SMALL, value_heads=16, draft_head=True))
    assert silt.json("bench", tmp_path / "model.gguf", "-p", 0, "-n", 2, "--draft", 3)["cycle_cost"] > 0


@pytest.mark.parametrize(
    ("value_heads", "types", "more"),
    [(16, MIX, {}), (16, "BF16", {}), (0, "IQ4_XS", {}), (16, MIX, {"experts": 12}), (16, MIX, {"low_rank": 96})],
)
def test_a_model_gives_finite_logits_and_takes_a_chat(silt, tmp_path, value_heads, types, more):
    path = tmp_path / "model.gguf"
    write_model(path, Shape(**SMALL, value_heads=value_heads, tied=False, **more), types)
    logits = silt.logits(path, [1, 2, 3], "cpu")
    assert np.isfinite(logits).all() and logits.std() > 0.1
    silt.run("run", path, "Hello", "--max-tokens", "2", "--device", "cpu")
