#!/usr/bin/env python3
"""Writes a GGUF in the shapes of a real model, with random weights and a chat template.

It costs an engine the same time as the real model, and its logits are finite. Its text is noise.
"""

import argparse
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from string import ascii_lowercase

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from random_weights import FLOAT_TYPES, SCALE_OFFSETS, random_bytes

MIX = "Q4_K_M"
DEVIATION = 0.02
POOL_BLOCKS = 65521  # matrices repeat this many blocks: a prime, so that their rows do not repeat with them
KEY_HEADS = 16
STATE_SIZE = 128
STREAMS = 4
INDEX_HEADS = 4
INDEX_SIZE = 128
NORM = (0.8, 1.2)
IMAGE_TOKEN = "<|image_pad|>"
CONTROL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHAT_TEMPLATE = r"""
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n<think>\n' }}
    {%- if not enable_thinking %}{{ '\n</think>\n\n' }}{% endif %}
{%- endif %}
""".strip()


@dataclass(frozen=True)
class Shape:
    width: int
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    value_heads: int = 0  # of Gated DeltaNet; a Llama has none
    tied: bool = True
    head_size: int = 256
    vocabulary: int = 248320
    context: int = 262144
    experts: int = 0  # of the width `hidden`, as is the shared one
    used_experts: int = 8
    low_rank: int = 0  # of the hyper-connections, which make it a Qwen4
    draft_head: bool = False

    @property
    def hybrid(self) -> bool:
        return self.value_heads > 0

    @property
    def architecture(self) -> str:
        return "qwen4exp" if self.low_rank else "qwen35moe" if self.experts else "qwen35" if self.hybrid else "llama"


SHAPES = {
    "0.8B": Shape(1024, 24, 3584, 8, 2, 16),
    "2B": Shape(2048, 24, 6144, 8, 2, 16),
    "4B": Shape(2560, 32, 9216, 16, 4, 32),
    "9B": Shape(4096, 32, 12288, 16, 4, 32, tied=False),
    "27B": Shape(5120, 64, 17408, 24, 4, 48, tied=False),
    "35B-A3B": Shape(2048, 40, 512, 16, 2, 32, tied=False, experts=256),
    "Qwen4-27B": Shape(5120, 64, 14336, 24, 4, 48, tied=False, low_rank=640),
    "SmolLM2-360M": Shape(960, 32, 2560, 15, 5, head_size=64, vocabulary=49152, context=8192),
}


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    uniform: tuple[float, float] | None = None  # the range of a small F32 tensor; matrices have none
    rich: bool = False  # the mix stores it as Q6_K
    router: bool = False  # always F32


def attention_tensors(shape: Shape, rich: bool) -> Iterator[Tensor]:
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    yield Tensor("attn_q.weight", (2 * queries if shape.hybrid else queries, shape.width))
    yield Tensor("attn_k.weight", (keys, shape.width))
    yield Tensor("attn_v.weight", (keys, shape.width), rich=rich)
    yield Tensor("attn_output.weight", (shape.width, queries))
    if shape.hybrid:
        yield from (Tensor(f"attn_{part}_norm.weight", (shape.head_size,), NORM) for part in "qk")
    if shape.low_rank:
        yield Tensor("indexer.q_proj.weight", (INDEX_HEADS * INDEX_SIZE, shape.width))
        yield Tensor("indexer.k_proj.weight", (INDEX_SIZE, shape.width))
        yield from (Tensor(f"indexer.{part}_norm.weight", (INDEX_SIZE,), NORM) for part in "qk")


def delta_net_tensors(shape: Shape, rich: bool) -> Iterator[Tensor]:
    values = shape.value_heads * STATE_SIZE
    channels = 2 * KEY_HEADS * STATE_SIZE + values
    yield Tensor("attn_qkv.weight", (channels, shape.width), rich=rich)
    yield Tensor("attn_gate.weight", (values, shape.width))
    yield from (Tensor(f"ssm_{gate}.weight", (shape.value_heads, shape.width)) for gate in ("alpha", "beta"))
    yield Tensor("ssm_conv1d.weight", (channels, 4), (-0.6, 0.6))
    yield Tensor("ssm_dt.bias", (shape.value_heads,), (-4, 0))
    yield Tensor("ssm_a", (shape.value_heads,), (-1, -0.02))
    yield Tensor("ssm_norm.weight", (STATE_SIZE,), NORM)
    yield Tensor("ssm_out.weight", (shape.width, values))


def connection_tensors(shape: Shape, norm: str, hyper: str) -> Iterator[Tensor]:
    if not shape.low_rank:
        yield Tensor(f"{norm}.weight", (shape.width,), NORM)
        return
    yield Tensor(f"{hyper}_norm.weight", (STREAMS * shape.width,), NORM)
    yield Tensor(f"{hyper}_down.weight", (shape.low_rank, STREAMS * shape.width))
    yield Tensor(f"{hyper}_up.weight", (STREAMS * shape.width, shape.low_rank))
    if hyper != "output_hc":
        yield Tensor(f"{hyper}_inject.weight", (STREAMS, STREAMS * shape.width))


def mlp_tensors(shape: Shape, rich: bool, suffix: str = "", stack: tuple[int, ...] = ()) -> Iterator[Tensor]:
    yield from (Tensor(f"ffn_{part}{suffix}.weight", (*stack, shape.hidden, shape.width)) for part in ("gate", "up"))
    yield Tensor(f"ffn_down{suffix}.weight", (*stack, shape.width, shape.hidden), rich=rich)


def layer_tensors(shape: Shape, layer: int) -> Iterator[Tensor]:
    eighth = shape.layers // 8
    rich = not eighth <= layer < 7 * shape.layers // 8 or (layer - eighth) % 3 == 2  # as llama.cpp quantises
    yield from connection_tensors(shape, "attn_norm", "hc_attn")
    yield from (delta_net_tensors if shape.hybrid and layer % 4 != 3 else attention_tensors)(shape, rich)
    yield from connection_tensors(shape, "post_attention_norm" if shape.hybrid else "ffn_norm", "hc_ffn")
    yield from mlp_tensors(shape, rich, "_shexp" if shape.experts else "")
    if shape.experts:
        yield from mlp_tensors(shape, rich, "_exps", (shape.experts,))
        yield Tensor("ffn_gate_inp.weight", (shape.experts, shape.width), router=True)
        yield Tensor("ffn_gate_inp_shexp.weight", (shape.width,), router=True)


def draft_head_tensors(shape: Shape) -> Iterator[Tensor]:
    yield from layer_tensors(shape, shape.layers - 1)
    yield Tensor("nextn.eh_proj.weight", (shape.width, 2 * shape.width))
    for part in "enorm", "hnorm", "shared_head_norm":
        yield Tensor(f"nextn.{part}.weight", (shape.width,), NORM)


def model_tensors(shape: Shape) -> dict[str, Tensor]:
    table = (shape.vocabulary, shape.width)
    ends = [Tensor("token_embd.weight", table, rich=shape.tied), *connection_tensors(shape, "output_norm", "output_hc")]
    if not shape.tied:
        ends.append(Tensor("output.weight", table, rich=True))
    blocks = [layer_tensors(shape, layer) for layer in range(shape.layers)]
    blocks += [draft_head_tensors(shape)] if shape.draft_head else []
    return {tensor.name: tensor for tensor in ends} | {
        f"blk.{index}.{tensor.name}": tensor for index, block in enumerate(blocks) for tensor in block
    }


def add_settings(writer: gguf.GGUFWriter, shape: Shape) -> None:
    writer.add_block_count(shape.layers + shape.draft_head)
    if shape.draft_head:
        writer.add_nextn_predict_layers(1)
    writer.add_context_length(shape.context)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_size)
    writer.add_value_length(shape.head_size)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e7)
    writer.add_rope_dimension_count(64)
    if shape.hybrid:
        writer.add_rope_dimension_sections([11, 11, 10, 0])
        writer.add_full_attention_interval(4)
        writer.add_ssm_conv_kernel(4)
        writer.add_ssm_state_size(STATE_SIZE)
        writer.add_ssm_group_count(KEY_HEADS)
        writer.add_ssm_time_step_rank(shape.value_heads)
        writer.add_ssm_inner_size(shape.value_heads * STATE_SIZE)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.used_experts)
        writer.add_expert_feed_forward_length(shape.hidden)
        writer.add_expert_shared_feed_forward_length(shape.hidden)
    if shape.low_rank:
        indexer = {"head_count": INDEX_HEADS, "key_length": INDEX_SIZE, "top_k": 2048}
        for key, value in indexer.items():
            writer.add_uint32(f"qwen4exp.attention.indexer.{key}", value)
        writer.add_array("qwen4exp.attention.compress_ratios", [4 * (layer % 4 == 3) for layer in range(shape.layers)])
        writer.add_uint32("qwen4exp.hyper_connection.count", STREAMS)
        writer.add_uint32("qwen4exp.hyper_connection.low_rank", shape.low_rank)


def add_tokenizer(writer: gguf.GGUFWriter, vocabulary: int) -> None:
    """Text is split into pieces of up to three letters, or bytes. The other tokens can only be generated."""
    printable = [code for code in range(33, 256) if not 127 <= code <= 160 and code != 173]
    words = [chr(code) for code in [*printable, *range(256, 512 - len(printable))]]
    pairs = [(first, second) for first in "\u0120" + ascii_lowercase for second in ascii_lowercase]
    merges = pairs + [(first + second, third) for first, second in pairs for third in ascii_lowercase]
    merges = merges[: (vocabulary - len(words)) // 2]
    words += [start + end for start, end in merges]
    marks = dict.fromkeys(["<think>", "</think>"], gguf.TokenType.USER_DEFINED)
    marks |= dict.fromkeys([IMAGE_TOKEN, *CONTROL_TOKENS], gguf.TokenType.CONTROL)
    words += [f"\u0120w{token}" for token in range(len(words), vocabulary - len(marks))]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen35")
    writer.add_token_list([*words, *marks])
    writer.add_token_types([int(kind) for kind in [gguf.TokenType.NORMAL] * len(words) + list(marks.values())])
    writer.add_token_merges([" ".join(merge) for merge in merges])
    writer.add_bos_token_id(vocabulary - len(CONTROL_TOKENS))
    writer.add_eos_token_id(vocabulary - 1)
    writer.add_chat_template(CHAT_TEMPLATE)


def stored_type(tensor: Tensor, types: str) -> Type:
    if tensor.uniform or tensor.router:
        return Type.F32
    if types == MIX and tensor.shape[-1] % 256:  # as llama.cpp falls back
        return Type.Q8_0 if tensor.rich else Type.Q5_0
    kind = Type[types] if types != MIX else Type.Q6_K if tensor.rich else Type.Q4_K
    if tensor.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0]:
        raise ValueError(f"rows of {tensor.shape[-1]} are not whole blocks of {kind.name}; choose another --type")
    return kind


def write_model(path: Path, shape: Shape, types: str = MIX) -> None:
    rng = np.random.default_rng(0)
    tensors = model_tensors(shape)
    kinds = {name: stored_type(tensor, types) for name, tensor in tensors.items()}

    @functools.cache
    def pool(kind: Type) -> NDArray[np.uint8]:
        return random_bytes(kind, POOL_BLOCKS, DEVIATION, rng)

    def blocks(name: str) -> int:
        return int(math.prod(tensors[name].shape) // gguf.GGML_QUANT_SIZES[kinds[name]][0])

    writer = gguf.GGUFWriter(path, shape.architecture)
    writer.add_name("random weights")
    add_settings(writer, shape)
    add_tokenizer(writer, shape.vocabulary)
    for name, tensor in tensors.items():
        size = blocks(name) * gguf.GGML_QUANT_SIZES[kinds[name]][1]
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, kinds[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, tensor in tensors.items():
        if tensor.uniform:
            writer.write_tensor_data(rng.uniform(*tensor.uniform, tensor.shape).astype(np.float32))
        else:
            rolled = np.roll(pool(kinds[name]), rng.integers(POOL_BLOCKS), axis=0)
            writer.write_tensor_data(np.resize(rolled, (blocks(name), rolled.shape[1])))
    writer.close()


def main() -> None:
    types = [MIX, *(kind.name for kind in [*FLOAT_TYPES, *SCALE_OFFSETS])]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES, help="a size of Qwen3.5, a dense Qwen4, or a Llama")
    parser.add_argument("output", type=Path)
    parser.add_argument("--type", choices=types, default=MIX, help=f"of the matrices; {MIX} mixes Q4_K and Q6_K")
    parser.add_argument("--draft-head", action="store_true", help="add Qwen3.5's MTP head")
    options = parser.parse_args()
    try:
        write_model(options.output, replace(SHAPES[options.shape], draft_head=options.draft_head), options.type)
    except (ValueError, OSError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
