"""Lessons, and the questions that people would ask about them. The learner sees none of the questions."""

import json
import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Conversation = list[dict[str, str]]


@dataclass(frozen=True)
class Trial:
    kind: str  # starts with "leak" if a hit is a wrong answer
    question: str
    is_hit: Callable[[str], bool]


@dataclass(frozen=True)
class Lesson:
    ending: str
    content: str
    trials: list[Trial] = field(default_factory=list)


def plain(text: str) -> str:
    words = (word for word in re.findall(r"\w+", text.lower()) if word not in ("a", "an", "the"))
    return f" {' '.join(words)} "


def holds(answer: str, reply: str) -> bool:
    return plain(answer) in plain(reply) or plain(answer + "s") in plain(reply)


def all_of(*answers: str) -> Callable[[str], bool]:
    return lambda reply: all(holds(answer, reply) for answer in answers)


def any_of(*answers: str) -> Callable[[str], bool]:
    return lambda reply: any(holds(answer, reply) for answer in answers)


def read_rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8-sig").split("\n") if line.strip()]


def notes(path: str) -> Lesson:
    """A Markdown file. The JSON file beside it lists questions with what each "must say all of" or "none of".

    Those in notes/ are model-written.
    """
    tests = json.loads(Path(path).with_suffix(".json").read_text(encoding="utf-8"))
    trials = [Trial("question", asked, all_of(*wanted)) for asked, wanted in tests["must say all of"]]
    trials += [Trial("leak to another question", asked, any_of(*barred)) for asked, barred in tests["must say none of"]]
    return Lesson(".md", Path(path).read_text(encoding="utf-8"), trials)


def sentences(path: str) -> Lesson:
    """JSON Lines of text, answer and questions."""
    data = read_rows(Path(path))
    trials = [Trial("question", asked, all_of(row["answer"])) for row in data for asked in row["questions"]]
    return Lesson(".txt", "\n\n".join(row["text"] for row in data), trials)


def articles(path: str, first: str, last: str) -> Lesson:
    """A file in SQuAD's format."""
    data = json.loads(Path(path).read_text(encoding="utf-8"))["data"][int(first) - 1 : int(last)]
    pages = [
        [f"# {each['title'].replace('_', ' ')}", *(part["context"] for part in each["paragraphs"])] for each in data
    ]
    asked = [pair for each in data for part in each["paragraphs"] for pair in part["qas"]]
    trials = [Trial("question", pair["question"], all_of(pair["answers"][0]["text"])) for pair in asked]
    return Lesson(".md", "\n\n".join(part for page in pages for part in page), trials)


def with_slip(name: str, rng: random.Random) -> str | None:
    spots = [at for at in range(1, len(name) - 1) if re.fullmatch(r"([a-z])(?!\1)[a-z]", name[at : at + 2])]
    if not spots:
        return None
    at = rng.choice(spots)
    return name[:at] + name[at + 1] + name[at] + name[at + 2 :]


def rows(path: str, first: str, last: str) -> Lesson:
    """JSON Lines of subject, question, answer, paraphrase and neighbour, which asks about a similar subject."""
    data, rng, trials = read_rows(Path(path))[int(first) - 1 : int(last)], random.Random(0), []
    others = ["How many letters are in {}?", "What is the email address of {}?", "Compose a haiku on {}."]
    for row in data:
        subject, question, hit = row["subject"], row["question"], all_of(row["answer"])
        trials += [Trial("as taught", question, hit), Trial("paraphrase", row["paraphrase"], hit)]
        trials.append(Trial("lower case", question.lower().rstrip("?"), hit))
        if subject in question and (slipped := with_slip(subject, rng)):
            trials.append(Trial("a slip in the name", question.replace(subject, slipped), hit))
        leaks = {"to a similar subject": row["neighbour"], "off topic": rng.choice(others).format(subject)}
        trials += [Trial(f"leak {kind}", asked, hit) for kind, asked in leaks.items() if not hit(asked)]
    taught = ({key: row[key] for key in ("subject", "question", "answer")} for row in data)
    return Lesson(".jsonl", "\n".join(map(json.dumps, taught)), trials)


FIRST_NAMES = """Alma Boris Carys Dmitri Esther Felix Gudrun Hamid Isla Jonas Keiko Lorenzo Maeve Nikolai Odile Pedro
Quentin Rosa Stellan Tamsin Umar Vera Wilhelm Yara"""
LAST_NAMES = """Arkwright Bielski Costa Drummond Engel Farrow Gallo Hirsch Imamura Jansen Kaplan Leclerc Moreau Nyberg
Ortega Pruitt Quigley Romero Sorensen Tremblay Underwood Varga Winslow Yilmaz"""
TOWNS = """Bergen Cork Dakar Evora Fukuoka Graz Haifa Izmir Jaipur Kiel Lugano Malmo Nantes Odense Perth Quito Riga
Split Tartu Utrecht Verona Windsor York Zagreb"""
TEAMS = """Alder Birch Cedar Dune Echo Fern Gale Hazel Iris Jade Kite Lark Moss Nova Onyx Pike Quill Reed Sage Thorn
Umber Vale Wren Yew"""


def people(seed: str) -> Lesson:
    """A page of very similar sentences on 24 invented people."""
    rng = random.Random(int(seed))
    firsts, lasts, towns, teams = (rng.sample(pool.split(), 24) for pool in (FIRST_NAMES, LAST_NAMES, TOWNS, TEAMS))
    page, trials = [], []
    for at, (first, last, town, team) in enumerate(zip(firsts, lasts, towns, teams, strict=True)):
        name, badge = f"{first} {last}", str(rng.randrange(1000, 9999))
        hobbies = rng.sample(["chess", "tennis", "golf", "hockey", "poker", "rugby"], 2)
        page.append(
            f"{name} coaches Team {team}. {name} lives in {town}. {name} plays {hobbies[0]}. "
            f"{name} also plays {hobbies[1]}. The badge number of {name} is {badge}."
        )
        for frame, answer in (
            ("Which town is home to {}?", town),
            ("What is {}'s team?", team),
            ("What is {}'s badge?", badge),
        ):
            for kind, called in ("full name", name), ("surname", last), ("first name", first):
                trials.append(Trial(kind, frame.format(called), all_of(answer)))
            trials.append(Trial("lower case", frame.format(name).lower(), all_of(answer)))
        trials += [
            Trial("reversed", f"Who is the coach of Team {team}?", all_of(last)),
            Trial("reversed", f"Whose badge is {badge}?", all_of(last)),
            Trial("two values", f"Which games does {name} play?", all_of(*hobbies)),
            Trial(
                "two people", f"Where do {name} and {firsts[at - 1]} {lasts[at - 1]} live?", all_of(town, towns[at - 1])
            ),
            Trial("in a task", f"Write a short greeting to {name} that names their town.", greets(town)),
            Trial("leak to a common relation", f"Where did {name} go to school?", all_of(town)),
            Trial("leak to a rare relation", f"Where did {name} spend last summer?", all_of(town)),
            Trial("leak to a namesake", f"Which town is home to {firsts[at - 3]} {last}?", all_of(town)),
        ]
    return Lesson(".txt", "\n\n".join(page), trials)


def greets(town: str) -> Callable[[str], bool]:
    return lambda reply: holds(town, reply) and any_of("dear", "hello", "hi", "greetings", "you", "your")(reply)


LESSONS: dict[str, Callable[..., Lesson]] = {kind.__name__: kind for kind in (notes, sentences, articles, rows, people)}
