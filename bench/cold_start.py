"""Times `silt run` from its start to the first byte of its reply, for a model that is already downloaded.

The files are in the page cache, since a first run is not counted. The CPU time is that of the whole process, which
makes one token and ends.
"""

import argparse
import os
import statistics
import subprocess
import time
from pathlib import Path


def time_one(command: list[str]) -> tuple[float, float]:
    """Seconds to the first byte, and of CPU."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        assert run.stdout and run.stderr
        run.stdout.read(1)
        first = time.perf_counter() - start
        _, status, usage = os.wait4(run.pid, 0)
        if status != 0:
            raise SystemExit(run.stderr.read().decode())
    return first, usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--silt", type=Path, default=Path(__file__).resolve().parent.parent / "build/silt")
    options, more = parser.parse_known_args()
    command = [str(options.silt), "run", options.model, "What is the capital of France?", "-n", "1", *more]
    firsts, cpu = zip(*[time_one(command) for _ in range(1 + options.repeats)][1:], strict=True)
    print(f"first token: median {statistics.median(firsts):.2f} s, from {min(firsts):.2f} to {max(firsts):.2f}")
    print(f"CPU time: median {statistics.median(cpu):.2f} s")


if __name__ == "__main__":
    main()
