#!/usr/bin/env python3
"""Counts the MLX ops and evaluations that silt and mlx-lm spend on a decoded token of one small random Qwen3.5.

It runs on MLX's CPU build, which spells out the ops that Metal has fused kernels for. Here each of those counts as one.
The exit status is 1 if any of silt's counts is the higher.
"""

import argparse
import contextlib
import io
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch  # noqa: F401  # before MLX, which would load an older C++ library than PyTorch needs

# isort: split
import mlx.core as mx
from mlx_lm import utils
from mlx_lm.generate import generate_step
from mlx_lm.models import gated_delta, qwen3_5

EVALUATION = "evaluation"  # is counted among the ops' names
FUSED = "Depends"  # stands for any fused op
VIEWS = {"Broadcast", "ExpandDims", "Flatten", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unflatten"}
WARM_TOKENS = 8  # from here on, `silt bench` warms up with the same number
COUNTED_TOKENS = 4
HEADS, KEY_HEADS, SIZE = 4, 2, 32


def write_model(folder: Path, layers: int) -> None:
    settings = {
        "model_type": "qwen3_5_text",
        "vocab_size": 512,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_hidden_layers": layers,
        "full_attention_interval": 4,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-6,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KEY_HEADS,
        "head_dim": SIZE,
        "linear_num_value_heads": HEADS,
        "linear_num_key_heads": KEY_HEADS,
        "linear_key_head_dim": SIZE,
        "linear_value_head_dim": SIZE,
        "linear_conv_kernel_dim": 4,
        "rope_parameters": {"type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25},
    }
    config = {"model_type": "qwen3_5", "text_config": settings}
    model = qwen3_5.Model(qwen3_5.ModelArgs("qwen3_5", settings))
    model.set_dtype(mx.bfloat16)
    with contextlib.redirect_stdout(None):
        model, config = utils.quantize_model(model, config, 64, 4)
    utils.save_model(folder, model)
    utils.save_config(config, folder / "config.json")


def ops_in(graphs: str) -> Counter[str]:
    return Counter(re.findall(r'label ="(\w+)"', graphs))


def ops_behind(*arrays: Any) -> Counter[str]:
    graph = io.StringIO()
    mx.export_to_dot(graph, *arrays)
    return ops_in(graph.getvalue())


def filled(*shape: int, dtype: Any = mx.float32) -> Any:
    """An array that takes no op to make."""
    zeros = mx.zeros(shape, dtype)
    mx.eval(zeros)
    return zeros


def as_one_op(function: Callable[..., Any]) -> Callable[..., Any]:
    """The stand-in keeps the inputs and the results' shapes, but not their values."""

    def stand_in(*arguments: Any, **options: Any) -> Any:
        results = function(*arguments, **options)
        inputs = [each for each in (*arguments, *options.values()) if isinstance(each, mx.array)]
        several = not isinstance(results, mx.array)
        blanks = [filled(*each.shape, dtype=each.dtype) for each in (results if several else [results])]
        return mx.depends(blanks if several else blanks[0], inputs)

    return stand_in


def run_mlx_lm(folder: Path, tokens: int) -> Counter[str]:
    found: Counter[str] = Counter()

    def evaluate(*arrays: Any) -> None:
        found.update(ops_behind(*arrays) + Counter([EVALUATION]))
        mx.eval(*arrays)

    model = utils.load_model(folder)[0]
    fused = [(mx.fast, name) for name in ("rms_norm", "rope", "scaled_dot_product_attention")]
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(mx, "async_eval", evaluate))
        for module, name in [*fused, (mx, "dequantize"), (gated_delta, "gated_delta_ops")]:
            patches.enter_context(mock.patch.object(module, name, as_one_op(getattr(module, name))))
        list(generate_step(mx.array([1]), model, max_tokens=tokens))
    return found


def run_silt(binary: Path, folder: Path, tokens: int) -> Counter[str]:
    """With the operands of 16 bits that Metal gets."""
    file = folder / f"{tokens}.dot"
    options = ["--device", "mlx", "--no-pocket", "-p", "0", "-n", str(tokens), "-r", "1"]
    variables = {**os.environ, "SILT_MLX_BITS": "16", "SILT_MLX_GRAPHS": str(file)}
    subprocess.run([binary, "bench", folder, *options], env=variables, stdout=subprocess.DEVNULL, check=True)
    graphs = file.read_text()
    return ops_in(graphs) + Counter({EVALUATION: graphs.count("digraph")})


def fold_fused_ops(ops: Counter[str]) -> Counter[str]:
    """Replaces the spelling of each fused op that silt calls, which is known by an op that occurs in nothing else."""
    keys, values, gates = filled(1, 1, KEY_HEADS, SIZE), filled(1, 1, HEADS, SIZE), filled(1, 1, HEADS)
    state, queries, cache = filled(1, HEADS, SIZE, SIZE), filled(1, HEADS, 1, SIZE), filled(1, KEY_HEADS, 9, SIZE)
    spellings = {
        "Rsqrt": ops_behind(mx.fast.rms_norm(keys, filled(SIZE), 1e-6)),
        "Softmax": ops_behind(mx.fast.scaled_dot_product_attention(queries, cache, cache, scale=0.5)),
        "Subtract": ops_behind(*mx.fast.gated_delta_update(keys, keys, values, gates, gates, state)),
    }
    for mark, spelling in spellings.items():
        for _ in range(ops[mark]):
            if not spelling <= ops:
                raise RuntimeError(f"silt's graph lacks {spelling - ops}: MLX spells an op in another way")
            ops = ops - spelling + Counter([FUSED])
    return ops


def added_by_tokens(run: Callable[[int], Counter[str]]) -> Counter[str]:
    return run(WARM_TOKENS + COUNTED_TOKENS) - run(WARM_TOKENS)


def figures(ops: Counter[str]) -> dict[str, float]:
    everything = ops.total() - ops[EVALUATION]
    totals = {
        "Ops": everything,
        "Ops other than views": everything - sum(ops[name] for name in VIEWS),
        "Evaluations": ops[EVALUATION],
    }
    return {name: total / COUNTED_TOKENS for name, total in totals.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path(__file__).resolve().parent.parent / "build/silt")
    parser.add_argument("--layers", type=int, default=64, help="as in the 27B")
    options = parser.parse_args()
    if mx.metal.is_available():
        parser.error("this count is made on MLX's CPU build")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_model(folder, options.layers)
        ours = figures(fold_fused_ops(added_by_tokens(lambda tokens: run_silt(options.binary, folder, tokens))))
        theirs = figures(added_by_tokens(lambda tokens: run_mlx_lm(folder, tokens)))
    print("| For a decoded token | silt | mlx-lm |\n|---|--:|--:|")
    for name in ours:
        print(f"| {name} | {ours[name]:,g} | {theirs[name]:,g} |")
    sys.exit(any(ours[name] > theirs[name] for name in ours))


if __name__ == "__main__":
    main()
