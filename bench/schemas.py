"""Sends schemas as `response_format`: how many are accepted, and whether the replies that finish are valid.

The file has a JSON object on each line, with the schema under "schema", and may be gzipped. The judge is the jsonschema
package, in the schema's own draft and with its format checks. It gets numbers as decimals, since in doubles 0.07 is no
multiple of 0.01.
"""

import argparse
import collections
import decimal
import gzip
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jsonschema

from served import Served

QUESTION = "Write a short example of the JSON that I need."


def read_json(written: str) -> Any:
    return json.loads(written, parse_float=decimal.Decimal)


def find_error(schema: Any, reply: str) -> str:
    """Empty for a valid reply."""
    draft = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    validator = draft(read_json(json.dumps(schema)), format_checker=draft.FORMAT_CHECKER)
    try:
        with decimal.localcontext(prec=1000):
            validator.validate(read_json(reply))
    except (json.JSONDecodeError, jsonschema.ValidationError) as error:
        return str(error).splitlines()[0]
    return ""


def attempt(server: Served, options: argparse.Namespace, seed: int, schema: Any) -> tuple[str, str]:
    """The outcome, and its cause if it is a bad one."""
    body = {
        "messages": [{"role": "user", "content": QUESTION}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "example", "schema": schema}},
        "max_tokens": options.tokens,
        "temperature": options.temperature,
        "seed": seed,
        "enable_thinking": False,
    }
    response, content = server.attempt("/v1/chat/completions", body)
    if response.status != 200:
        return "refused" if response.status == 400 else "failed", content["error"]["message"]
    choice = content["choices"][0]
    if choice["finish_reason"] != "stop":
        return "cut off", ""
    try:
        error = find_error(schema, choice["message"]["content"])
    except re.error as unreadable:
        return "not judged", f"Python cannot read a pattern: {unreadable}"
    return "invalid" if error else "valid", error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("schemas", type=Path)
    parser.add_argument("--silt", type=Path, default=Path(__file__).parent.parent / "build/silt")
    parser.add_argument("--tokens", type=int, default=300, help="of a reply, at most")
    parser.add_argument("--temperature", type=float, default=0.7)
    parser.add_argument("--every", type=int, default=1, help="takes only every nth schema")
    options, model_options = parser.parse_known_args()

    data = options.schemas.read_bytes()
    lines = (gzip.decompress(data) if options.schemas.suffix == ".gz" else data).splitlines()
    numbered = list(enumerate(lines, 1))[:: options.every]
    counts: collections.Counter[str] = collections.Counter()
    with Served(options.silt, options.model, *model_options) as server, ThreadPoolExecutor(16) as pool:
        outcomes = pool.map(lambda row: attempt(server, options, row[0], json.loads(row[1])["schema"]), numbered)
        for (number, _), (outcome, cause) in zip(numbered, outcomes, strict=True):
            counts[outcome] += 1
            if cause:
                print(f"line {number}, {outcome}: {cause[:200]}", flush=True)

    accepted = len(numbered) - counts["refused"]
    finished = counts["valid"] + counts["invalid"] + counts["not judged"]
    print(f"accepted: {accepted} of {len(numbered)} ({accepted / len(numbered):.1%})")
    print(f"finished: {finished}; cut off at {options.tokens} tokens: {counts['cut off']}; failed: {counts['failed']}")
    print(f"valid: {counts['valid']} of {finished}; not judged: {counts['not judged']}")
    raise SystemExit(1 if counts["invalid"] else 0)


if __name__ == "__main__":
    main()
