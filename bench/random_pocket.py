"""Writes a pocket of random neurons, for tests and benchmarks that need facts but no lesson."""

import argparse
import json
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

DEPTH = 0.38  # where a lesson puts its values
PARTS = ("gate", "up", "down")


def named_pocket(home: Path, name: str, info: dict[str, Any]) -> Path:
    """The path of that pocket under this SILT_HOME. Its folder is made."""
    folder = home / "pockets/named" / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{info['fingerprint']}.safetensors"


def save_pocket(path: Path, info: dict[str, Any], layer: int, facts: list[Any], tensors: dict[str, Any]) -> None:
    """`info` is what `silt info --json` says of the model. Each fact is a frozen group with its share of the rows."""
    neurons = [len(tensors.get(f"gate.{slot}", ())) // len(facts) for slot in (0, 1)]
    groups = [{"facts": [fact], "neurons": neurons, "frozen": True, "rivals": []} for fact in facts]
    contents = json.dumps({"layers": [layer * 3 // 5, layer], "groups": groups})
    metadata = {"format": "silt-pocket", "version": "2", "fingerprint": info["fingerprint"], "contents": contents}
    safetensors.numpy.save_file(tensors, f"{path}.new", metadata)
    os.replace(f"{path}.new", path)


def write_pocket(
    path: Path, info: dict[str, Any], texts: list[str], seed: int = 0, layer: int = 1, shut: bool = False
) -> None:
    """The facts' ids are f0, f1 and so on. Each has four neurons, as a passage does."""
    facts = [
        {"id": f"f{number}", "text": text, "reply": "It is so.", "questions": [f"What is thing{number}?"]}
        for number, text in enumerate(texts)
    ]
    rng, tensors = np.random.default_rng(seed), {}
    for slot in (0, 1):
        for part in PARTS:
            size = 1e-15 if shut and part == "gate" else 0.1
            tensors[f"{part}.{slot}"] = rng.normal(0, size, (2 * len(texts), info["width"])).astype(np.float32)
    save_pocket(path, info, layer, facts, tensors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("pocket", type=Path)
    parser.add_argument("passages", type=int, help="each has four neurons")
    parser.add_argument("--shut", action="store_true", help="no neuron opens, as with a taught pocket on most tokens")
    parser.add_argument("--silt", type=Path, default=Path(__file__).resolve().parent.parent / "build/silt")
    options = parser.parse_args()
    info = json.loads(subprocess.check_output([options.silt, "info", options.model, "--json"]))
    texts = [f"Fact {number}." for number in range(options.passages)]
    write_pocket(options.pocket, info, texts, layer=round(DEPTH * info["layers"]), shut=options.shut)


if __name__ == "__main__":
    main()
