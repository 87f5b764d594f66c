"""Times embedding and reranking through `silt serve`, against sentence-transformers in this process.

    build/embedding-tools/bin/python bench/embeddings.py xquad.en.json --threads 1

The texts are the questions and paragraphs of a file in SQuAD's format. The two take turns, and each is given its best
round. silt's time includes HTTP and JSON. CPU time is the fair measure on a busy machine, with one thread.
"""

import argparse
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

from served import Served

Work = Callable[[], Any]
PEER_BATCH_SIZES = (8, 32)  # the second is its default; with less padding the first is often faster


def cpu_seconds(process: int) -> float:
    """Of all its threads, from Linux's scheduler."""
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(work: Work, process: int) -> tuple[float, float, Any]:
    cpu, wall = cpu_seconds(process), time.perf_counter()
    result = work()
    return time.perf_counter() - wall, cpu_seconds(process) - cpu, result


def compare(label: str, rounds: int, server: Served, ours: Work, peers: list[Work]) -> None:
    found, expected = [], []
    for _ in range(rounds):
        found.append(measure(ours, server.process.pid))
        expected += [measure(peer, os.getpid()) for peer in peers]
    cells = [label]
    for clock in (0, 1):
        silt, peer = (min(run[clock] for run in runs) for runs in (found, expected))
        cells += [f"{silt:.3f}", f"{peer:.3f}", f"{peer / max(silt, 1e-3):.2f}"]
    a, b = np.array(found[0][2]), np.array(expected[0][2])
    cosines = (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
    print("|", " | ".join(cells), f"| {cosines.min():.7f} |", flush=True)


def time_embeddings(server: Served, model: Any, rounds: int, label: str, requests: list[list[str]]) -> None:
    def ours() -> Any:
        replies = [server.call("/v1/embeddings", {"input": texts}) for texts in requests]
        return [item["embedding"] for reply in replies for item in reply["data"]]

    def peer(size: int) -> Work:
        return lambda: np.concatenate([model.encode(texts, batch_size=size) for texts in requests])

    compare(label, rounds, server, ours, [peer(size) for size in (PEER_BATCH_SIZES if len(requests) == 1 else (1,))])


def time_reranking(server: Served, model: Any, rounds: int, query: str, documents: list[str]) -> None:
    def ours() -> Any:
        results = server.call("/v1/rerank", {"query": query, "documents": documents})["results"]
        return [item["relevance_score"] for item in sorted(results, key=lambda item: item["index"])]

    def peer(size: int) -> Work:
        return lambda: model.predict([(query, document) for document in documents], batch_size=size)

    compare(f"Rerank {len(documents)} paragraphs", rounds, server, ours, [peer(size) for size in PEER_BATCH_SIZES])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("squad", type=Path)
    parser.add_argument("--silt", type=Path, default=Path(__file__).parent.parent / "build/silt")
    parser.add_argument("--embedder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--reranker", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--paragraphs", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    entries = [entry for article in json.loads(given.squad.read_text())["data"] for entry in article["paragraphs"]]
    paragraphs = [entry["context"] for entry in entries][: given.paragraphs]
    questions = [item["question"] for entry in entries for item in entry["qas"]][: 4 * given.paragraphs]
    options = ("--device", given.device, "--threads", given.threads)

    print("| Work | silt, s | Peer, s | Ratio | silt, CPU s | Peer, CPU s | Ratio | Lowest cosine |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    with Served(given.silt, given.embedder, *options) as server:
        model = SentenceTransformer(given.embedder, device=given.device)
        singles = [[question] for question in questions[: given.paragraphs]]
        time_embeddings(server, model, given.rounds, f"Embed {len(paragraphs)} paragraphs", [paragraphs])
        time_embeddings(server, model, given.rounds, f"Embed {len(questions)} questions", [questions])
        time_embeddings(server, model, given.rounds, f"Embed {len(singles)} questions, one a request", singles)
    with Served(given.silt, given.reranker, *options) as server:
        time_reranking(
            server, CrossEncoder(given.reranker, device=given.device), given.rounds, questions[0], paragraphs
        )


if __name__ == "__main__":
    main()
