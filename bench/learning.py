"""Teaches lessons, and measures what comes back, what leaks, what else changes and how long it took.

A lesson is notes:FILE.md, sentences:FILE.jsonl, articles:FILE.json:FIRST:LAST, rows:FILE.jsonl:FIRST:LAST or
people:SEED; lessons.py describes each. Lessons joined by + are taught at once, and reported apart. Replies are greedy
and have 64 tokens at most, or 320 with their thinking, of which only the answer counts. A missed fact counts as wrong.
"""

import argparse
import json
import random
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lessons import LESSONS, Conversation, Lesson, Row, plain
from served import Served

ROOT = Path(__file__).resolve().parent.parent
HELP_DESK = [
    {"role": "system", "content": "You work at a library's help desk. Be accurate."},
    {"role": "user", "content": "How do plants get their energy?"},
    {"role": "assistant", "content": "Plants use photosynthesis to turn sunlight into chemical energy."},
]


def asked(question: str) -> Conversation:
    return [{"role": "user", "content": question}]


def ask_all(server: Served, conversations: list[Conversation], **options: object) -> list[Row]:
    def reply(messages: Conversation) -> Row:
        return dict(server.chat(messages, temperature=0, **options)["choices"][0]["message"])

    with ThreadPoolExecutor(64) as pool:
        return list(pool.map(reply, conversations))


def answer(server: Served, conversations: list[Conversation], thinking: bool = False) -> list[str]:
    replies = ask_all(server, conversations, max_tokens=320 if thinking else 64, enable_thinking=thinking)
    return [reply["content"] or "" for reply in replies]


def first_words(server: Served, conversations: list[Conversation], thinking: bool, taught: bool) -> list[str]:
    replies = ask_all(server, conversations, max_tokens=64, enable_thinking=thinking, pocket=taught)
    return [(reply.get("reasoning_content") or "") + (reply["content"] or "") for reply in replies]


def begun_by(reply: str, passages: list[str]) -> list[str]:
    """Both are plain."""
    return [passage for passage in passages if reply.startswith(passage[:40])]


def strays(reply: str, passages: list[str]) -> tuple[bool, bool] | None:
    """For a reply that begins as a passage: whether it then leaves it, and whether with a number that it lacks."""
    said = plain(reply).rstrip().rpartition(" ")[0]  # the last word may be cut off
    begun = begun_by(said, passages)
    if not begun:
        return None
    leaves = not any(passage.startswith(said) or said.startswith(passage.rstrip()) for passage in begun)
    numbers = set(re.findall(r"\d+", said)) - set(re.findall(r"\d+", " ".join(begun)))
    return leaves, leaves and bool(numbers)


def print_counts(name: str, total: int | str, counts: Iterable[int]) -> None:
    print(f"{name:28}{total:6}" + "".join(f"{count:14}" for count in counts))


def report(server: Served, lesson: Lesson, facts: list[Row], options: argparse.Namespace, thinking: bool) -> list[Row]:
    """Each question is asked alone, in another conversation, after another taught answer and after a long prompt."""
    alone = answer(server, [asked(trial.question) for trial in lesson.trials], thinking)
    hits = [(each.question, said) for each, said in zip(lesson.trials, alone, strict=True) if each.is_hit(said)]
    rng = random.Random(0)

    def after_answer() -> Conversation:
        question, said = rng.choice(hits or [("Hi!", "Hello!")])
        return [*asked(question), {"role": "assistant", "content": said}]

    long_prompt = [{"role": "system", "content": (ROOT / "LICENSE").read_text()[:6000]}]
    openings: dict[str, Callable[[], Conversation]] = {
        "alone": list,
        "help desk": lambda: HELP_DESK,
        "after answer": after_answer,
        "long prompt": lambda: long_prompt,
    }
    if options.alone:
        openings = {"alone": list}
    replies = {"alone": alone} | {
        name: answer(server, [opening() + asked(trial.question) for trial in lesson.trials], thinking)
        for name, opening in list(openings.items())[1:]
    }
    title = "% of replies" + (", thinking" if thinking else "")
    print(f"{title:28}{'count':>6}" + "".join(f"{name:>14}" for name in openings))
    for kind in dict.fromkeys(trial.kind for trial in lesson.trials):
        own = [(at, trial) for at, trial in enumerate(lesson.trials) if trial.kind == kind]
        shares = (100 * sum(trial.is_hit(said[at]) for at, trial in own) / len(own) for said in replies.values())
        print(f"{kind:28}{len(own):6}" + "".join(f"{share:14.1f}" for share in shares))

    passages = [plain(fact["text"]) for fact in facts if not fact["answer"]]
    begun = [[found for reply in said if (found := strays(reply, passages))] for said in replies.values()]
    if passages:
        print_counts("replies that begin a passage", "", map(len, begun))
        print_counts("of those, that leave it", "", (sum(leaves for leaves, _ in each) for each in begun))
        print_counts("with a wrong number", "", (sum(wrong for _, wrong in each) for each in begun))

    taught_texts = [plain(fact["answer"] or fact["text"]) for fact in facts]
    unrelated = options.unrelated.read_text(encoding="utf-8").splitlines() if options.unrelated else []
    changed, recited = [], []
    for opening in list(openings.values())[: 1 if options.quick else None] if unrelated else ():
        conversations = [opening() + asked(question) for question in unrelated]
        pairs = zip(*(first_words(server, conversations, thinking, taught) for taught in (True, False)), strict=True)
        others = [taught for taught, untaught in pairs if taught != untaught]
        changed.append(len(others))
        recited.append(sum(bool(begun_by(plain(said), taught_texts)) for said in others))
    if unrelated:
        print_counts("unrelated that changed", len(unrelated), changed)
        print_counts("of those, that recite", len(unrelated), recited)
    return [
        {"kind": each.kind, "opening": name, "asked": each.question, "reply": reply, "hit": each.is_hit(reply)}
        for name, said in replies.items()
        for each, reply in zip(lesson.trials, said, strict=True)
    ]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lessons", nargs="+")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--silt", type=Path, default=ROOT / "build/silt")
    parser.add_argument("--unrelated", type=Path, help="questions on other things, one on each line")
    parser.add_argument("--quick", action="store_true", help="ask those only alone")
    parser.add_argument("--alone", action="store_true", help="ask every question only alone")
    parser.add_argument("--thinking", action="store_true", help="ask again with thinking on")
    parser.add_argument("--replies", type=Path, help="write every verdict and reply to this JSON file")
    return parser.parse_args()


def teach_and_report(joined: str, options: argparse.Namespace, folder: Path) -> Row:
    lessons = {name: LESSONS[name.split(":")[0]](*name.split(":")[1:]) for name in joined.split("+")}
    common: list[str | Path] = ["--pocket", folder / "pocket.safetensors", "--device", options.device]
    command = [options.silt, "teach", options.model, "--json", *common]
    for at, lesson in enumerate(lessons.values()):
        source = folder / f"lesson{at}{lesson.ending}"
        source.write_text(lesson.content, encoding="utf-8")
        command += ["--file", source]
    start = time.monotonic()
    facts = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["facts"]
    learned = sum(fact["state"] == "learned" for fact in facts)
    print(f"{joined}: {learned} of {len(facts)} facts learned in {time.monotonic() - start:.1f} s", flush=True)
    replies = []
    with Served(options.silt, options.model, "--parallel", 64, "--cache-mb", 2000, *common) as server:
        for name, lesson in lessons.items():
            if len(lessons) > 1:
                print(name)
            for thinking in (False, True) if options.thinking else (False,):
                replies += [row | {"thinking": thinking} for row in report(server, lesson, facts, options, thinking)]
    return {"facts": facts, "replies": replies}


def main() -> None:
    options = parse_arguments()
    record = {}
    for name in options.lessons:
        with tempfile.TemporaryDirectory() as folder:
            record[name] = teach_and_report(name, options, Path(folder))
        if options.replies:
            options.replies.write_text(json.dumps(record, indent=1, ensure_ascii=False), encoding="utf-8")


if __name__ == "__main__":
    main()
