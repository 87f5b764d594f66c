#!/usr/bin/env python3
"""Measures how far options such as --kv-cache q8_0 or --fp8-prefill move a trained model's predictions of a text."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options are the ones to measure.")
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--silt", type=Path, default=Path("build/silt"))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--tokens", type=int, default=2048)
    options, measured = parser.parse_known_args()
    silt = options.silt.absolute()
    listed = subprocess.check_output([silt, "tokenize", options.model, "--json"], input=options.text.read_bytes())
    tokens = json.loads(listed)["tokens"][: options.tokens]

    def log_probabilities(*more: str) -> NDArray[np.float32]:
        with tempfile.NamedTemporaryFile(suffix=".npy") as out:
            command = [silt, "logits", options.model, "--tokens", ",".join(map(str, tokens)), "--out", out.name]
            subprocess.run([*command, "--device", options.device, *more], check=True)
            logits: NDArray[np.float32] = np.load(out.name)
        logits -= logits.max(1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(1, keepdims=True))
        return logits

    wide, narrow = log_probabilities(), log_probabilities(*measured)
    divergence = (np.exp(wide) * (wide - narrow)).sum(1)
    same = np.mean(wide.argmax(1) == narrow.argmax(1))
    perplexities = [np.exp(-each[np.arange(len(tokens) - 1), tokens[1:]].mean()) for each in (wide, narrow)]
    print(f"{len(tokens)} tokens: mean KL {divergence.mean():.5f}, largest {divergence.max():.4f};", end=" ")
    print(f"same top token {same:.1%}; perplexity {perplexities[0]:.3f} without them and {perplexities[1]:.3f} with")


if __name__ == "__main__":
    main()
