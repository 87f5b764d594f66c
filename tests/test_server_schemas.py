"""A model with random weights tries everything that a grammar allows, and jsonschema judges what comes of it."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

import vocabularies

TREE = {
    "type": "object",
    "properties": {"leaf": {"type": "boolean"}, "next": {"anyOf": [{"$ref": "#/$defs/tree"}, {"type": "null"}]}},
    "required": ["leaf"],
    "additionalProperties": False,
}
PATTERNS = [r"^[A-Z]{2}-\d{3}$", r"^(ab|[^\sa-z]){1,4}$", r"^\w{1,5}\.(py|é)?$", r'^["\\/]\S$']
NAMES = ["a", "name", "größe", "two words", "x.y"]


def random_schema(rng, depth):
    """Every text in it is bounded, since random weights never choose to end one."""
    low = rng.randint(-1000, 1000)
    leaves = [
        {"type": "boolean"},
        {"type": "integer"},
        {"type": ["number", "null"]},
        {"type": "integer", "minimum": low, "exclusiveMaximum": low + rng.randint(1, 500)},
        {"type": "number", "exclusiveMinimum": low / 100, "maximum": low / 100 + rng.choice([0.01, 1, 250])},
        {"type": "string", "minLength": rng.randint(0, 3), "maxLength": rng.randint(3, 9)},
        {"type": "string", "pattern": rng.choice(PATTERNS)},
        {"type": "string", "format": rng.choice(["uuid", "ipv4", "date", "date-time"])},
        {"enum": ["red", 'say "hi"', 2.5, None, [1, {"k": "é"}]]},
        {"const": "12"},
        {"$ref": "#/$defs/tree"},
    ]
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(leaves)
    parts = [random_schema(rng, depth - 1) for _ in range(3)]
    tagged = [
        {"type": "object", "properties": {"kind": {"const": kind}, "value": part}, "required": ["kind"]}
        for kind, part in enumerate(parts)
    ]
    return rng.choice(
        [
            random_object(rng, depth),
            {"type": "array", "items": parts[0], "minItems": rng.randint(0, 2), "maxItems": 3},
            {"type": "array", "prefixItems": parts, "items": False, "minItems": 2},
            {"anyOf": parts},
            {"oneOf": tagged},
            {"allOf": [tagged[0], {"properties": {"more": parts[1]}, "required": ["more"]}]},
        ]
    )


def random_object(rng, depth):
    properties = {name: random_schema(rng, depth - 1) for name in rng.sample(NAMES, rng.randint(0, 4))}
    required = [name for name in properties if rng.random() < 0.6]
    return {"type": "object", "properties": properties, "required": required}


def validate(written, schema):
    jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker()).validate(json.loads(written))


def sample(server, seed, **options):
    thinking = {"enable_thinking": seed % 2 == 0, "thinking_budget": 3}
    return server.chat("Go", seed=seed, temperature=1, top_k=0, top_p=1, max_tokens=2000, **thinking, **options)


def test_200_sampled_replies_fit_their_schemas(serve, babbler):
    server = serve(babbler)

    def check(seed):
        schema = {**random_schema(random.Random(seed), 2), "$defs": {"tree": TREE}}
        wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
        choice = sample(server, seed, response_format=wanted)["choices"][0]
        assert choice["finish_reason"] == "stop"
        assert ("reasoning_content" in choice["message"]) == (seed % 2 == 0)
        validate(choice["message"]["content"], schema)
        return choice["message"]["content"]

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(check, range(200)))) > 120


@pytest.mark.parametrize("template", ["qwen3_5_think", "qwen3"])
def test_forced_calls_fit_their_schemas(serve, babbler, tmp_path, template):
    (tmp_path / "t").write_text(vocabularies.chat_template(template))
    server = serve(babbler, "--chat-template", tmp_path / "t")

    def check(seed):
        rng = random.Random(seed)
        schemas = {name: {**random_object(rng, 2), "$defs": {"tree": TREE}} for name in "fg"}
        tools = [
            {"type": "function", "function": {"name": n, "parameters": s, "strict": True}} for n, s in schemas.items()
        ]
        named = {"type": "function", "function": {"name": "g"}}
        choice = sample(server, seed, tools=tools, tool_choice=named if seed % 3 else "required")["choices"][0]
        calls = [call["function"] for call in choice["message"]["tool_calls"]]
        assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)
        assert seed % 3 == 0 or [call["name"] for call in calls] == ["g"]
        for call in calls:
            validate(call["arguments"], schemas[call["name"]])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check, range(24)))
