"""Measures named pockets in one server: mixed against shared, the first token of one that is not loaded, and whether a
reply in a mixed batch equals the same reply made alone."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from random_pocket import DEPTH, named_pocket, write_pocket
from served import Served


def complete(server: Served, pocket: str, tokens: int, prompt: int = 100, **options: Any) -> Any:
    body = {"model": f"@{pocket}", "prompt": [prompt], "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    return server.call("/v1/completions", {**body, "cache_prompt": False, **options})["choices"][0]


def throughput(server: Served, pockets: list[str], tokens: int) -> float:
    with ThreadPoolExecutor(len(pockets)) as clients:
        start = time.perf_counter()
        list(clients.map(lambda at: complete(server, pockets[at], tokens, 100 + at), range(len(pockets))))
        return len(pockets) * tokens / (time.perf_counter() - start)


def compare_throughput(server: Served, kind: str, options: argparse.Namespace) -> None:
    mixed = [f"{kind}{number}" for number in range(options.clients)]
    throughput(server, mixed, 8)  # which loads them
    rounds = [
        [throughput(server, pockets, options.tokens) for pockets in (mixed[:1] * options.clients, mixed)]
        for _ in range(options.repeats)
    ]
    one, many = (statistics.median(rates) for rates in zip(*rounds, strict=True))
    print(f"{kind} neurons: {many:.0f} tokens/s with a pocket each, {many / one:.1%} of {one:.0f} with one", flush=True)


def first_token(server: Served, options: argparse.Namespace) -> None:
    def milliseconds(number: int) -> float:
        start = time.perf_counter()
        complete(server, f"shut{number}", 1)
        return 1000 * (time.perf_counter() - start)

    more = [milliseconds(number) - milliseconds(number) for number in range(options.on_disk - 20, options.on_disk)]
    print(f"not loaded: first token {statistics.median(more):.1f} ms later, at most {max(more):.1f}", flush=True)


def count_differences(server: Served, options: argparse.Namespace) -> int:
    def scores(number: int) -> tuple[float, ...]:
        return tuple(complete(server, f"own{number}", options.compared, logprobs=0)["logprobs"]["token_logprobs"])

    with ThreadPoolExecutor(options.clients) as clients:
        mixed = list(clients.map(scores, range(options.clients)))
    differing = sum(scores(number) != reply for number, reply in enumerate(mixed))
    print(
        f"{differing} of {len(mixed)} replies differ from those made alone; {len(set(mixed))} are distinct", flush=True
    )
    return differing


def write_pockets(home: Path, info: dict[str, Any], options: argparse.Namespace) -> None:
    """The large ones are hard links to one file. The server reads and loads each apart."""
    layer = max(1, round(DEPTH * info["layers"]))
    texts = [f"Fact {number}." for number in range(options.passages)]
    for kind, count in ("shut", options.on_disk), ("open", options.clients):
        write_pocket(home / kind, info, texts, layer=layer, shut=kind == "shut")
        for number in range(count):
            os.link(home / kind, named_pocket(home, f"{kind}{number}", info))
    for number in range(options.clients):
        write_pocket(named_pocket(home, f"own{number}", info), info, texts[:2], number, layer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--passages", type=int, default=100, help="in a pocket; each has four neurons")
    parser.add_argument("--on-disk", type=int, default=1000)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--compared", type=int, default=16, help="tokens of the replies that are compared")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--silt", type=Path, default=Path(__file__).resolve().parent.parent / "build/silt")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        env = {**os.environ, "SILT_HOME": home}
        info = json.loads(subprocess.check_output([options.silt, "info", options.model, "--json"], env=env))
        write_pockets(Path(home), info, options)
        settings = ["--parallel", options.clients, "--draft", 0, "--device", options.device]
        with Served(options.silt, options.model, *settings, env=env) as server:
            compare_throughput(server, "shut", options)
            first_token(server, options)
            differing = count_differences(server, options)
            compare_throughput(server, "open", options)
    raise SystemExit(differing > 0)


if __name__ == "__main__":
    main()
