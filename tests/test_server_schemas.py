"""A model with random weights tries everything that a grammar allows, and jsonschema judges what comes of it."""

import datetime
import ipaddress
import json
import random
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest

import vocabularies

TREE = {
    "type": "object",
    "properties": {"leaf": {"type": "boolean"}, "next": {"anyOf": [{"$ref": "#/$defs/tree"}, {"type": "null"}]}},
    "required": ["leaf"],
    "additionalProperties": False,
}
PATTERNS = [r"^[A-Z]{2}-\d{3}$", r"^(ab|[^\sa-z]){1,4}$", r"^\w{1,5}\.(py|é)?$", r'^["\\/]\S$', r"^(?=.*\d)\W?.{2}$"]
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
        {"type": "string", "format": rng.choice(["email", "ipv6"]), "maxLength": 12},
        {"type": "string", "pattern": "^[a-f]+-|x$", "minLength": 3, "maxLength": 6},
        {"type": "integer", "multipleOf": rng.choice([7, 250]), "minimum": low, "maximum": low + 500},
        {"type": "array", "items": {"enum": ["a", "ab", 1, 12]}, "uniqueItems": True, "minItems": 3},
        {"type": "object", "propertyNames": {"pattern": "^[a-c]$"}, "additionalProperties": {"type": "null"}},
        {"oneOf": [{"type": "integer", "maximum": 5}, {"type": "integer", "minimum": -5}]},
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


def response_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}


def strict_tool(name, parameters):
    return {"type": "function", "function": {"name": name, "parameters": parameters, "strict": True}}


def validate(written, schema):
    jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker()).validate(json.loads(written))


def sample(server, seed, **options):
    thinking = {"enable_thinking": seed % 2 == 0, "thinking_budget": 3}
    return server.chat("Go", seed=seed, temperature=1, top_k=0, top_p=1, max_tokens=2000, **thinking, **options)


def test_200_sampled_replies_fit_their_schemas(serve, babbler):
    server = serve(babbler)

    def check(seed):
        schema = {**random_schema(random.Random(seed), 2), "$defs": {"tree": TREE}}
        choice = sample(server, seed, response_format=response_format(schema))["choices"][0]
        assert choice["finish_reason"] == "stop"
        assert ("reasoning_content" in choice["message"]) == (seed % 2 == 0)
        validate(choice["message"]["content"], schema)
        return choice["message"]["content"]

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(check, range(200)))) > 120


@pytest.mark.parametrize("template", ["qwen3_5_think", "qwen3", "llama3_1", "smollm2"])
def test_forced_calls_fit_their_schemas(serve, babbler, tmp_path, template):
    (tmp_path / "t").write_text(vocabularies.chat_template(template))
    server = serve(babbler, "--chat-template", tmp_path / "t")

    def check(seed):
        rng = random.Random(seed)
        schemas = {name: {**random_object(rng, 2), "$defs": {"tree": TREE}} for name in "fg"}
        tools = [strict_tool(name, schema) for name, schema in schemas.items()]
        named = {"type": "function", "function": {"name": "g"}}
        choice = sample(server, seed, tools=tools, tool_choice=named if seed % 3 else "required")["choices"][0]
        calls = [call["function"] for call in choice["message"]["tool_calls"]]
        assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)
        assert seed % 3 == 0 or [call["name"] for call in calls] == ["g"]
        for call in calls:
            validate(call["arguments"], schemas[call["name"]])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check, range(12)))


class Order(pydantic.BaseModel):
    price: Annotated[float, pydantic.Field(multiple_of=0.25, gt=0, lt=100)]
    sizes: set[Literal["S", "M", "L"]]
    code: Annotated[str, pydantic.Field(pattern=r"^\p{Lu}+$", min_length=2, max_length=4)]
    packs: Annotated[int, pydantic.Field(multiple_of=6, gt=0, le=600)]
    place: tuple[bool, ipaddress.IPv6Address]
    id: pydantic.UUID4
    day: datetime.date


def test_pydantic_reads_the_replies_to_its_schema(serve, babbler):
    server = serve(babbler)
    schema = Order.model_json_schema()
    with ThreadPoolExecutor(8) as pool:
        for reply in pool.map(lambda seed: sample(server, seed, response_format=response_format(schema)), range(16)):
            Order.model_validate_json(reply["choices"][0]["message"]["content"])


GREEDY = {
    "messages": [{"role": "user", "content": "Go."}],
    "temperature": 0,
    "max_tokens": 40,
    "enable_thinking": False,
}


def test_a_reply_is_whatever_valid_value_the_model_wants_and_never_an_invalid_one(serve, scripted):
    server = serve(scripted("{", '"colour": "red"', "}", "<|im_end|>"))
    listed = {"type": "object", "properties": {"a": {"type": "string"}}}
    for schema in [
        {**listed, "additionalProperties": {"type": "string"}},
        {**listed, "additionalProperties": True},
        {**listed, "patternProperties": {"^col": {"pattern": r"^(?!$)\S+$"}}},
        {"$defs": {"n": {"x-hint": "a"}}, "properties": {"colour": {"$ref": "#/$defs/n", "x-hint": "b"}}},
        {"properties": {"colour": {"allOf": [{"enum": ["blue", "red"]}, {"enum": ["red", "green"]}]}}},
    ]:
        reply = server.call("/v1/chat/completions", {**GREEDY, "response_format": response_format(schema)})
        assert reply["choices"][0]["message"]["content"] == '{"colour": "red"}', schema

    unenforced = {**GREEDY, "response_format": response_format({"additionalProperties": {"pattern": r"(.)\1"}})}
    cut_short = {**GREEDY, "response_format": response_format({}), "stop": "red"}
    for body, cause in (unenforced, "/colour breaks 'pattern'"), (cut_short, "not valid JSON"):
        response, content = server.attempt("/v1/chat/completions", body)
        assert response.status == 422 and cause in content["error"]["message"]
        _, stream = server.attempt("/v1/chat/completions", {**body, "stream": True})
        assert cause in stream and '"finish_reason":"stop"' not in stream


@pytest.mark.parametrize(
    ("pieces", "text"),
    [
        (["<ul>\n", "<li>a</li>\n</ul>"], "<ul>\n<li>a</li>\n</ul>"),
        (['x = "', "</parameter>", '"\nprint(x)'], 'x = "</parameter>"\nprint(x)'),
        (["</parameter>"], ""),
        (["</parameter></function>x"], "</parameter></function>x"),
    ],
)
def test_strict_values_may_look_like_markup(serve, scripted, pieces, text):
    opening, closing = "\n<function=save>\n<parameter=text>\n", "\n</parameter>\n</function>\n"
    server = serve(scripted("<tool_call>", opening, *pieces, closing, "</tool_call>", "<|im_end|>"))
    for keywords in [{}, {"maxLength": 64}] + [{"minLength": 1}, {"pattern": r"\S"}] * (pieces[0][:2] != "</"):
        tools = [strict_tool("save", {"properties": {"text": {"type": "string", **keywords}}, "required": ["text"]})]
        for choice in "auto", "required":
            reply = server.call("/v1/chat/completions", {**GREEDY, "tools": tools, "tool_choice": choice})
            (call,) = reply["choices"][0]["message"]["tool_calls"]
            assert json.loads(call["function"]["arguments"]) == {"text": text}


def test_a_strict_tool_leaves_quoted_calls_alone(serve, scripted):
    pieces = ["Write:\n```\n", "<tool_call>", "\nanything\n", "</tool_call>", "\n```\nDone.", "<|im_end|>"]
    reply = serve(scripted(*pieces)).call("/v1/chat/completions", {**GREEDY, "tools": [strict_tool("f", {})]})
    assert reply["choices"][0]["message"]["content"] == "".join(pieces[:-1])


def test_other_replies_go_on_while_a_mask_is_made(serve, babbler):
    """The pattern's automaton has more states than the vocabulary has tokens. Progress is counted in tokens."""
    server = serve(babbler)
    schema = {"type": "string", "pattern": "^" + "".join(f"(?=.*[{letters}].{{90}}$)" for letters in "etaoinsrhl")}
    slow = {**GREEDY, "response_format": response_format(schema), "max_tokens": 2000, "stream": True, "temperature": 1}
    with server.send("/v1/chat/completions", slow):
        server.wait_for("replies_running", 1)
        before = server.metric("generated_tokens_total")
        server.call("/v1/completions", {"prompt": [100], "max_tokens": 60, "ignore_eos": True})
        assert server.metric("generated_tokens_total") - before < 60 + 30
        server.wait_for("replies_running", 1)
