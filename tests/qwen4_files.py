"""Writes Qwen4 and the mixtures of experts as GGUF, in the layout of llama.cpp's converter."""

import re

import gguf
import numpy as np

import gguf_files

SHARED_NAMES = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN35MOE, 8)
DENSE_NAMES = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN35, 8)
RENAMES = [
    ("hyper_connection_mixer.", "output_hc_"),
    ("attn_hyper_connection.", "hc_attn_"),
    ("mlp_hyper_connection.", "hc_ffn_"),
    ("_hc_norm.weight", "_norm.weight"),
    ("output_norm", "output_hc_norm"),
    ("input_mix_weight_", ""),
    ("block_inject_weight", "inject"),
    ("self_attn.indexer", "indexer"),
    ("layernorm", "norm"),
    ("ple.key_proj", "ple_key"),
    ("ple.value_proj", "ple_value"),
    ("ple.", "ple_"),
    ("model.layers.", "blk."),
    ("model.", ""),
]


def gguf_name(name):
    if "ngram_embedding" in name:
        return "per_layer_token_embd.weight"
    if not re.search(r"hyper_connection|indexer|\.ple\.", name):
        name = re.sub(r"(experts\.\w+_proj)$", r"\1.weight", name.replace("dt_bias", "dt_proj.bias"))
        return SHARED_NAMES.get_name(name, (".weight", ".bias")) or DENSE_NAMES.get_name(name, (".weight",))
    for old, new in RENAMES:
        name = name.replace(old, new)
    return name


def parts_of(name, values, config, fused):
    """The tensors that one of the model's becomes, under Hugging Face's names."""
    if name.endswith("gate_up_proj") and not fused:
        gate, up = np.split(values, 2, axis=1)
        return {name.replace("gate_up", "gate"): gate.copy(), name.replace("gate_up", "up"): up.copy()}
    if "index_qk_proj" in name:
        queries, key = np.split(values, [config.indexer_n_heads * config.indexer_head_dim])
        return {name.replace("index_qk", "q"): queries, name.replace("index_qk", "k"): key}
    if "shared_expert_gate" in name or "ple.conv1d" in name:
        return {name: values.squeeze()}
    return {name: values + 1 if ".norm_" in name else gguf_files.as_qwen35(name, values, config)}


def qwen4_settings(model):
    config = model.config
    settings = {
        "hyper_connection.count": config.hc_count,
        "hyper_connection.low_rank": config.hc_lowrank,
        "attention.indexer.head_count": config.indexer_n_heads,
        "attention.indexer.key_length": config.indexer_head_dim,
        "attention.indexer.top_k": config.indexer_budget,
        "attention.compress_ratios": [
            config.indexer_compress_ratio * (kind != "linear_attention") for kind in config.layer_types
        ],
    }
    for layer in config.ple_layer_ids:
        hashes = model.model.layers[layer - 1].ple.ple_embedding
        settings |= {
            "ple.layers": [layer - 1],
            "ple.eos_token_id": config.eos_token_id,
            "ple.layer_multipliers": hashes.layer_multipliers.numpy(),
            "ple.head_vocab_sizes": hashes.ngram_heads_vocab_sizes.numpy(),
            "ple.head_offsets": hashes.ngram_heads_offsets.numpy(),
        }
    return settings


def convert(model, fused=False):
    """`fused` keeps each expert's gate and up matrices in one tensor."""
    config = model.config
    is_qwen4 = hasattr(config, "hc_count")
    settings = {"expert_count": config.num_experts, "expert_used_count": config.num_experts_per_tok}
    settings |= qwen4_settings(model) if is_qwen4 else {}
    file = gguf_files.Gguf("qwen4exp" if is_qwen4 else "qwen35moe", gguf_files.settings_of(config))
    file.settings |= {"{arch}." + key: value for key, value in settings.items()}
    for name, tensor in model.named_parameters():
        parts = parts_of(name, tensor.numpy(), config, fused)
        file.tensors |= {gguf_name(part): values for part, values in parts.items()}
    return file
