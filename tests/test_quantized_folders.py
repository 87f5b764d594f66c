"""FP8, GPTQ, AWQ and compressed-tensors folders, against transformers on the weights that they stand for."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import quantized_folders
import small_models
from agreement import assert_agree, cosines
from quantized_folders import MXFP4, NVFP4, Awq, CompressedTensors, Fp8, Gptq, ModelOpt

TOKENS = list(range(3, 500, 50))
SIZES = {"hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 1, "head_dim": 32}
GROUPS = {"strategy": "group", "group_size": 64}
FLOATS = {"num_bits": 8, "type": "float"}
# Each with the type that it becomes.
EXACT = {
    "gptq": (Gptq(), "Q4_0"),
    "gptq-v2-asymmetric": (Gptq(group_size=32, sym=False, checkpoint_format="gptq_v2"), "Q4_1"),
    "gptq-3bit": (Gptq(bits=3, sym=False), "Q4_1"),
    "gptq-2bit": (Gptq(bits=2, group_size=64), "Q4_0"),
    "gptq-8bit-rows": (Gptq(bits=8, group_size=-1), "Q8_0"),
    "awq": (Awq(), "Q4_1"),
    "packed": (CompressedTensors("pack-quantized", num_bits=4, **GROUPS), "Q4_0"),
    "packed-asymmetric": (CompressedTensors("pack-quantized", num_bits=4, symmetric=False, **GROUPS), "Q4_1"),
    "packed-5bit": (CompressedTensors("pack-quantized", num_bits=5, symmetric=False, **GROUPS), "Q5_1"),
    "packed-8bit-rows": (CompressedTensors("pack-quantized", num_bits=8, strategy="channel"), "Q8_0"),
    "int8": (CompressedTensors("int-quantized", num_bits=8, strategy="channel"), "Q8_0"),
    "int8-asymmetric": (CompressedTensors("int-quantized", num_bits=8, symmetric=False, **GROUPS), "AFFINE8"),
    "mxfp4": (MXFP4, "MXFP4"),
    "nvfp4": (NVFP4, "NVFP4_SCALED"),
    "modelopt": (ModelOpt(), "NVFP4_SCALED"),
}
ROUNDED = {
    "fp8": Fp8(),
    "fp8-e8m0": Fp8((32, 64), "ue8m0"),
    "floats-tensor": CompressedTensors("float-quantized", **FLOATS, strategy="tensor"),
    "floats-rows": CompressedTensors("float-quantized", **FLOATS, strategy="channel"),
    "floats-blocks": CompressedTensors("float-quantized", **FLOATS, strategy="block", block_structure=[32, 64]),
    "mxfp8": CompressedTensors("mxfp8-quantized", **FLOATS, strategy="group", group_size=32, scale_dtype=torch.uint8),
    "gptq-act-order": Gptq(group_size=32, desc_act=True),
    "gptq-groups-of-16": Gptq(group_size=16),
}


@pytest.fixture(scope="module")
def dense():
    return small_models.random_model("qwen3", **SIZES)


@pytest.mark.parametrize("name", EXACT)
def test_the_codes_are_kept(silt, dense, tmp_path, name):
    form, kind = EXACT[name]
    folder, meant = quantized_folders.save(dense, tmp_path, form)
    assert_agree(silt.logits(folder, TOKENS, "reference"), small_models.logits_of(meant, TOKENS), "reference")
    assert set(silt.json("info", folder)["types"]) == {"F32", kind}


@pytest.mark.parametrize("name", ROUNDED)
def test_q8_0_adds_far_less_than_the_format_lost(silt, dense, tmp_path, name):
    folder, meant = quantized_folders.save(dense, tmp_path, ROUNDED[name])
    expected = small_models.logits_of(meant, TOKENS)
    lost = 1 - cosines(small_models.logits_of(dense, TOKENS), expected).mean()
    assert 1 - cosines(silt.logits(folder, TOKENS, "reference"), expected).mean() < lost / 20
    assert set(silt.json("info", folder)["types"]) == {"F32", "Q8_0"}


@pytest.mark.parametrize(
    ("name", "stacked"), [("gptq", False), ("awq", False), ("nvfp4", False), ("fp8", False), ("fp8", True)]
)
def test_a_hybrid_with_experts(silt, tmp_path, name, stacked, fast):
    sizes = SIZES | {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"], "num_experts": 3}
    sizes["shared_expert_intermediate_size"] = 64
    model = small_models.random_model("qwen3_5_moe_text", **sizes, linear_key_head_dim=32, linear_value_head_dim=32)
    form = {"gptq": Gptq(group_size=32), "awq": Awq(), "nvfp4": NVFP4, "fp8": Fp8((32, 32))}[name]
    folder, meant = quantized_folders.save(model, tmp_path, form, save_original_format=not stacked)
    assert_agree(silt.logits(folder, TOKENS, fast), small_models.logits_of(meant, TOKENS), fast)


@pytest.mark.parametrize(
    ("form", "settings", "cause"),
    [
        (Gptq(), {"quant_method": "bitsandbytes"}, "method 'bitsandbytes' is not supported"),
        (Gptq(), {"quant_method": None}, "does not say whether"),
        (Gptq(), {"checkpoint_format": "marlin"}, "format 'marlin' is not supported"),
        (Gptq(group_size=32, desc_act=True), {"desc_act": False}, "g_idx that does not fit"),
        (Awq(), {"version": "gemv"}, "this has 4 in gemv"),
        (EXACT["packed"][0], {"format": "marlin-24"}, "format 'marlin-24' is not supported"),
        (EXACT["packed"][0], {"transform_config": {"groups": {"u": {"type": "hadamard"}}}}, "transform_config"),
    ],
)
def test_what_cannot_be_followed_is_named(silt, dense, tmp_path, form, settings, cause):
    folder, _ = quantized_folders.save(dense, tmp_path / "model", form)
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] |= settings
    (folder / "config.json").write_text(json.dumps(config))
    assert cause in silt.error("logits", folder, "--tokens", 1, "--out", tmp_path / "out.npy")


@pytest.mark.parametrize(
    "form", [Gptq(), Awq(), Fp8(), ModelOpt(), EXACT["packed-asymmetric"][0]], ids=lambda it: type(it).__name__
)
def test_every_part_is_checked_and_fingerprinted(silt, dense, tmp_path, form):
    folder, _ = quantized_folders.save(dense, tmp_path / "model", form)
    tensors = {name: value.clone() for name, value in load_file(folder / "model.safetensors").items()}
    fingerprint = silt.json("info", folder)["fingerprint"]
    changed = shutil.copytree(folder, tmp_path / "changed")
    for name in [name for name in tensors if "down_proj" in name and "weight_shape" not in name]:
        save_file(
            tensors | {name: torch.cat([torch.atleast_1d(tensors[name])] * 8)[:-1].clone()},
            changed / "model.safetensors",
        )
        assert "do not fit" in silt.error("info", changed), name
        other = tensors[name].clone()
        other.view(-1).view(torch.uint8)[-1] ^= 1
        save_file(tensors | {name: other}, changed / "model.safetensors")
        assert silt.json("info", changed)["fingerprint"] != fingerprint, name
