"""Logits against transformers, on small random models in every architecture, layout and block format."""

import functools
import itertools
import json

import numpy as np
import pytest
import torch

import gguf_files
import small_models
from agreement import LEAST_COSINE, assert_agree, cosines
from gguf_files import Type
from random_weights import SCALE_OFFSETS

TOKENS = np.random.default_rng(0).integers(0, small_models.COMMON["vocab_size"], 200).tolist()
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 256}
SMOLLM3 = {
    "kind": "smollm3",
    "num_hidden_layers": 5,
    "hidden_size": 128,
    "intermediate_size": 128,
    "pad_token_id": None,
}
MODELS = {
    "qwen35-r1": {"linear_num_value_heads": 2, "tie_word_embeddings": True},
    "qwen35-r2": {"linear_num_value_heads": 4},
    "qwen35-r3": {"linear_num_value_heads": 6, "num_attention_heads": 6, "num_key_value_heads": 1},
    "llama": {"kind": "llama", "hidden_size": 192, "num_attention_heads": 3, "num_key_value_heads": 1},
    "llama3": {"kind": "llama", "rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True},
    "smollm3": SMOLLM3,
    "qwen2": {"kind": "qwen2", "num_attention_heads": 2},
    "qwen3": {"kind": "qwen3", "head_dim": 128},
}
LAYOUTS = {
    "safetensors": small_models.save,
    "gguf": lambda model, path: gguf_files.convert(model).write(path),
    "f32-shards": lambda model, path: small_models.save(model, path, torch.float32, max_shard_size="4MB"),
    "f16-safetensors": lambda model, path: small_models.save(model, path, torch.float16),
    "released": small_models.save_as_released,
    "f32-gguf": lambda model, path: gguf_files.convert(model).write(path, Type.F32),
    "f16-gguf-parts": lambda model, path: gguf_files.convert(model).write(
        path, Type.F16, split_max_tensors=20, small_first_shard=True
    ),
    "gguf-mtp": lambda model, path: gguf_files.add_mtp(gguf_files.convert(model)).write(path),
    "ollama": lambda model, path: gguf_files.as_ollama(
        gguf_files.convert(model), small_models.mtp_tensors(model)
    ).write(path),
}
feeding = pytest.mark.parametrize("options", [[], ["--step"]], ids=["one-pass", "token-by-token"])


@functools.cache
def model_and_logits(name):
    model = small_models.random_model(**MODELS[name])
    return model, small_models.logits_of(model, TOKENS)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    @functools.cache
    def store(name, layout):
        return LAYOUTS[layout](model_and_logits(name)[0], tmp_path_factory.mktemp(name) / layout)

    return store


@pytest.mark.on_mlx(layout="gguf", options=[])
@pytest.mark.on_mlx(layout="gguf", name="qwen35-r3")
@pytest.mark.on_mlx(layout="safetensors", name="llama")
@feeding
@pytest.mark.parametrize("layout", ["safetensors", "gguf"])
@pytest.mark.parametrize("name", MODELS)
def test_architecture(silt, stored, name, layout, options, device):
    print(assert_agree(silt.logits(stored(name, layout), TOKENS, device, *options), model_and_logits(name)[1], device))


@pytest.mark.parametrize("layout", list(LAYOUTS)[2:])
def test_layout(silt, stored, layout, device):
    found = silt.logits(stored("qwen35-r3", layout), TOKENS[:40], device)
    print(assert_agree(found, model_and_logits("qwen35-r3")[1][:40], device))


def test_released_layout_with_a_tied_head(silt, stored):
    found = silt.logits(stored("qwen35-r1", "released"), TOKENS[:8], "reference")
    assert_agree(found, model_and_logits("qwen35-r1")[1][:8], "reference")


@pytest.mark.parametrize("layers", [{"no_rope_layers": [0, 1, 0, 1, 1]}, {"no_rope_layer_interval": 2}], ids=str)
def test_a_folder_says_which_layers_have_no_rope(silt, tmp_path, layers):
    model = small_models.random_model(**SMOLLM3, **layers)
    config = small_models.save(model, tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"no_rope_layers": None} | layers))
    found = silt.logits(tmp_path, TOKENS[:40], "reference")
    assert_agree(found, small_models.logits_of(model, TOKENS[:40]), "reference")
    with pytest.raises(AssertionError):
        assert_agree(found, model_and_logits("smollm3")[1][:40], "reference")


NARROW = {"hidden_size": 128, "intermediate_size": 64}
HYBRID = NARROW | {"head_dim": 64, "linear_key_head_dim": 32, "linear_value_head_dim": 32}
PARTIAL_YARN = small_models.QWEN35["rope_parameters"] | YARN | {"mrope_section": [3, 3, 2]}
EXPERTS = {"kind": "qwen3_moe", "num_experts": 4, "moe_intermediate_size": 64, **NARROW}
VARIANTS = {
    "qwen2-yarn": {"kind": "qwen2", "rope_parameters": YARN, **NARROW},
    "llama-yarn": {
        "kind": "llama",
        "rope_parameters": YARN | {"beta_fast": 8, "beta_slow": 2, "truncate": False, "attention_factor": 1.3},
        **NARROW,
    },
    "smollm3-yarn": SMOLLM3 | {"rope_parameters": YARN},
    "qwen3-yarn": {"kind": "qwen3", "rope_parameters": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}, **NARROW},
    "qwen35-yarn": HYBRID | {"rope_parameters": PARTIAL_YARN},
    "qwen4-yarn": HYBRID | {"kind": "qwen4_text", "rope_parameters": PARTIAL_YARN, "indexer_budget": 64},
    "qwen3-moe": EXPERTS | {"num_experts_per_tok": 4, "norm_topk_prob": True},  # so that no near-tie can matter
}


@pytest.mark.on_mlx(name="qwen2-yarn")
@pytest.mark.on_mlx(name="qwen3-moe")
@pytest.mark.parametrize("name", VARIANTS)
def test_variant(silt, tmp_path, name, device):
    model = small_models.random_model(**VARIANTS[name])
    folder, expected = small_models.save(model, tmp_path / "model"), small_models.logits_of(model, TOKENS[:40])
    for options in [], ["--step"]:
        print(assert_agree(silt.logits(folder, TOKENS[:40], device, *options), expected, device))


@pytest.mark.parametrize(
    "settings",
    [
        VARIANTS["qwen2-yarn"],
        VARIANTS["qwen35-yarn"],
        EXPERTS | {"num_experts_per_tok": 2, "norm_topk_prob": True},
    ],
    ids=["qwen2-yarn", "qwen35-yarn", "qwen3-moe"],
)
def test_variant_as_a_gguf(silt, tmp_path, settings):
    model = small_models.random_model(**settings)
    found = silt.logits(gguf_files.convert(model).write(tmp_path / "model.gguf"), TOKENS[:40], "reference")
    assert_agree(found, small_models.logits_of(model, TOKENS[:40]), "reference")


def test_experts_without_normalisation_beside_a_dense_layer(silt, tmp_path):
    model = small_models.random_model(**EXPERTS, num_experts_per_tok=2, norm_topk_prob=False, mlp_only_layers=[0])
    found = silt.logits(small_models.save(model, tmp_path), TOKENS[:40], "reference")
    assert_agree(found, small_models.logits_of(model, TOKENS[:40]), "reference")


def test_yarn_as_model_cards_add_it_stretches_the_context(silt, tmp_path):
    path = small_models.save(small_models.random_model("qwen2", **NARROW), tmp_path) / "config.json"
    yarn = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 4096}
    config = json.loads(path.read_text()) | {"rope_parameters": None, "rope_theta": 1e6, "rope_scaling": yarn}
    path.write_text(json.dumps(config))
    assert silt.json("info", tmp_path)["context"] == 16384


def test_prompt_of_several_batches(silt, stored, device):
    if device == "reference":
        tokens, name = TOKENS * 3, "llama"  # its time grows too fast for more
    else:
        tokens, name = TOKENS * 11, "qwen35-r2"
    expected = small_models.logits_of(model_and_logits(name)[0], tokens)
    print(assert_agree(silt.logits(stored(name, "gguf"), tokens, device), expected, device))


@pytest.mark.parametrize("tensor", ["blk.0.attn_qkv.weight", "blk.3.attn_v.weight"])
def test_bound_notices_heads_in_the_wrong_order(silt, tmp_path, tensor):
    model, expected = model_and_logits("qwen35-r2")
    file = gguf_files.convert(model)
    values = file.tensors[tensor] = file.tensors[tensor].copy()
    values[-512:] = gguf_files.swap_groups(values[-512:], 1, 2, 2)
    found = silt.logits(file.write(tmp_path / "wrong.gguf"), TOKENS[:40], "reference")
    assert cosines(found, expected[:40]).min() < LEAST_COSINE


@pytest.fixture(scope="module", params=[*SCALE_OFFSETS, None], ids=lambda kind: kind.name if kind else "mixed")
def packed_model(request, tmp_path_factory):
    """A file of random blocks, and what transformers makes of them as the gguf package decodes them."""
    if request.param:
        model = small_models.random_model("qwen3", head_dim=64, num_hidden_layers=1, tie_word_embeddings=True)
    else:
        model = small_models.random_model(linear_num_value_heads=2)
    packed = gguf_files.pack_randomly(model, itertools.cycle([request.param] if request.param else SCALE_OFFSETS))
    path = gguf_files.convert(model, packed).write(tmp_path_factory.mktemp("packed") / "model.gguf")
    return path, small_models.logits_of(model, TOKENS[:70])


@pytest.mark.on_mlx(options=[])
@feeding
def test_block_format(silt, packed_model, options, device):
    path, expected = packed_model
    print(assert_agree(silt.logits(path, TOKENS[:70], device, *options), expected, device))


@pytest.mark.on_mlx()
def test_nvfp4_takes_its_second_scale(silt, tmp_path, device):
    model = small_models.random_model("qwen3", head_dim=64, num_hidden_layers=1)
    rng = np.random.default_rng(0)
    packed, scales = {}, {}
    for name, tensor in model.named_parameters():
        if tensor.ndim == 2:
            packed[name] = gguf_files.random_blocks(Type.NVFP4, tensor.shape, 300, rng)  # as large as real ones
            scale = scales[packed[name].data.tobytes()] = np.float32([float(tensor.std()) / rng.uniform(200, 400)])
            tensor.numpy()[:] = packed[name].values() * scale
    file = gguf_files.convert(model, packed)
    for name, tensor in list(file.tensors.items()):
        if isinstance(tensor, gguf_files.Packed):
            file.tensors[name.replace(".weight", ".scale")] = scales[tensor.data.tobytes()]
    found = silt.logits(file.write(tmp_path / "model.gguf"), TOKENS[:20], device)
    assert_agree(found, small_models.logits_of(model, TOKENS[:20]), device)
