#!/usr/bin/env python3
"""Times silt on the CPU beside llama.cpp, on the same files and threads, and prints a Markdown table.

The engines take turns, so that both meet the same load. SILT_CPU_TARGET chooses silt's instructions.
"""

import argparse
import json
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np


def read_bandwidth(threads: int) -> float:
    """In GB/s: the best of some passes over 2 GB, more than any cache."""
    parts = np.array_split(np.ones(1 << 28, np.uint64).view(np.uint8), threads)
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(8):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            seconds.append(time.perf_counter() - start)
    return sum(part.nbytes for part in parts) / min(seconds) / 1e9


def output_of(*command: object) -> bytes:
    done = subprocess.run([str(word) for word in command], capture_output=True)
    if done.returncode != 0:
        raise SystemExit(f"{command[0]} failed: {done.stderr.decode(errors='replace')}")
    return done.stdout


@dataclass
class Engines:
    silt_path: Path
    llama_bench: Path
    threads: int

    def run_silt(self, command: str, model: Path, *options: object) -> bytes:
        return output_of(self.silt_path, command, model, "--device", "cpu", "--threads", self.threads, *options)

    def silt(self, model: Path, prompt: int, new: int) -> Any:
        return json.loads(self.run_silt("bench", model, "-p", prompt, "-n", new, "-r", 1, "--json"))

    def llama(self, model: Path, prompt: int, new: int) -> dict[str, float]:
        options = ["-m", model, "-t", self.threads, "-p", prompt, "-n", new, "-r", 1, "-ngl", 0, "-o", "json"]
        tests = json.loads(output_of(self.llama_bench, *options))
        return {"prefill_tok_s" if test["n_prompt"] else "decode_tok_s": test["avg_ts"] for test in tests}

    def first_token_seconds(self, model: Path) -> float:
        start = time.perf_counter()
        self.run_silt("run", model, "--raw", "--max-tokens", 1, "The capital of France is")
        return time.perf_counter() - start


def print_rows(engines: Engines, model: Path, options: argparse.Namespace, bandwidth: float) -> None:
    def row(test: str, ours: str, theirs: str = "", ratio: str = "") -> None:
        print(f"| {model.stem} | {test} | {ours} | {theirs} | {ratio} |", flush=True)

    def compare(test: str, key: str, runs: list[tuple[Any, Any]]) -> None:
        ours, theirs = (median(run[side][key] for run in runs) for side in (0, 1))
        row(test, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}")

    def repeated(measure: Callable[[], Any]) -> list[Any]:
        return [measure() for _ in range(options.rounds)]

    def both(prompt: int, new: int) -> list[tuple[Any, Any]]:
        return repeated(lambda: (engines.silt(model, prompt, new), engines.llama(model, prompt, new)))

    *shorter, longest = sorted(options.prompts)
    for prompt in shorter:
        compare(f"prefill {prompt}", "prefill_tok_s", both(prompt, 0))
    runs = both(longest, options.new_tokens)
    compare(f"prefill {longest}", "prefill_tok_s", runs)
    compare(f"decode {options.new_tokens}", "decode_tok_s", runs)
    streamed = median(ours["decode_gb_s"] for ours, _ in runs)
    row("weights read in decode", f"{streamed:.1f} GB/s, {streamed / bandwidth:.0%}")
    beyond = max(ours["peak_bytes"] for ours, _ in runs) - model.stat().st_size
    row("peak memory less the file's size", f"{beyond / 1e6:.0f} MB")
    row("start to first token", f"{median(repeated(lambda: engines.first_token_seconds(model))):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="GGUF files, such as those of shape_model.py")
    parser.add_argument("--llama-bench", type=Path, required=True, help="from a build for this processor")
    parser.add_argument("--silt", type=Path, default=Path(__file__).resolve().parent.parent / "silt")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--prompts", type=int, nargs="+", default=[32, 128, 512], metavar="TOKENS")
    parser.add_argument("--new-tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3, help="to take the median of")
    options = parser.parse_args()

    engines = Engines(options.silt.absolute(), options.llama_bench, options.threads)
    bandwidth = read_bandwidth(options.threads)
    print(f"{engines.silt(options.models[0], 1, 0)['description']}; memory reads at {bandwidth:.1f} GB/s\n")
    print("| Model | Test (rates in tokens/s) | silt | llama.cpp | Ratio |\n|---|---|--:|--:|--:|")
    for model in options.models:
        print_rows(engines, model, options, bandwidth)


if __name__ == "__main__":
    main()
