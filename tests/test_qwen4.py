"""Qwen4 and the mixtures of experts against transformers.

Rounding can settle a near-tie among experts or blocks either way, and exact ties are unspecified in PyTorch. So
transformers is made to take silt's choices, and each choice must be as good as its own within a margin.
"""

import functools
import json
import subprocess
import sys
from unittest import mock

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import qwen4_files
import small_models
from agreement import LEAST_COSINE, assert_agree, cosines
from conftest import BINARY
from gguf_files import Packed, Type

END = 17
TOKENS = np.random.default_rng(0).integers(0, small_models.COMMON["vocab_size"], 150).tolist()
TOKENS[0] = TOKENS[20] = TOKENS[21] = TOKENS[63] = TOKENS[65] = TOKENS[128] = END
NGRAMS = {"eos_token_id": END, "ngram_vocab_size_base": 200, "split_ngram_parts": 16, "ple_embed_dim": 128}
MODELS = {
    "qwen35-moe": {"kind": "qwen3_5_moe_text"},
    "qwen4": {"kind": "qwen4_text", "linear_num_value_heads": 6},
    "qwen4-exp": {"kind": "qwen4_exp_text", "output_gate_type": "sigmoid", "ple_layer_ids": [2], **NGRAMS},
    "qwen4-moe": {
        "kind": "qwen4_moe_text",
        "hc_count": 3,
        "norm_topk_prob": False,
        "indexer_compress_ratio": 8,
        "ple_layer_ids": [1, 3],
        "ngram_size": 5,
        "ple_conv_kernel_size": 3,
        **NGRAMS,
    },
}
LAYOUTS = {
    "safetensors": small_models.save,
    "fused-safetensors": lambda model, path: small_models.save(model, path, save_original_format=False),
    "gguf": lambda model, path: qwen4_files.convert(model).write(path),
    "fused-gguf": lambda model, path: qwen4_files.convert(model, fused=True).write(path),
}
# How much worse a choice may be than the last that transformers would take, in deviations of the scores.
MARGINS = {"reference": 1e-4, "cpu": 0.02, "cuda": 0.02, "mlx": 0.02, "metal": 0.02}


@functools.cache
def model_of(name):
    return small_models.random_model(**MODELS[name])


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return functools.cache(lambda name, layout: LAYOUTS[layout](model_of(name), tmp_path_factory.mktemp(name) / layout))


def choices_and_logits(path, tokens, device, role="prefill"):
    command = [BINARY.parent / "choices_driver", path, device, role, *map(str, tokens)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    *choices, logits = (np.array(line.split(), np.float32).reshape(len(tokens), -1) for line in lines)
    return [torch.tensor(chosen).long() for chosen in choices], logits


def forced_logits(model, tokens, choices):
    """Returns transformers' logits with these choices, and by how much the worst of them fell short."""
    left, shortfalls, topk = list(choices), [], torch.topk

    def follow(scores):
        chosen = left.pop(0)
        for row, taken in zip(scores.reshape(len(tokens), -1), chosen, strict=True):
            open_to_it, taken = row[row.isfinite()], taken[taken >= 0]
            assert len(set(taken.tolist())) == min(chosen.shape[1], len(open_to_it))
            if len(taken) < len(open_to_it):
                last = topk(open_to_it, len(taken)).values[-1]
                shortfalls.append(float((last - row[taken].min()) / open_to_it.std().clamp_min(1e-9)))
        return chosen

    def route(probabilities, count, dim):
        chosen = follow(probabilities.log())
        return probabilities.gather(dim, chosen), chosen

    module = sys.modules[type(model).__module__]
    select = mock.patch.object(module, "select_topk_indices", lambda scores, _: follow(scores)[None], create=True)
    with select, mock.patch("torch.topk", route):
        logits = small_models.logits_of(model, tokens)
    assert not left
    return logits, max(shortfalls)


def check(model, path, tokens, device, role="prefill", margin=None):
    choices, found = choices_and_logits(path, tokens, device, role)
    expected, shortfall = forced_logits(model, tokens, choices)
    print(assert_agree(found, expected, device), f"worst choice {shortfall:.1e}")
    assert shortfall <= (margin or MARGINS[device])
    return found


@pytest.mark.on_mlx(role="prefill")
@pytest.mark.on_mlx(name="qwen4-exp")
@pytest.mark.parametrize("role", ["prefill", "decode"])
@pytest.mark.parametrize("name", MODELS)
def test_architecture(stored, name, role, device):
    check(model_of(name), stored(name, "safetensors"), TOKENS, device, role)


@pytest.mark.parametrize("layout", list(LAYOUTS)[1:])
@pytest.mark.parametrize("name", ["qwen35-moe", "qwen4-exp"])
def test_layout(stored, name, layout):
    check(model_of(name), stored(name, layout), TOKENS[:50], "reference")


@pytest.mark.parametrize("name", ["qwen35-moe", "qwen4-exp"])
def test_the_engine_gives_the_logits_of_the_model(silt, stored, name, device):
    found = silt.logits(stored(name, "gguf"), TOKENS[:50], device, "--step")
    assert np.array_equal(found, choices_and_logits(stored(name, "gguf"), TOKENS[:50], device, "decode")[1])


def test_packed_experts(tmp_path, fast):
    model = small_models.random_model(**MODELS["qwen4-exp"] | {"ple_embed_dim": 512})
    for name, tensor in model.named_parameters():
        if ".experts." in name or "ngram_embedding" in name:
            tensor.numpy()[:] = gguf.dequantize(gguf.quantize(tensor.numpy(), Type.Q8_0), Type.Q8_0)
    file = qwen4_files.convert(model)
    for name, values in file.tensors.items():
        if "_exps" in name or "per_layer" in name:
            file.tensors[name] = Packed(Type.Q8_0, gguf.quantize(values, Type.Q8_0))
    check(model, file.write(tmp_path / "packed.gguf"), TOKENS, fast)


def test_the_real_budget(tmp_path, fast):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
    kinds = ["linear_attention", "indexed_attention"]
    model = small_models.random_model(
        "qwen4_text", indexer_budget=2048, num_hidden_layers=2, layer_types=kinds, **sizes
    )
    tokens = np.random.default_rng(1).integers(0, small_models.COMMON["vocab_size"], 3000).tolist()
    check(model, small_models.save(model, tmp_path), tokens, fast)


def test_the_bound_notices_dense_attention_in_place_of_sparse(silt, stored):
    dense = small_models.random_model(**MODELS["qwen4"], indexer_budget=256)
    found = silt.logits(stored("qwen4", "safetensors"), TOKENS, "cpu")
    agreement = cosines(found, small_models.logits_of(dense, TOKENS))
    assert agreement[:35].min() >= LEAST_COSINE > agreement.min()


def test_a_gguf_without_compress_ratios_is_refused(silt, tmp_path):
    file = qwen4_files.convert(model_of("qwen4-exp"))
    file.settings["{arch}.attention.compress_ratios"] = [0] * 4
    assert "compress_ratios are all 0" in silt.error("info", file.write(tmp_path / "model.gguf"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"num_experts_per_tok": 9}, "experts for a token is 9"),
        ({"hc_count": 2}, "has 4 rows for 2 streams"),
        ({"indexer_compress_ratio": 3}, "blocks of 3 tokens"),
        ({"indexer_n_heads": 5}, "index_qk_proj.weight has 640 rows"),
        ({"output_gate_type": "tanh"}, "output_gate_type 'tanh'"),
        ({"ple_layer_ids": [1, 2]}, "layers.0.ple"),
        ("shard_15", "the n-gram table has"),
        ("experts.7.up_proj", "experts.7.up_proj"),
    ],
)
def test_a_folder_that_contradicts_itself_is_refused(silt, stored, tmp_path, change, cause):
    source = stored("qwen4-exp", "safetensors")
    config = json.loads((source / "config.json").read_text())
    tensors = load_file(source / "model.safetensors")
    if isinstance(change, dict):
        config |= change
    else:
        tensors = {name: tensor for name, tensor in tensors.items() if change not in name}
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file(tensors, tmp_path / "model.safetensors")
    assert cause in silt.error("info", tmp_path)
