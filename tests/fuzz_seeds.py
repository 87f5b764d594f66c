"""fuzz_seeds.py NAME FOLDER: writes valid inputs for scripts/fuzz to start from."""

import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import gguf_files
import vocabularies
from random_weights import SCALE_OFFSETS


def write_gguf(folder):
    settings = {"a": 1, "b": 2.5, "c": "text", "d": True, "e": [1, 2], "f": ["x", "y"], "g": [0.5]}
    rng = np.random.default_rng(0)
    for kind in SCALE_OFFSETS:
        tensors = {"packed": gguf_files.random_blocks(kind, (1, 256), 1, rng), "plain": np.ones((2, 4), np.float32)}
        gguf_files.Gguf("llama", settings | {"general.alignment": 32}, tensors).write(folder / kind.name)


def write_safetensors(folder):
    tensors = {"a": np.ones((2, 3), np.float32), "b": np.ones(4, np.float16), "c": np.ones((), np.int64)}
    save_file(tensors, folder / "three", {"format": "pt"})
    save_file({"empty": np.ones((0, 2), np.float32)}, folder / "empty")


def write_jinja(folder):
    for path in vocabularies.package_file("trl", "chat_templates").glob("*.jinja"):
        if "training" not in path.name and path.stat().st_size < 8000:
            (folder / path.name).write_bytes(path.read_bytes())


if __name__ == "__main__":
    {"gguf": write_gguf, "safetensors": write_safetensors, "jinja": write_jinja}[sys.argv[1]](Path(sys.argv[2]))
