"""Writes models as GGUF with the gguf package, in the layout of llama.cpp's converter or of Ollama's."""

import json
from dataclasses import dataclass, field

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from random_weights import random_bytes

ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "smollm3": gguf.MODEL_ARCH.SMOLLM3,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "qwen3_moe": gguf.MODEL_ARCH.QWEN3MOE,
    "qwen3_5_text": gguf.MODEL_ARCH.QWEN35,
}


@dataclass
class Packed:
    type: Type
    data: np.ndarray  # bytes, a row of them for each row of the matrix

    def values(self):
        return gguf.dequantize(self.data, self.type)


@dataclass
class Gguf:
    architecture: str
    settings: dict = field(default_factory=dict)  # "{arch}" in a key stands for the architecture
    tensors: dict = field(default_factory=dict)  # arrays, or Packed

    def write(self, path, matrix_type=Type.BF16, **options):
        """Returns the first of the files. Matrices that are not Packed yet are stored as `matrix_type`."""
        writer = gguf.GGUFWriter(path, self.architecture, **options)
        for key, value in self.settings.items():
            if isinstance(value, np.ndarray):  # of 64-bit integers
                kinds = gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT64
                writer.add_key_value(key.format(arch=self.architecture), value.tolist(), *kinds)
                continue
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key.format(arch=self.architecture), value, kind)
        for name, tensor in self.tensors.items():
            if isinstance(tensor, np.ndarray) and tensor.ndim == 2 and "conv" not in name:
                tensor = Packed(matrix_type, gguf.quantize(tensor, matrix_type))
            if isinstance(tensor, Packed):
                writer.add_tensor(name, tensor.data, raw_dtype=tensor.type)
            else:
                writer.add_tensor(name, tensor)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return writer.format_shard_names(path)[0]


def random_blocks(kind, shape, deviation, rng):
    blocks = random_bytes(kind, shape[0] * shape[1] // gguf.GGML_QUANT_SIZES[kind][0], deviation, rng)
    return Packed(kind, blocks.reshape(shape[0], -1))


def pack_randomly(model, kinds, seed=0):
    """Fills the model's matrices with random blocks of the types that `kinds` yields, and returns those by name."""
    rng = np.random.default_rng(seed)
    packed = {}
    for name, tensor in model.named_parameters():
        if tensor.ndim == 2:
            packed[name] = random_blocks(next(kinds), tensor.shape, float(tensor.std()), rng)
            tensor.numpy()[:] = packed[name].values()
    return packed


def settings_of(config):
    head_size = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    settings = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.freq_base": float(config.rope_parameters["rope_theta"]),
    }
    if config.model_type != "qwen2":
        settings |= {"attention.key_length": head_size, "attention.value_length": head_size}
    if config.rope_parameters["rope_type"] == "yarn":
        settings |= {
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": config.rope_parameters["factor"],
            "rope.scaling.original_context_length": config.rope_parameters["original_max_position_embeddings"],
        }
    if config.model_type == "qwen3_moe":
        settings |= {"expert_count": config.num_experts, "expert_used_count": config.num_experts_per_tok}
    if hasattr(config, "linear_num_key_heads"):
        settings |= {
            "rope.dimension_count": int(head_size * config.rope_parameters["partial_rotary_factor"]),
            "rope.dimension_sections": [11, 11, 10, 0],
            "full_attention_interval": 4,
            "ssm.conv_kernel": config.linear_conv_kernel_dim,
            "ssm.state_size": config.linear_key_head_dim,
            "ssm.group_count": config.linear_num_key_heads,
            "ssm.time_step_rank": config.linear_num_value_heads,
            "ssm.inner_size": config.linear_num_value_heads * config.linear_value_head_dim,
        }
    return {"{arch}." + key: value for key, value in settings.items()}


def swap_groups(rows, outer, middle, inner):
    """Rows in the order [outer, middle, inner, the rest] come to be in the order [outer, inner, middle, the rest]."""
    return rows.reshape(outer, middle, inner, -1).swapaxes(1, 2).reshape(rows.shape)


def as_llama(name, values, config):
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}.get(name.split(".")[-2])
    return swap_groups(values, heads, 2, len(values) // heads // 2) if heads else values


def as_qwen35(name, values, config):
    if "linear_attn" not in name:
        return values + 1 if name.endswith("norm.weight") else values

    def tile(rows):
        keys = config.linear_num_key_heads
        return swap_groups(rows, 1, keys, config.linear_num_value_heads // keys)

    first_value = 2 * config.linear_num_key_heads * config.linear_key_head_dim
    match name.split("linear_attn.")[1].removesuffix(".weight"):
        case "norm":
            return values
        case "A_log":
            return tile(-np.exp(values))
        case "out_proj":
            return tile(values.T).T.copy()
        case "in_proj_qkv" | "conv1d":
            return np.concatenate([values[:first_value], tile(values[first_value:])]).reshape(len(values), -1)
    return tile(values)


def convert(model, packed=None):
    """`packed` holds matrices to take as they are, which the converter must have no reason to reorder."""
    config = model.config
    architecture = ARCHITECTURES[config.model_type]
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    file = Gguf(gguf.MODEL_ARCH_NAMES[architecture], settings_of(config))
    changes = {"llama": as_llama, "smollm3": as_llama, "qwen3_5_text": as_qwen35}
    change = changes.get(config.model_type, lambda name, values, config: values)
    for name, tensor in model.named_parameters():
        if name.endswith("gate_up_proj"):
            halves = zip(("gate", "up"), tensor.chunk(2, 1), strict=True)
            file.tensors |= {
                f"blk.{name.split('.')[2]}.ffn_{part}_exps.weight": it.numpy().copy() for part, it in halves
            }
            continue
        name += ".weight" * name.endswith("_proj")  # stacked experts
        new_name = names.get_name(name.replace("dt_bias", "dt_proj.bias"), (".weight", ".bias"))
        file.tensors[new_name] = (packed or {}).get(name) or change(name, tensor.detach().numpy(), config)
    if config.rope_parameters["rope_type"] == "llama3":
        plain = config.rope_parameters["rope_theta"] ** -(np.arange(0, config.head_dim, 2) / config.head_dim)
        file.tensors["rope_freqs.weight"] = (plain / model.model.rotary_emb.inv_freq.numpy()).astype(np.float32)
    return file


def add_mtp(file):
    """As one more block, after a Qwen3.5 whose fourth is an attention block."""
    last, width = file.settings["{arch}.block_count"], file.settings["{arch}.embedding_length"]
    file.settings |= {"{arch}.block_count": last + 1, "{arch}.nextn_predict_layers": 1}
    block = {name.removeprefix("blk.3."): value for name, value in file.tensors.items() if name.startswith("blk.3.")}
    block["nextn.eh_proj.weight"] = np.eye(width, 2 * width, dtype=np.float32)
    block |= {f"nextn.{name}.weight": np.ones(width, np.float32) for name in ("enorm", "hnorm", "shared_head_norm")}
    file.tensors |= {f"blk.{last}.{name}": value for name, value in block.items()}
    return file


def as_ollama(file, mtp_tensors):
    """Ollama's older Qwen3.5 files have other names and lists, the vision tower and Hugging Face's MTP head."""
    heads, layers = file.settings["{arch}.attention.head_count_kv"], file.settings["{arch}.block_count"]
    file.settings |= {
        "{arch}.attention.head_count_kv": [heads if layer % 4 == 3 else 0 for layer in range(layers)],
        "{arch}.rope.dimension_sections": [11, 11, 10],
        "{arch}.rope.mrope_interleaved": True,
        "{arch}.ssm.v_head_reordered": True,
        "{arch}.vision.block_count": 1,
    }
    file.tensors = {name.replace("ssm_dt.bias", "ssm_dt"): value for name, value in file.tensors.items()}
    file.tensors |= {name: value.numpy() for name, value in mtp_tensors.items()}
    file.tensors["v.patch_embed.weight"] = np.ones((8, 2, 16, 16), np.float16)
    file.tensors["mm.0.weight"] = Packed(Type.TQ2_0, np.zeros((4, 66), np.uint8))  # a type that silt cannot read
    return file


def add_tokenizer(file, folder, pre_tokenizer="qwen35"):
    """The folder's tokenizer and chat template, with unused tokens up to the embedding's size."""
    document = json.loads((folder / "tokenizer.json").read_text())
    config = json.loads((folder / "tokenizer_config.json").read_text())
    tokens = {number: (text, gguf.TokenType.NORMAL) for text, number in document["model"]["vocab"].items()}
    for added in document["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    embedding = file.tensors.get("token_embd.weight", tokens)
    size = len(embedding.data if isinstance(embedding, Packed) else embedding)
    texts, kinds = zip(*(tokens.get(at, (f"[PAD{at}]", gguf.TokenType.UNUSED)) for at in range(size)), strict=True)
    template = folder / "chat_template.jinja"
    file.settings |= {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": pre_tokenizer,
        "tokenizer.ggml.tokens": list(texts),
        "tokenizer.ggml.token_type": [int(kind) for kind in kinds],
        "tokenizer.ggml.merges": [m if isinstance(m, str) else " ".join(m) for m in document["model"]["merges"]],
        "tokenizer.ggml.eos_token_id": texts.index(config["eos_token"]),
        "tokenizer.chat_template": template.read_text() if template.exists() else config["chat_template"],
    }
    return file
