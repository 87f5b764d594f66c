"""Measures what idle connections and prompts of one huge word cost `silt serve`. It reads /proc, so it needs Linux."""

import argparse
import contextlib
import json
import os
import resource
import socket
import time
from pathlib import Path

from served import Served

WORD_BYTES = 30_000_000


def processor_seconds(server: Served) -> float:
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(server: Served, name: str) -> float:
    lines = Path(f"/proc/{server.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(name)) * 1024 / 1e6


def idle(server: Served, connections: int) -> None:
    seconds = 5  # they are closed after 10
    memory = megabytes(server, "VmRSS")
    with contextlib.ExitStack() as stack:
        for _ in range(connections):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        server.call("/health")  # is accepted after them
        before = processor_seconds(server)
        time.sleep(seconds)
        share = (processor_seconds(server) - before) / seconds
        print(f"{connections} idle connections: {share:.1%} of a core, {megabytes(server, 'VmRSS') - memory:.0f} MB")


def huge_word(server: Served, letter: str) -> None:
    body = json.dumps({"prompt": letter * (WORD_BYTES // len(letter.encode()))}, ensure_ascii=False).encode()
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # resets the peak
    memory, before = megabytes(server, "VmRSS"), processor_seconds(server)
    response, content = server.attempt("/v1/completions", body)
    print(
        f"30 MB of {letter!r}: {processor_seconds(server) - before:.2f} s of a core, "
        f"{megabytes(server, 'VmHWM') - memory:.0f} MB; {response.status} {content['error']['message']}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--silt", type=Path, default=Path(__file__).parent.parent / "build/silt")
    options = parser.parse_args()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with Served(options.silt, options.model) as server:
        for connections in 0, 1000:
            idle(server, connections)
        for letter in "a", " ", "字":
            huge_word(server, letter)


if __name__ == "__main__":
    main()
