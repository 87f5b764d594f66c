"""Sends 30 requests with 5 tools to a trained model, without constraints, and counts the calls that parse.

The requests are model-written. Each needs one of the tools.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jsonschema

from served import Served

TEXT, NUMBER, WHOLE = {"type": "string"}, {"type": "number"}, {"type": "integer"}
TOOLS: dict[str, tuple[str, dict[str, Any]]] = {
    "get_weather": ("The weather forecast", {"city": TEXT, "days": WHOLE}),
    "convert_money": ("Converts between currencies", {"amount": NUMBER, "source": TEXT, "target": TEXT}),
    "write_file": ("Writes a file", {"path": TEXT, "content": TEXT}),
    "send_email": ("Sends an email", {"to": {"type": "array", "items": TEXT}, "subject": TEXT}),
    "set_light": ("Switches a room's light", {"room": TEXT, "on": {"type": "boolean"}}),
}
REQUESTS = {
    "get_weather": [
        "What is the weather in Oslo for the next 3 days?",
        "Give me a one-day forecast for São Paulo.",
        "Will it rain in Zürich in the next five days?",
        "Forecast for 東京, 2 days.",
        "I am in Cape Town for a week. What weather should I expect?",
        "Quel temps fera-t-il à Lyon ces quatre prochains jours ?",
    ],
    "convert_money": [
        "Convert 100 USD to EUR.",
        "How much is 12.50 pounds in yen?",
        "I have 3,000 Swiss francs. What is that in dollars?",
        "Change half a million rupees into euros.",
        "What are 0.99 CAD in AUD?",
        "Wie viel sind 80 Euro in Kronen (SEK)?",
    ],
    "write_file": [
        "Write 'hello' to a.txt.",
        'Create hi.py, which prints "Hi".',
        "Save the lines one, two and three, each on its own line, to list.txt.",
        'Put {"debug": true} into config.json.',
        "Write <p>Welcome</p> to index.html.",
        r"Store the pattern ^\d+$ in pattern.txt.",
    ],
    "send_email": [
        "Email ann@example.com with the subject Lunch.",
        "Send a mail titled 'Report' to bo@example.com and cy@example.com.",
        'Mail di@example.com, subject: It\'s "done".',
        "Tell ed@example.com by email that the meeting has moved.",
        "Invite a@example.com, b@example.com and c@example.com to the party by email.",
        "Envía un correo a flor@example.com con el asunto Mañana.",
    ],
    "set_light": [
        "Turn on the kitchen light.",
        "Switch the bedroom light off.",
        "It is too dark in the hall. Fix that.",
        "Lights out in the garage.",
        "Turn on the lights in the study and in the attic.",
        "Spegni la luce in cucina.",
    ],
}
MARKUP = ("tool_call", "<function", '"arguments"', '"parameters"')


def schema_of(name: str) -> dict[str, Any]:
    properties = TOOLS[name][1]
    return {"type": "object", "properties": properties, "required": list(properties)}


def judge(message: dict[str, Any], wanted: str) -> str:
    calls = [call["function"] for call in message.get("tool_calls", [])]
    if any(mark in (message["content"] or "") for mark in MARKUP):
        return "not parsed"
    for call in calls:
        try:
            arguments = json.loads(call["arguments"])
        except ValueError:
            return "not parsed"
        if call["name"] != wanted or not jsonschema.Draft202012Validator(schema_of(wanted)).is_valid(arguments):
            return "parsed, but the wrong tool or types"
    return "parsed and right in tool and types" if calls else "no call"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--silt", type=Path, default=Path(__file__).parent.parent / "build/silt")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    tools = [
        {"type": "function", "function": {"name": name, "description": about, "parameters": schema_of(name)}}
        for name, (about, _) in TOOLS.items()
    ]
    cases = [(name, request) for name, requests in REQUESTS.items() for request in requests]
    threads = ["--threads", arguments.threads] if arguments.threads else []
    with Served(arguments.silt, arguments.model, "--no-pocket", "--parallel", len(cases), *threads) as server:

        def ask(case: tuple[str, str], max_tokens: int = 120) -> str:
            reply = server.chat(case[1], tools=tools, temperature=0, enable_thinking=False, max_tokens=max_tokens)
            message = reply["choices"][0]["message"]
            verdict = "cut off" if reply["choices"][0]["finish_reason"] == "length" else judge(message, case[0])
            if max_tokens > 1:
                print(f"{verdict}: {case[1]} {json.dumps(message, ensure_ascii=False)}", flush=True)
            return verdict

        ask(cases[0], 1)  # saves the state after the tools for all
        with ThreadPoolExecutor(len(cases)) as pool:
            verdicts = list(pool.map(ask, cases))
    print(json.dumps({verdict: verdicts.count(verdict) for verdict in sorted(set(verdicts))}))


if __name__ == "__main__":
    main()
