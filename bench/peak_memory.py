"""Runs a command on Linux, and prints the most memory that it held beyond the page cache."""

import argparse
import re
import subprocess
import sys
import time
from pathlib import Path


def held_bytes(process: int) -> int:
    status = Path(f"/proc/{process}/status").read_text()
    return 1024 * sum(map(int, re.findall(r"(?:RssAnon|RssShmem|VmSwap):\s+(\d+) kB", status)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    start, peak = time.monotonic(), 0
    with subprocess.Popen(parser.parse_args().command) as process:
        while process.poll() is None:
            peak = max(peak, held_bytes(process.pid))
            time.sleep(0.01)
    print(f"{peak / 1e6:.0f} MB at the peak, {time.monotonic() - start:.0f} s")
    sys.exit(process.returncode)


if __name__ == "__main__":
    main()
