#!/usr/bin/env python3
"""Teaches a model from train_hybrid.py new facts, in BF16 and in MLX's 4 bits, and prints a table of the results.

Each fact is one question about a new person. Replies are greedy, and count if they are the answer and nothing else.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlx.core as mx
import safetensors.numpy

from invented_people import RELATIONS, invent_people

GROUP = 64


@dataclass(frozen=True)
class Fact:
    subject: str
    question: str
    answer: str
    rewording: str


def facts_about(count: int, seed: int) -> list[Fact]:
    rng, facts = random.Random(2), []
    for name, person in invent_people(count, seed).items():
        relation = rng.choice(list(RELATIONS))
        question, rewording = (frame.format(name) for frame in rng.sample(RELATIONS[relation][1], 2))
        facts.append(Fact(name, question, person[relation], rewording))
    return facts


def quantize(source: Path, folder: Path) -> Path:
    shutil.copytree(source, folder)
    tensors: Any = mx.load(str(source / "model.safetensors"))
    for name, tensor in list(tensors.items()):
        if tensor.ndim == 2:
            stem = name.removesuffix("weight")
            tensors[name], tensors[stem + "scales"], tensors[stem + "biases"] = mx.quantize(tensor, GROUP, 4)
    mx.save_safetensors(str(folder / "model.safetensors"), tensors, {"format": "mlx"})
    config = json.loads((source / "config.json").read_text())
    config |= {"quantization": {"group_size": GROUP, "bits": 4}, "norm_weight_mode": "hf_gamma"}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@dataclass(frozen=True)
class Taught:
    program: Path
    model: Path
    options: list[str]
    pocket: Path

    def silt(self, command: str, *arguments: str | Path) -> str:
        line = [self.program, command, self.model, *arguments, "--pocket", self.pocket, *self.options]
        return subprocess.run(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, check=True).stdout

    def teach(self, facts: list[Fact]) -> None:
        rows = self.pocket.with_suffix(".jsonl")
        fields = ({"subject": fact.subject, "question": fact.question, "answer": fact.answer} for fact in facts)
        rows.write_text("".join(json.dumps(row) + "\n" for row in fields))
        self.silt("teach", "--file", rows)

    def ids_by_subject(self) -> dict[str, str]:
        return {fact["subject"]: fact["id"] for fact in json.loads(self.silt("facts", "--json"))["facts"]}

    def forget(self, facts: list[Fact]) -> None:
        known = self.ids_by_subject()
        if ids := [known[fact.subject] for fact in facts if fact.subject in known]:
            self.silt("forget", *ids)

    def neurons(self) -> dict[str, bytes]:
        return {name: tensor.tobytes() for name, tensor in safetensors.numpy.load_file(self.pocket).items()}

    def score(self, pairs: Iterable[tuple[str, str]]) -> str:
        right = [
            self.silt("run", question, "--temperature", "0", "--max-tokens", "12").strip().rstrip(".") == answer
            for question, answer in pairs
        ]
        return f"{sum(right)} of {len(right)}"


def measure(program: Path, model: Path, options: list[str], count: int, old: int, room: Path) -> list[str]:
    whole, twin = (Taught(program, model, options, room / f"{model.name}-{name}.pocket") for name in ("all", "some"))
    facts = facts_about(count, seed=3)
    known = [(fact.question, fact.answer) for fact in facts_about(old, seed=0)]
    taught = [(fact.question, fact.answer) for fact in facts]
    cells = [whole.score(known), whole.score(taught)]
    whole.teach(facts)
    cells += [whole.score(taught), whole.score((fact.rewording, fact.answer) for fact in facts), whole.score(known)]
    whole.forget(facts[count // 5 :])
    kept = whole.ids_by_subject()  # a fact that was missed among all might be learned among fewer
    twin.teach([fact for fact in facts if fact.subject in kept])
    return [*cells, "yes" if whole.neurons() == twin.neurons() else "no"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--silt", type=Path, default=Path(__file__).parent.parent / "build/silt")
    parser.add_argument("--facts", type=int, default=50)
    parser.add_argument("--old-facts", type=int, default=50, help="to ask before and after, the most famous first")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", default="1")
    arguments = parser.parse_args()
    options = ["--device", arguments.device, "--threads", arguments.threads]

    print("| Model | Old facts before | New facts before | Taught | Reworded | Old facts after | Forgets exactly |")
    print("|---|--:|--:|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as name:
        room = Path(name)
        os.environ["SILT_HOME"] = name
        for folder in arguments.folders:
            for label, model in (("BF16", folder), ("MLX 4-bit", quantize(folder, room / f"{folder.name}-4bit"))):
                cells = measure(arguments.silt, model, options, arguments.facts, arguments.old_facts, room)
                print(f"| {folder.name}, {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
