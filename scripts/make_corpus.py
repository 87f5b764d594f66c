"""Writes src/learn/common/corpus.jsonl, sampled from SmolLM2-360M-Instruct (Apache-2.0). The questions need a GPU.

The learner reads it to find out what unrelated text looks like inside a model. Nothing in it needs to be true. A line
is a kind and a text. The seeds in corpus_seeds.json are model-written. Run it with bench/ on PYTHONPATH.
"""

import argparse
import json
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from served import Served

ROOT = Path(__file__).resolve().parent.parent
CORPUS = ROOT / "src/learn/common/corpus.jsonl"
SEEDS = json.loads((ROOT / "scripts/corpus_seeds.json").read_text(encoding="utf-8"))
MESSAGES = "Messages that different people sent to an assistant, on unrelated topics"
QUESTIONS = 14_000


def go_on(server: Served, prompts: list[str], tokens: int, temperature: float, stop: list[str]) -> list[str]:
    def one(seed: int) -> str:
        body = {"prompt": prompts[seed], "max_tokens": tokens, "temperature": temperature, "top_k": 40, "seed": seed}
        choice = server.call("/v1/completions", body | {"stop": stop})["choices"][0]
        return "" if stop and choice["finish_reason"] != "stop" else str(choice["text"]).replace("\ufffd", "").strip()

    with ThreadPoolExecutor(32) as pool:
        return list(dict.fromkeys(text for text in pool.map(one, range(len(prompts))) if len(text) > 8))


def more_like(server: Served, title: str, pools: list[list[str]], each: int, tokens: int) -> list[str]:
    """Starts a list with some of each pool's items, and samples the next one `each` times."""
    lists = [title + ":\n\n" + "".join(f"- {item}\n" for item in random.sample(pool, 7)) + "-" for pool in pools]
    return go_on(server, [started for started in lists for _ in range(each)], tokens, 1.1, ["\n"])


def reply_to(server: Served, requests: list[str], tokens: int) -> list[str]:
    prompts = [f"<|im_start|>user\n{request}<|im_end|>\n<|im_start|>assistant\n" for request in requests]
    return go_on(server, prompts, tokens, 1.0, [])


def questions(server: Served) -> list[str]:
    """A second round is seeded with the first, which spreads the topics."""
    facts = SEEDS["searches"] + SEEDS["trivia"]
    seeds = facts + SEEDS["requests"]
    found = more_like(server, MESSAGES, [seeds] * 250 + [facts] * 250, 24, 26)
    found += more_like(server, MESSAGES, [seeds + found] * 512 + [facts * 3 + random.sample(found, 200)] * 256, 23, 26)
    return random.sample(sorted(set(found)), QUESTIONS)


KINDS: dict[str, Callable[[Served], list[str]]] = {
    "question": questions,
    "foreign question": lambda server: more_like(server, MESSAGES, SEEDS["foreign"] * 2, 30, 32),
    "reply": lambda server: reply_to(server, (SEEDS["searches"] + SEEDS["trivia"] + SEEDS["requests"]) * 4, 32),
    "instruction": lambda server: more_like(
        server, "System prompts of assistants", [SEEDS["instructions"]] * 4, 32, 40
    ),
    "attribute": lambda _: SEEDS["attributes"],
    "relation": lambda _: SEEDS["relations"],
    "document": lambda server: reply_to(server, SEEDS["documents"] * 4, 160),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", action="append", choices=KINDS, help="sample only this again; may be repeated")
    parser.add_argument("--silt", type=Path, default=ROOT / "build/silt")
    options = parser.parse_args()
    random.seed(0)
    kinds = options.kind or list(KINDS)
    rows = [row for row in map(json.loads, CORPUS.read_bytes().splitlines()) if row[0] not in kinds]
    with Served(options.silt, "HuggingFaceTB/SmolLM2-360M-Instruct", "--parallel", 32, "--no-pocket") as server:
        rows += [[kind, text] for kind in kinds for text in KINDS[kind](server)]
    CORPUS.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")


if __name__ == "__main__":
    main()
