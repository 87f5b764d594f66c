"""Writes a pocket of random neurons, for tests and benchmarks that need facts but no lesson."""

import argparse
import json
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

DEPTH = 0.38  # where a lesson puts its neurons


def save_pocket(
    path: Path, info: dict[str, Any], layer: int, subjects: dict[str, Any], tensors: dict[str, Any]
) -> None:
    """`info` is what `silt info --json` says of the model."""
    contents = json.dumps({"layer": layer, "subjects": subjects})
    metadata = {"format": "silt-pocket", "version": "1", "fingerprint": info["fingerprint"], "contents": contents}
    safetensors.numpy.save_file(tensors, f"{path}.new", metadata)
    os.replace(f"{path}.new", path)


def write_pocket(
    path: Path, info: dict[str, Any], texts: list[str], seed: int = 0, layer: int = 1, shut: bool = False
) -> None:
    """The facts' ids are f0, f1 and so on."""
    subjects = {}
    for number, text in enumerate(texts):
        name = f"thing{number}"
        fact = {"id": f"f{number}", "text": text, "subject": name, "answer": "so", "reply": "It is so."}
        subjects[name] = {"facts": [{**fact, "questions": [f"What is {name}?"], "pinned": False}], "rivals": []}
    rng = np.random.default_rng(seed)
    rows = {"key": len(texts)} | dict.fromkeys(["gate", "up", "down"], 2 * len(texts))
    tensors = {name: rng.normal(0, 0.1, (count, info["width"])).astype(np.float32) for name, count in rows.items()}
    if shut:
        tensors["gate"] *= 1e-14
    save_pocket(path, info, layer, subjects, tensors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("pocket", type=Path)
    parser.add_argument("subjects", type=int, help="each has two neurons")
    parser.add_argument("--shut", action="store_true", help="no neuron opens, as with a taught pocket on most tokens")
    parser.add_argument("--silt", type=Path, default=Path(__file__).resolve().parent.parent / "build/silt")
    options = parser.parse_args()
    info = json.loads(subprocess.check_output([options.silt, "info", options.model, "--json"]))
    texts = [f"Fact {number}." for number in range(options.subjects)]
    write_pocket(options.pocket, info, texts, layer=round(DEPTH * info["layers"]), shut=options.shut)


if __name__ == "__main__":
    main()
