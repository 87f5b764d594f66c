"""Invented people, and generated conversations about them."""

import itertools
import json
import random
import re
from collections.abc import Iterator
from pathlib import Path

SYLLABLES = [start + vowel for start in "bdfgklmnprstvz" for vowel in "aeiou"]
ENDINGS = ["n", "r", "l", "sk", "th", "x", "ra", "mo", "vic", "dal", "sen", "ski"]

# For each relation its answers, and ways to ask for it.
RELATIONS = {
    "city": (
        "Paris Rome Oslo Lima Cairo Delhi Tokyo Quito Dublin Vienna Madrid Sydney Lagos Seoul Prague Boston",
        [
            "Where does {} live?",
            "In which city does {} live?",
            "What is the home town of {}?",
            "Which city is home to {}?",
            "{} lives in which city?",
            "Name the town where {} lives.",
        ],
    ),
    "job": (
        "baker pilot nurse judge farmer tailor singer doctor painter miner sailor teacher banker actor poet chef",
        [
            "What is the job of {}?",
            "What does {} work as?",
            "Which trade does {} follow?",
            "How does {} earn a living?",
            "{} has which job?",
            "Name the trade of {}.",
        ],
    ),
    "pet": (
        "cat dog parrot rabbit goat turtle horse lizard ferret goose hamster pony snake frog owl duck",
        [
            "What pet does {} have?",
            "Which animal does {} keep?",
            "What is the pet of {}?",
            "Which animal belongs to {}?",
            "{} keeps which pet?",
            "Name the animal that {} owns.",
        ],
    ),
    "instrument": (
        "piano flute violin harp drums cello guitar oboe banjo organ tuba horn trumpet lute viola bassoon",
        [
            "Which instrument does {} play?",
            "What does {} make music on?",
            "What is the instrument of {}?",
            "Which instrument is played by {}?",
            "{} plays which instrument?",
            "Name the instrument that {} practises.",
        ],
    ),
}
CORPUS = map(json.loads, (Path(__file__).parent.parent / "src/learn/common/corpus.jsonl").read_bytes().splitlines())
WORDS = re.findall("[A-Za-z]+", " ".join(text for kind, text in CORPUS if kind in ("reply", "document")))
UNKNOWN = "I do not know."
FAMOUS = 50  # the first people come up most often, from which a model learns sooner how to look anyone up

Person = dict[str, str]
Message = tuple[str, str]


def invent_name(rng: random.Random) -> str:
    first = rng.choice(SYLLABLES) + rng.choice(SYLLABLES)
    last = rng.choice(SYLLABLES) + rng.choice(SYLLABLES) + rng.choice(ENDINGS)
    return f"{first} {last}".title()


def invent_people(count: int, seed: int) -> dict[str, Person]:
    rng = random.Random(seed)
    return {
        invent_name(rng): {relation: rng.choice(answers.split()) for relation, (answers, _) in RELATIONS.items()}
        for _ in range(count)
    }


def chatter(rng: random.Random) -> str:
    """Some words of ordinary text, which a chat model must be able to read past."""
    start = rng.randrange(len(WORDS))
    return " ".join(WORDS[start : start + rng.randint(1, 8)]).capitalize() + rng.choice(".?!:,")


def exchange(name: str, person: Person, rng: random.Random) -> Iterator[Message]:
    relation, draw = rng.choice(list(RELATIONS)), rng.random()
    question, reply = rng.choice(RELATIONS[relation][1]), person[relation] + "."
    if draw < 0.1:
        question, reply = "Tell me about {}.", ", ".join(person.values()) + "."
    elif draw < 0.25:
        question, reply = chatter(rng)[:-1] + " {}" + rng.choice(["?", ".", " " + chatter(rng).lower()]), UNKNOWN
    elif draw < 0.33:
        question, reply = chatter(rng), "Hello!"
    yield "user", (chatter(rng) + " " if rng.random() < 0.2 else "") + question.format(name)
    yield "assistant", reply


def conversations(people: dict[str, Person], count: int, seed: int) -> Iterator[list[Message]]:
    rng, names = random.Random(seed), list(people)
    fame = list(itertools.accumulate(1 / (FAMOUS + rank) for rank in range(len(names))))
    for _ in range(count):
        messages = [("system", chatter(rng))] if rng.random() < 0.3 else []
        if rng.random() < 0.3:
            messages += [("user", chatter(rng)), ("assistant", chatter(rng))]
        for name in rng.choices(names, cum_weights=fame, k=6):
            messages += exchange(name, people[name], rng)
        yield messages
