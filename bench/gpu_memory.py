#!/usr/bin/env python3
"""Runs models under --gpu-memory on an NVIDIA GPU, beside the driver's count, for the table of docs/memory.md.

The models that FOLDER lacks are written there first: about 40 GB.
"""

import argparse
import json
import random
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu_table import Model
from served import Served

SPEEDS = {"27B-23GB": ("27B", "23GB"), "27B-11GB": ("27B", "11GB"), "27B": ("27B", "")}
SPEEDS |= {"35B-11GB": ("35B-A3B", "11GB"), "35B-7GB": ("35B-A3B", "7GB")}
CROWDS = [(8, 16000), (32, 4000)]  # clients, and tokens in each prompt
REPLY_TOKENS = 64


class DriverCount:
    """The most GPU memory that each process holds while the `with` block runs, as nvidia-smi samples it."""

    def __enter__(self) -> "DriverCount":
        query = ["--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits", "--loop-ms=50"]
        self.process = subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True)
        self.mebibytes: dict[int, int] = {}
        self.reader = threading.Thread(target=self.read)
        self.reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.reader.join()
        self.process.wait()

    def read(self) -> None:
        for line in self.process.stdout or ():
            if found := re.fullmatch(r"(\d+), (\d+)\n", line):
                pid, used = map(int, found.groups())
                self.mebibytes[pid] = max(used, self.mebibytes.get(pid, 0))

    def of(self, pid: int) -> str:
        return f"{self.mebibytes[pid] * 2**20 / 1e9:.2f} GB" if pid in self.mebibytes else "not reported"


def print_speeds(silt: Path, path: Path, name: str, cap: str, repeats: int) -> None:
    command = [silt, "bench", path, "--device", "cuda", "-p", 4096, "-n", 32, "-r", repeats, "--json"]
    command += ["--gpu-memory", cap] if cap else []
    with DriverCount() as count, subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE) as bench:
        result = json.loads(bench.communicate()[0])
    hits = "" if result["expert_hit_rate"] is None else f"{result['expert_hit_rate']:.0%}"
    rates = f"{result['decode_tok_s']:.1f} | {result['prefill_tok_s']:,.0f}"
    print(f"| {name} | {cap or 'none'} | {count.of(bench.pid)} | {rates} | {hits} |", flush=True)


def print_crowds(silt: Path, path: Path, cap: str) -> None:
    with DriverCount() as count, Served(silt, path, "--device", "cuda", "--gpu-memory", cap) as server:

        def ask(seed: int, length: int) -> bool:
            prompt = random.Random(seed + length).choices(range(1000, 200_000), k=length)
            body = {"prompt": prompt, "max_tokens": REPLY_TOKENS, "ignore_eos": True}
            response, reply = server.attempt("/v1/completions", body)
            return response.status == 200 and reply["usage"]["completion_tokens"] == REPLY_TOKENS

        print(server.log[0], end="", flush=True)
        for clients, length in CROWDS:
            start = time.monotonic()
            with ThreadPoolExecutor(clients) as pool:
                answered = sum(pool.map(ask, range(clients), [length] * clients))
            print(
                f"{answered} of {clients} clients with {length:,} tokens answered in {time.monotonic() - start:.1f} s;",
                f"{server.metric('preemptions_total'):.0f} preemptions and at most {count.of(server.process.pid)}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--silt", type=Path, default=Path("build/silt"))
    parser.add_argument("--parts", nargs="+", choices=[*SPEEDS, "crowds"], default=[*SPEEDS, "crowds"])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print(
        "| Model | Cap | The driver's count | Decode | Prefill 4,096 | Experts' hit rate |\n|---|--:|--:|--:|--:|--:|"
    )
    for part in options.parts:
        shape, cap = SPEEDS.get(part, ("27B", "23GB"))
        Model(shape).provide(options.folder)
        path = Model(shape).path(options.folder)
        if part == "crowds":
            print_crowds(options.silt.absolute(), path, cap)
        else:
            print_speeds(options.silt.absolute(), path, shape, cap, options.repeats)


if __name__ == "__main__":
    main()
