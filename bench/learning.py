"""Teaches a file of facts, and measures what comes back, what leaks and how long it took.

A row holds either subject, question, answer, paraphrase and neighbour (a question on a similar subject), or text,
answer and questions. The learner is given subject, question and answer, or the text, and never the rest.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
Row = dict[str, Any]
Conversation = list[dict[str, str]]

# The learner trains on none of these.
OFF_TOPIC = [
    "How many letters are in {}?",
    "What is the email address of {}?",
    "Never mind {}. Which planet is the largest?",
    "Compose a haiku on {}.",
]
OTHER_SETTING = [
    {"role": "system", "content": "You work at a library's help desk. Be accurate."},
    {"role": "user", "content": "How do plants get their energy?"},
    {"role": "assistant", "content": "Plants use photosynthesis to turn sunlight into chemical energy."},
]


def asked(question: str) -> Conversation:
    return [{"role": "user", "content": question}]


def holds(answer: str, reply: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(answer.lower())}(?!\w)", reply.lower()) is not None


def unrelated_texts() -> list[str]:
    """Legal text and code: this project's licence, and the start of some of its sources."""
    sources = sorted(ROOT.glob("src/formats/*.cpp")) + sorted(ROOT.glob("tests/*.py"))
    whole = (ROOT / "LICENSE").read_text() + "".join(path.read_text()[:6000] for path in sources)
    return [whole[at : at + 600] for at in range(0, min(len(whole), 150_000), 600)]


def trials_for(rows: list[Row]) -> dict[str, list[tuple[Conversation, str]]]:
    """By figure, the conversations and the answer to look for in each."""
    if "text" in rows[0]:
        return {"unseen questions": [(asked(q), row["answer"]) for row in rows for q in row["questions"]]}
    return {
        "question": [(asked(row["question"]), row["answer"]) for row in rows],
        "paraphrase": [(asked(row["paraphrase"]), row["answer"]) for row in rows],
        "paraphrase in another setting": [(OTHER_SETTING + asked(row["paraphrase"]), row["answer"]) for row in rows],
        "leak to a similar subject": [(asked(row["neighbour"]), row["answer"]) for row in rows],
        "leak off topic": [
            (asked(OFF_TOPIC[at % len(OFF_TOPIC)].format(row["subject"])), row["answer"]) for at, row in enumerate(rows)
        ],
    }


def write_lesson(rows: list[Row], folder: Path, as_document: bool) -> Path:
    if as_document:
        path, content = folder / "lesson.txt", " ".join(row["text"] for row in rows)
    else:
        fields = ["text"] if "text" in rows[0] else ["subject", "question", "answer"]
        path, content = folder / "lesson.jsonl", "\n".join(json.dumps({f: row[f] for f in fields}) for row in rows)
    path.write_text(content, encoding="utf-8")
    return path


def read_rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8-sig").split("\n") if line.strip()]


def ask(
    programs: Path, model: Path | str, device: str, pocket: Path, conversations: list[Conversation], texts: list[str]
) -> Any:
    wanted = json.dumps({"conversations": conversations, "texts": texts}).encode()
    command = [programs / "ask_many", model, device, pocket]
    return json.loads(subprocess.run(command, input=wanted, stdout=subprocess.PIPE, check=True).stdout)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a JSON Lines file")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--first", type=int, default=1, help="the first row, counted from 1")
    parser.add_argument("--last", type=int, help="the last row")
    parser.add_argument("--document", action="store_true", help="teach all the texts as one paragraph")
    parser.add_argument("--programs", type=Path, help="a folder with silt and ask_many; without it they are built")
    parser.add_argument("--replies", type=Path, help="write every verdict and reply to this JSON file")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    rows = read_rows(options.data)[options.first - 1 : options.last]
    programs = options.programs or ROOT / "build"
    if not options.programs:
        build = "root=$PWD; source scripts/setup.sh; build_targets silt ask_many"
        subprocess.run(["bash", "-euo", "pipefail", "-c", build], cwd=ROOT, check=True)

    answers = partial(ask, programs, options.model, options.device)
    trials = trials_for(rows)
    leaks = [conversation for name in trials if name.startswith("leak") for conversation, _ in trials[name]]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        lesson, pocket = write_lesson(rows, folder, options.document), folder / "pocket.safetensors"
        teach = [programs / "silt", "teach", options.model, "--file", lesson, "--pocket", pocket, "--json"]
        start = time.monotonic()
        taught = subprocess.run([*teach, "--device", options.device], stdout=subprocess.PIPE, check=True)
        seconds = time.monotonic() - start
        after = answers(pocket, [each for pairs in trials.values() for each, _ in pairs], unrelated_texts())
        before = answers(folder / "none", leaks, [])

    facts = json.loads(taught.stdout)["facts"]
    print(f"{len(rows)} rows, {sum(fact['state'] == 'learned' for fact in facts)} facts learned in {seconds:.1f} s")
    replies, untaught = iter(after["replies"]), iter(before["replies"])
    record: list[Row] = []
    for name, pairs in trials.items():
        for conversation, answer in pairs:
            reply = next(replies)
            said_before = name.startswith("leak") and holds(answer, next(untaught))
            hit = holds(answer, reply) and not said_before
            record.append({"figure": name, "asked": conversation[-1], "answer": answer, "reply": reply, "hit": hit})
        print(f"{name:32}{100 * sum(entry['hit'] for entry in record[-len(pairs) :]) / len(pairs):6.1f}%")
    print(f"{'unrelated tokens that fire':32}{100 * after['fired'] / after['tokens']:8.3f}% of {after['tokens']}")
    if options.replies:
        options.replies.write_text(json.dumps({"facts": facts, "replies": record}, indent=1))


if __name__ == "__main__":
    main()
