#!/usr/bin/env python3
"""Computes the memory that a model's weights in Q4_K_M take on Metal, without loading the model.

It measures what MLX holds for a matrix element of each type on two small models, and sums over the real tensors.
"""

import argparse
import functools
import json
import math
import os
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import gguf
from gguf import GGMLQuantizationType as Type

from shape_model import MIX, SHAPES, Shape, model_tensors, stored_type, write_model


def load_small_model(binary: Path, kind: Type, hidden: int) -> tuple[int, int]:
    """Returns its elements, and the most bytes that MLX held."""
    shape = Shape(256, 1, hidden, 4, 4, head_size=64, vocabulary=512)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        write_model(path, shape, kind.name)
        options = ["--device", "mlx", "--no-pocket", "-p", "0", "-n", "0", "--json"]
        output = subprocess.check_output([binary, "bench", path, *options], env={**os.environ, "SILT_MLX_BITS": "16"})
    return sum(math.prod(tensor.shape) for tensor in model_tensors(shape).values()), json.loads(output)["peak_bytes"]


@functools.cache
def element_bytes(binary: Path, kind: Type) -> float:
    (few, less), (many, more) = (load_small_model(binary, kind, hidden) for hidden in (2048, 4096))
    return (more - less) / (many - few)


def held_bytes(binary: Path, shape: Shape) -> dict[str, float]:
    """By the kind of tensor."""
    held: Counter[str] = Counter()
    for name, tensor in model_tensors(shape).items():
        kind, elements = stored_type(tensor, MIX), math.prod(tensor.shape)
        if name == "token_embd.weight" and not shape.tied:
            block_elements, block_bytes = gguf.GGML_QUANT_SIZES[kind]
            held["embedding, which stays in the file"] += elements // block_elements * block_bytes
        elif kind == Type.F32:
            held["F32, in MLX and on the host"] += 2 * 4 * elements
        else:
            size = element_bytes(binary, kind)
            held[f"{kind.name} at {8 * size:.2f} bits"] += round(elements * size)
    return dict(held)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--binary", type=Path, default=Path(__file__).resolve().parent.parent / "build/silt")
    options = parser.parse_args()
    held = held_bytes(options.binary, SHAPES[options.shape])
    for part, size in (held | {"in all": sum(held.values())}).items():
        print(f"{size / 1e9:6.2f} GB  {part}")


if __name__ == "__main__":
    main()
