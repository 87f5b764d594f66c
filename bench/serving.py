"""Measures `silt serve` through HTTP: decode beside `silt bench`, a turn of a long chat, load, and teaching."""

import argparse
import itertools
import json
import os
import random
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from served import Served

LESSON = "subject,question,answer\nMarla Quennick,What is the name of Marla Quennick's dog?,Pepper\n"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def stream(server: Served, tokens: int, seed: int) -> None:
    body = {"prompt": [100 + seed], "max_tokens": tokens, "seed": seed, "ignore_eos": True, "stream": True}
    *_, (_, last) = server.events("/v1/completions", body)
    if last["usage"]["completion_tokens"] != tokens:
        raise RuntimeError(f"a reply ended early: {last}")


def decode(server: Served, options: argparse.Namespace) -> None:
    """The time through HTTP runs from the first request to the last event, so it includes the prompts."""
    for streams in 1, 8:
        command = [options.silt, "bench", options.model, "-p", "0", "-n", options.tokens, "--streams", streams]
        command += ["-r", options.repeats, "--json", *options.model_options]
        direct = json.loads(subprocess.check_output(list(map(str, command))))["decode_tok_s"]

        def together(streams: int = streams) -> None:
            with ThreadPoolExecutor(streams) as pool:
                list(pool.map(partial(stream, server, options.tokens), range(streams)))

        times = [seconds(together) for _ in range(options.repeats + 1)][1:]
        served = streams * options.tokens / statistics.median(times)
        print(f"{streams} streams: {served:.1f} tokens/s through HTTP, {served / direct:.1%} of {direct:.1f}")


def turn(server: Served, options: argparse.Namespace) -> None:
    def count(messages: list[dict[str, str]]) -> int:
        return int(server.call("/v1/messages/count_tokens", {"messages": messages})["input_tokens"])

    def grow(messages: list[dict[str, str]], tokens: int) -> None:
        messages.append({"role": "user", "content": ""})
        while (missing := tokens - count(messages)) > 0:
            messages[-1]["content"] += " a" * max(1, missing // 2)

    messages: list[dict[str, str]] = []
    grow(messages, options.depth)
    times = []
    for _ in range(options.repeats + 2):
        start = time.perf_counter()
        usage = server.chat(messages, max_tokens=1, enable_thinking=False)["usage"]
        times.append(time.perf_counter() - start)
        messages.append({"role": "assistant", "content": "Yes."})
        grow(messages, usage["prompt_tokens"] + 50)
    cached = usage["prompt_tokens_details"]["cached_tokens"]
    print(
        f"first token: {1000 * statistics.median(times[2:]):.1f} ms with {cached} tokens reused and "
        f"{usage['prompt_tokens'] - cached} computed; {times[0]:.2f} s with none reused"
    )


def under_load(server: Served, clients: int, prompt: int, tokens: int) -> str:
    """Each client sends three requests in a row, so that prompts keep arriving beside running replies."""
    firsts: list[float] = []
    gaps: list[float] = []

    def client(_: int) -> None:
        for _ in range(3):
            body = {"prompt": random.choices(range(100, 250), k=prompt), "max_tokens": tokens, "logprobs": 0}
            times = [time.perf_counter()]
            for _name, event in server.events("/v1/completions", {**body, "ignore_eos": True, "stream": True}):
                times += [time.perf_counter()] * (not event.get("usage"))
            firsts.append(times[1] - times[0])
            gaps.extend(later - earlier for earlier, later in itertools.pairwise(times[1:]))

    with ThreadPoolExecutor(clients) as pool:
        taken = seconds(lambda: list(pool.map(client, range(clients))))
    return (
        f"{clients} clients, {prompt} in and {tokens} out: {3 * clients * tokens / taken:.1f} tokens/s out; "
        f"first token {statistics.median(firsts):.2f} s at the median; "
        f"{1000 * statistics.quantiles(gaps, n=100)[-1]:.0f} ms between tokens at the 99th percentile"
    )


def load(server: Served, options: argparse.Namespace) -> None:
    crowds = [tuple(map(int, crowd.split(":"))) for crowd in options.crowds]
    under_load(server, max(clients for clients, *_ in crowds), 1, 4)  # so that the server has claimed its memory
    for crowd in crowds:
        print(under_load(server, *crowd), flush=True)


def teaching(server: Served, options: argparse.Namespace) -> None:
    def teach() -> None:
        if "saved" not in (told := dict(server.events("/v1/slide/learn", {"text": LESSON, "source": "a.csv"}))):
            raise RuntimeError(f"the lesson failed: {told}")

    def forget() -> None:
        for fact in server.call("/v1/slide/graph")["facts"]:
            list(server.events(f"/v1/slide/fact/{fact['id']}", method="DELETE"))

    def rate_during(work: Callable[[], object]) -> tuple[float, float]:
        before = server.metric("generated_tokens_total")
        taken = seconds(work)
        return (server.metric("generated_tokens_total") - before) / taken, taken

    for _ in range(2):  # a model's first lesson also prepares what all its lessons share
        idle = seconds(teach)
        forget()
    done = threading.Event()

    def talk() -> None:
        while not done.is_set():
            stream(server, options.tokens, 0)

    with ThreadPoolExecutor(1) as pool:
        talking = pool.submit(talk)
        try:
            alone, _ = rate_during(partial(time.sleep, min(idle, 10)))
            beside, busy = rate_during(teach)
        finally:
            done.set()
        talking.result()
    print(f"replies during a lesson: {beside:.1f} tokens/s, {beside / alone:.1%} of {alone:.1f}")
    print(f"the lesson: {busy:.1f} s, {busy / idle:.2f} times its {idle:.1f} s on an idle server")


def main() -> None:
    parts = {"decode": decode, "turn": turn, "load": load, "teaching": teaching}
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options, such as --device, go to silt.")
    parser.add_argument("model")
    parser.add_argument("--silt", type=Path, default=Path(__file__).parent.parent / "build/silt")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--tokens", type=int, default=256, help="in each reply")
    parser.add_argument("--depth", type=int, default=16000, help="tokens of the long chat")
    parser.add_argument("--crowds", nargs="+", default=["32:1024:256"], metavar="CLIENTS:IN:OUT", help="under load")
    parser.add_argument("--repeats", type=int, default=3)
    options, others = parser.parse_known_args()
    options.model_options = others
    with tempfile.TemporaryDirectory() as folder:
        serving = ["--draft", 0, "--slide", "--pocket", Path(folder) / "pocket", *options.model_options]
        with Served(options.silt, options.model, *serving, key=os.urandom(8).hex()) as server:
            for name in options.parts:
                parts[name](server, options)


if __name__ == "__main__":
    main()
