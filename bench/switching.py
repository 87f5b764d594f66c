"""Measures a server with several models: cold starts, changes between loaded ones, and replies side by side."""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from served import Served


def reply(server: Served, model: str, tokens: int) -> str:
    options = {"max_tokens": tokens, "temperature": 0, "ignore_eos": True, "cache_prompt": False}
    return str(server.chat("What is the capital of France?", model=model, **options)["choices"][0]["message"])


def first_token_ms(server: Served, model: str) -> float:
    start = time.perf_counter()
    reply(server, model, 1)
    return 1000 * (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs=2, help="as `silt list` names them; the first is started cold")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--silt", type=Path, default=Path(__file__).resolve().parent.parent / "build/silt")
    options = parser.parse_args()
    models = options.models
    with Served(options.silt, None, "--device", options.device) as server:
        for repeat in range(1 + options.repeats):
            server.call("/api/generate", {"model": models[0], "keep_alive": 0})
            when = "again" if repeat else "in a new server"
            print(f"cold start {when}: first token after {first_token_ms(server, models[0]):.0f} ms", flush=True)
        first_token_ms(server, models[1])
        start = time.perf_counter()
        alone = [reply(server, model, 64) for model in models]
        apart = time.perf_counter() - start
        loads = server.metric("model_loads_total")
        times = [first_token_ms(server, model) for model in models * 10]
        reloads = server.metric("model_loads_total") - loads
        print(f"in turn: first token after {statistics.median(times[::2]):.1f} ms, {reloads:.0f} reloads", flush=True)
        start = time.perf_counter()
        with ThreadPoolExecutor(2) as clients:
            together = list(clients.map(lambda model: reply(server, model, 64), models))
        print(f"two replies: {time.perf_counter() - start:.2f} s side by side, {apart:.2f} s one after the other")
        print(f"side by side, the replies {'equal' if together == alone else 'DIFFER FROM'} those made alone")
    raise SystemExit(reloads > 0 or together != alone)


if __name__ == "__main__":
    main()
