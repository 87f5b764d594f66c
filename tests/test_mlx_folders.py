"""Folders that mlx-lm made, against mlx-lm."""

import functools
import shutil

import mlx.core as mx
import pytest

import mlx_models
import small_models
from agreement import assert_agree, cosines

TOKENS = list(range(3, 500, 12))
OVERRIDES = {
    "embed_tokens": {"bits": 6, "group_size": 128},
    "in_proj_qkv": {"bits": 5, "group_size": 32},
    "in_proj_a": False,
    "gate_proj": {"bits": 3, "group_size": 64},
    "up_proj": {"bits": 2, "group_size": 128},
    "down_proj": {"bits": 8, "group_size": 32},
}
FOLDERS = {
    "qwen35-4bit": ({}, {}),
    "qwen35-overrides": ({"tie_word_embeddings": True}, {"group": 32, "overrides": OVERRIDES}),
    "qwen35-floats": ({}, {"bits": None}),
    "llama-8bit": ({"kind": "llama"}, {"bits": 8, "dtype": mx.float16}),
    # The base of RoPE is the one that mlx-lm assumes, as it does not find that of transformers 5.
    "qwen2-4bit": ({"kind": "qwen2", "rope_theta": 1e6, "tie_word_embeddings": True}, {"group": 128}),
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    @functools.cache
    def make(name):
        settings, options = FOLDERS[name]
        folder = mlx_models.save(
            small_models.random_model(**settings), tmp_path_factory.mktemp(name) / "mlx", **options
        )
        return folder, mlx_models.logits_of(folder, TOKENS)

    return make


@pytest.mark.on_mlx
@pytest.mark.parametrize("name", FOLDERS)
def test_logits(silt, made, name, device):
    folder, expected = made(name)
    print(assert_agree(silt.logits(folder, TOKENS, device), expected, device))


@pytest.mark.parametrize(
    ("mode", "options", "kind"),
    [
        ("mxfp4", {}, "MXFP4"),
        ("nvfp4", {}, "NVFP4"),
        ("nvfp4", {"global_scale": True}, "NVFP4_SCALED"),
        ("mxfp8", {}, "Q8_0"),
    ],
)
def test_small_floats(silt, tmp_path, mode, options, kind):
    sizes = {
        "hidden_size": 128,
        "head_dim": 32,
        "moe_intermediate_size": 64,
        "num_experts": 3,
        "num_experts_per_tok": 3,
    }
    model = small_models.random_model("qwen3_moe", **sizes, num_hidden_layers=1)
    folder = mlx_models.save(model, tmp_path / "mlx", 8 if mode == "mxfp8" else 4, None, mode=mode, **options)
    found, expected = silt.logits(folder, TOKENS, "reference"), mlx_models.logits_of(folder, TOKENS)
    assert kind in silt.json("info", folder)["types"]
    if mode == "mxfp8":
        lost = 1 - cosines(small_models.logits_of(model, TOKENS), expected).mean()
        assert 1 - cosines(found, expected).mean() < lost / 20
    else:
        assert_agree(found, expected, "reference")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"mode": "nf4"}, "mode 'nf4' is not supported"),
        ({"mode": "mxfp8"}, "do not fit"),
        ({"bits": 8}, "do not fit 8 bits in groups of 64"),
        ({"group_size": 0}, "4 bits in groups of 0"),
        ({"bits": None}, "quantization.bits"),
    ],
)
def test_wrong_settings(silt, made, tmp_path, settings, cause):
    folder = shutil.copytree(made("qwen35-4bit")[0], tmp_path / "changed")
    mlx_models.change_quantization(folder, **settings)
    assert cause in silt.error("info", folder)
