#!/usr/bin/env python3
"""Times a reply's first token after an image, from the program's start, and beside llama.cpp if that is given.

The engines take turns, so that both meet the same load.
"""

import argparse
import statistics
import subprocess
import time
from pathlib import Path

QUESTION = "What does this show?"


def seconds_of(command: list[object]) -> float:
    start = time.perf_counter()
    subprocess.run([str(word) for word in command], stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options, such as --device, go to silt.")
    parser.add_argument("model", type=Path, help="a GGUF")
    parser.add_argument("mmproj", type=Path)
    parser.add_argument("image", type=Path)
    parser.add_argument("--silt", type=Path, default=Path(__file__).resolve().parent.parent / "build/silt")
    parser.add_argument("--llama-mtmd-cli", type=Path, help="from a build for this processor")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--rounds", type=int, default=3, help="to take the median of")
    options, others = parser.parse_known_args()

    shared = ["--mmproj", options.mmproj, "--image", options.image, "--threads", options.threads, "-n", 1]
    commands = {"silt": [options.silt, "run", options.model, QUESTION, *shared, *others]}
    if options.llama_mtmd_cli:
        commands["llama.cpp"] = [options.llama_mtmd_cli, "-m", options.model, "-p", QUESTION, "--no-warmup", *shared]
    rounds = [[seconds_of(command) for command in commands.values()] for _ in range(options.rounds)]
    for name, times in zip(commands, zip(*rounds, strict=True), strict=True):
        print(f"{name}: {statistics.median(times):.2f} s, from {min(times):.2f} to {max(times):.2f}")


if __name__ == "__main__":
    main()
