"""Loads `silt serve` with clients that chat, hang up, send nonsense, teach and forget, and checks every reply.

A reply without the pocket must equal the one that the idle server gave. At the end the server is killed, and every
fact that was reported saved and not forgotten must be in its file. Exits with 1 if anything is wrong.
"""

import argparse
import collections
import itertools
import json
import random
import re
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from served import Served

CHAT = "/v1/chat/completions"
TOPICS = ["rain", "the moon", "bread", "a violin", "Rome", "owls", "chess", "tea", "glass", "a bridge", "salt", "ice"]
PEOPLE = {"Pegu Sader": "ferret", "Bufe Tasor": "goat", "Pogu Vison": "parrot"}  # also for train_hybrid.py's models
NONSENSE = [b"{", b"[" * 5000, b"\xff", b'{"messages": 1}', b'{"messages": [{"role": "user"}], "n": 3}']
SCHEMA = {"type": "object", "properties": {"good": {"type": "boolean"}}, "required": ["good"]}


def question(number: int) -> dict[str, Any]:
    body = {"messages": [{"role": "user", "content": f"Tell me about {TOPICS[number]}."}], "max_tokens": 4 + number}
    shape = {"response_format": {"type": "json_object", "schema": SCHEMA}} if number % 4 == 3 else {}
    return {**body, **shape, "temperature": number % 2, "seed": number, "enable_thinking": False, "pocket": False}


class Soak:
    def __init__(self, server: Served, seconds: float) -> None:
        self.server = server
        self.expected = [server.call(CHAT, question(number))["choices"][0]["message"] for number in range(len(TOPICS))]
        self.end = time.monotonic() + seconds
        self.saved: set[str] = set()

    def reply(self, rng: random.Random, number: int) -> str:
        same = self.server.call(CHAT, question(number))["choices"][0]["message"] == self.expected[number]
        return "replies" if same else "WRONG replies"

    def streamed(self, rng: random.Random, number: int) -> str:
        chunks = self.server.events(CHAT, {**question(number), "stream": True})
        content = "".join(chunk["choices"][0]["delta"].get("content", "") for _, chunk in chunks)
        return "replies" if content == self.expected[number]["content"] else "WRONG replies"

    def novel(self, rng: random.Random, number: int) -> str:
        """With the pocket, and a prompt that pushes others out of the cache."""
        usage = self.server.chat(f"Is {rng.getrandbits(20)} large?", max_tokens=2, ignore_eos=True)["usage"]
        return "new prompts" if usage["completion_tokens"] == 2 else "WRONG lengths"

    def hang_up(self, rng: random.Random, number: int) -> str:
        with self.server.send(CHAT, {**question(number), "max_tokens": 1000, "stream": number % 2 == 0}):
            time.sleep(rng.random())
        return "hang-ups"

    def nonsense(self, rng: random.Random, number: int) -> str:
        return "refusals" if self.server.attempt(CHAT, rng.choice(NONSENSE))[0].status == 400 else "WRONG statuses"

    def client(self, seed: int) -> list[str]:
        rng, outcomes = random.Random(seed), []
        while time.monotonic() < self.end:
            act = rng.choice([self.reply, self.streamed, self.novel, self.hang_up, self.nonsense])
            outcomes.append(act(rng, rng.randrange(len(TOPICS))))
        return outcomes

    def teacher(self) -> list[str]:
        outcomes = []
        for name, pet in itertools.takewhile(lambda _: time.monotonic() < self.end, itertools.cycle(PEOPLE.items())):
            if len(self.saved) > 1:
                told = dict(self.server.events(f"/v1/slide/fact/{self.saved.pop()}", method="DELETE"))
                outcomes.append("facts forgotten" if "forgot" in told else f"WRONG forgetting: {told}")
            rows = f"subject,question,answer\n{name},What pet does {name} have?,{pet}\n"
            told = dict(self.server.events("/v1/slide/learn", {"text": rows, "source": "pets.csv"}))
            outcomes.append("lessons" if "saved" in told else f"WRONG lesson: {told}")
            if "saved" in told and told["learned"]["recalled"]:
                self.saved.add(told["learned"]["id"])
        return outcomes

    def memory(self) -> list[float]:
        """Megabytes, twice a second."""
        samples = []
        while time.monotonic() < self.end:
            status = Path(f"/proc/{self.server.process.pid}/status").read_text()
            samples.append(int(re.findall(r"RssAnon:\s*(\d+)", status)[0]) / 1000)
            time.sleep(0.5)
        return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--silt", type=Path, default=Path(__file__).parent.parent / "build/silt")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--clients", type=int, default=32)
    options, others = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        pocket = ["--pocket", f"{folder}/pocket"]
        with Served(options.silt, options.model, "--slide", "--cache-mb", 50, *pocket, *others, key="soak") as server:
            soak = Soak(server, options.seconds)
            with ThreadPoolExecutor(options.clients + 2) as pool:
                teacher, memory = pool.submit(soak.teacher), pool.submit(soak.memory)
                outcomes = collections.Counter(itertools.chain(*pool.map(soak.client, range(options.clients))))
            outcomes.update(teacher.result())
            server.wait_for("replies_running", 0)
        stored = json.loads(subprocess.check_output([options.silt, "facts", options.model, "--json", *pocket]))["facts"]
    outcomes["facts kept" if {fact["id"] for fact in stored} == soak.saved else "WRONG facts"] = len(stored)
    if reports := [line for line in server.log if "Sanitizer" in line]:
        outcomes["WRONG: sanitizer reports"] = len(reports)
        print("".join(line for line in server.log if not line.startswith("silt: ")))
    print(", ".join(f"{count} {name}" for name, count in outcomes.items()))
    samples = memory.result()
    fifths = [samples[len(samples) * part // 5 : len(samples) * (part + 1) // 5] for part in range(5)]
    print("median MB in each fifth of the time:", *(f"{statistics.median(fifth):.0f}" for fifth in fifths))
    raise SystemExit(any(name.startswith("WRONG") for name in outcomes))


if __name__ == "__main__":
    main()
