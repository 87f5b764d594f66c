"""The grammar and the validator against the jsonschema package, on random schemas and values."""

import json
import random
import subprocess
from pathlib import Path

import jsonschema

DRIVER = Path(__file__).parent.parent / "build" / "schema_driver"
KEYS = ["a", "b", "ab", "é"]
SCALARS = [None, True, False, -1, 0, 1, 2, 3, 12, 0.5, 1.5, "", "a", "b", "ab", "ba", "é", "a\nb"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_value(rng, depth=2):
    kind = rng.random() if depth else 1
    if kind < 0.25:
        return [random_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    if kind < 0.55:
        return {key: random_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randint(0, 3))}
    return rng.choice(SCALARS)


def random_schema(rng, depth):
    """Listed properties come with a type and with `additionalProperties`, since silt assumes both otherwise."""

    def part():
        return random_schema(rng, depth - 1) if rng.random() < 0.85 else rng.random() < 0.7

    def parts():
        return [part() for _ in range(rng.randint(1, 3))]

    bound = rng.choice(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"])
    count = rng.choice(["min", "max"]) + rng.choice(["Length", "Items", "Properties"])
    plain = [
        lambda: {"type": rng.sample(TYPES, rng.randint(1, 4))},
        lambda: {"enum": rng.sample([*SCALARS, [1], {"a": 1}], 5)},
        lambda: {bound: rng.choice([0, 1, 1.5])},
        lambda: {"multipleOf": rng.choice([0.5, 2, 3])},
        lambda: {count: rng.randint(0, 2)},
        lambda: {"pattern": rng.choice(["^a", "b", "^.$", "^(?!a)"])},
        lambda: {"required": rng.sample(KEYS, rng.randint(1, 2))},
        lambda: {"uniqueItems": True},
        lambda: {"dependentRequired": {rng.choice(KEYS): [rng.choice(KEYS)]}},
    ]
    nested = [
        lambda: {
            "type": ["object", rng.choice(TYPES[:-1])],
            "properties": {key: part() for key in rng.sample(KEYS, 2)},
            "additionalProperties": part(),
        },
        lambda: {"patternProperties": {"^a": part(), "b$": part()}},
        lambda: {"prefixItems": parts()},
        lambda: {"contains": part(), **rng.choice([{}, {"minContains": 2}, {"maxContains": 1}])},
        lambda: {rng.choice(["items", "additionalProperties", "propertyNames", "not"]): part()},
        lambda: {rng.choice(["unevaluatedItems", "unevaluatedProperties"]): part()},
        lambda: {rng.choice(["allOf", "anyOf", "oneOf"]): parts()},
        lambda: {rng.choice(["anyOf", "oneOf"]): parts()},
        lambda: {"if": part(), "then": part(), "else": part()},
        lambda: {"dependentSchemas": {rng.choice(KEYS): part()}},
    ]
    makers = rng.choices(plain + 2 * nested if depth else plain, k=rng.randint(1, 2))
    return {keyword: value for make in makers for keyword, value in make().items()}


def test_no_valid_value_is_barred_and_no_invalid_one_passes():
    rng = random.Random(1)
    cases = [(random_schema(rng, 2), [random_value(rng) for _ in range(30)]) for _ in range(400)]
    lines = [
        json.dumps({"schema": schema, "texts": [json.dumps(value, ensure_ascii=False) for value in values]})
        for schema, values in cases
    ]
    replies = subprocess.check_output([DRIVER], input="\n".join(lines), text=True).splitlines()
    invalid = written = 0
    for (schema, values), reply in zip(cases, replies, strict=True):
        reference = jsonschema.Draft202012Validator(schema)
        for value, (can_write, passes) in zip(values, json.loads(reply), strict=True):
            assert passes == reference.is_valid(value), (schema, value)
            assert can_write or not passes, (schema, value)
            invalid += not passes
            written += can_write and not passes
    assert invalid > 2000
    assert written < invalid / 20
