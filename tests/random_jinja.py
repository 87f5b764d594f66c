"""Seeded random Jinja sources and conversations, to compare two template engines on."""

import random
import re
from typing import Any

WORDS = [
    "",
    " ",
    "a",
    "B c",
    "\n",
    " x\ty \n",
    "é😀",
    "Straße ΟΔΟΣ",
    "it's",
    '"q"',
    "<b>&",
    "a,b,,c",
    "12",
    "\u3000\x1f\\",
]
VARIABLES = {
    "s": " Hé, 😀 <w>\r\n'x'\x7f\u200b ",
    "n": 3,
    "f": [0.1, 1e16, 1e-5, -0.0, 123456.789, 1e15],
    "words": ["b", "A", "c", "a"],
    "d": {"b": 1, "A": [None, True], "items": "i", "pop": 2, "k": {}},
    "rows": [{"k": "x", "v": 2}, {"k": "Y", "v": 1}, {"k": "x"}],
}

# A capital letter after $ stands for one of that rule's forms; rules end in their leaves once the depth is used up.
LEAVES = {
    "S": ["s", "rows[1].k", "words.0", *map(repr, WORDS), r"'\x41\u00e9\101\q'"],
    "N": ["n", "0", "1", "2", "-1", "-3", "7", "true"],
    "L": ["words", "rows", "f", "[]", "[3, 1, 2]"],
    "D": ["d", "rows[0]", "{}"],
    "A": ["$S", "$N", "$L", "$D", "none", "missing", "2.5", "false", "a", "b", "ns.v"],
    "V": ["a", "b", "n"],
    "W": ["", "", " ", "\n", "  \n  ", "\r\n", "x ", "\n\t"],
    "<": ["{% ", "{% ", "{%- ", "{%+ "],
    ">": [" %}", " %}", " -%}", " +%}"],
    "B": [
        "$W{{ $A }}$W",
        "$W{{- $V -}}$W",
        "$W{{ $V }}",
        "$W{# c #}$W",
        "$W{#- c -#}$W",
        "$W$<set $V = $A$>$W",
    ],
}
FORMS = {
    "S": """$S + $S; $A ~ $A; ($S)|trim; ($A)|string; ($A)|tojson; ($A)|tojson(indent=$N); ($S)[$N]; ($S)[$N:$N];
        ($A)|tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')); ($S)[::$N]; ($S)|upper; ($S).lower();
        ($S)|capitalize; ($S).strip($S); ($S).lstrip(); ($S).rstrip($S); ($S).replace($S, $S); ($S)|replace($A, $A, $N);
        ($L)|join($S); ($S).join($L); ($S) * ($N); ($S)|indent($N, $A, $A); ($S)|safe + $S; '{}={}'.format($A, $A);
        ($S)|reverse; rows|join(attribute='k')""",
    "N": """$N + $N; $N - $N; $N * $N; $N // $N; $N % $N; -($N); ($A)|length; ($A)|int; ($A)|float; ($N)|abs;"""
    """ ($S).find($S); $N + $N * $N""",
    "L": """[$A, $A]; ($A,); $L + $L; ($L)[$N:]; ($L)[$N:$N:$N]; ($S).split(); ($S).split($S); ($S).split(none, $N);
        ($S).split($S, $N); ($S).splitlines(); ($A)|list; ($L)|sort; ($L)|sort(reverse=true, attribute='k');
        ($L)|unique|list; ($L)|reverse|list; ($L)|select|list; ($L)|reject('string')|list; ($L)|select('in', $A)|list;
        ($L)|map('trim')|list; ($L)|map(attribute='v', default=$A)|list; ($L)|selectattr('k', 'equalto', $S)|list;
        ($L)|rejectattr('v')|list; ($D)|dictsort; ($D)|items|list; ($D).keys()|list; ($D).items()|list; range($N)|list;
        range($N, $N, $N)|list""",
    "D": "{$S: $A, $N: $A}; {'k': {'v': $A}}; dict($D, k=$A)",
    "A": """$S; $S; $N; $L; $D; $A and $A; $A or $A; not $A; ($A if $A); ($A if $A else $A); $A == $A; $A != $A;
        $N < $N <= $N; $S >= $S; $L > $L; $A in $A; $A not in $L; ($A)[$A]; ($A).k; ($D).pop; ($D).get($A);
        ($D).get($S, $A); ($D)['items'] is string; ($A).items is defined; ($A)|default($A); ($A)|d($A, true);
        ($A)|first; ($A)|last; ($L)|min; ($L)|max; $N / $N; f[$N] * $N; $A + $A; ($S).startswith($S);
        ($S).endswith(($S, $S)); ($A) is defined; ($A) is not none; ($A) is string; ($A) is number; ($A) is integer;
        ($A) is mapping; ($A) is iterable; ($A) is sequence; ($A) is boolean; ($A) is false; ($A) is callable;
        ($N) is odd; ($N) is divisibleby 3; ($A) is sameas true; (($L)|select) is sequence; not ($L)|select""",
    "B": """$B$B; $B$B$B; $W$<if $V$>$B$<elif $A$>$B$<else$>$B$<endif$>$W; $W$<for $V in $L$>$B$<endfor$>$B;
        $<for $V in $L if ns.v != 1$>{{ loop.index }}{{ loop.previtem }}$B$<else$>$B$<endfor$>;
        $<for a, b in ($D).items()$>{{ loop.last }}{{ loop.revindex }}{{ loop.nextitem }}$B$<endfor$>;
        $<for $V in $L$>$B$<if $A$>$<break$>$<elif $V$>$<continue$>$<endif$>$B$<else$>$B$<endfor$>;
        $<set ns.v = $N$>$B; $<set $V$>$B$<endset$>$B; $<filter upper$>$B$<endfilter$>; $<set a, b = $A, $A$>$B;
        $<generation$>$B$<endgeneration$>$B; $<macro m(a, b=$A)$>$B$<endmacro$>$B{{ m($A) }}{{ m(b=$A) }}""",
}


def expand(rng: random.Random, rule: str, depth: int) -> str:
    branches = depth > 0 and rule in FORMS
    form = rng.choice(FORMS[rule].split(";")).strip() if branches else rng.choice(LEAVES[rule])
    return re.sub(r"\$(.)", lambda match: expand(rng, match[1], depth - rng.randint(1, 2)), form)


def expression(rng: random.Random) -> str:
    return "{% set ns = namespace(v=0) %}{{ " + expand(rng, "A", 3) + " }}"


def statements(rng: random.Random) -> str:
    """They read n first: Jinja2 hides a passed variable from inner blocks if its first use is to be set."""
    return "{% set ns = namespace(v=0) %}{{ n }}" + expand(rng, "B", 3)


def conversation(rng: random.Random, marker: str) -> dict[str, Any]:
    """Arguments for apply_chat_template. `marker` appears wherever a client can put text."""

    def say() -> str:
        phrases = [
            *WORDS,
            marker,
            marker,
            "<think>\nHm.\n</think>\n\n",
            "<tool_response>r</tool_response>",
        ]
        return "".join(rng.choices(phrases, k=rng.randint(1, 4)))

    def call(number: int) -> dict[str, Any]:
        values = [
            say(),
            7,
            2.5,
            True,
            None,
            [1, say()],
            {"deep": {say(): 1e-7}},
            2**64 - 1,
        ]
        arguments = {key: rng.choice(values) for key in rng.sample(["city", "days", marker], rng.randint(0, 3))}
        return {
            "id": f"call{number:05}",
            "type": "function",
            "function": {"name": "weather", "arguments": arguments},
        }

    def reply(**fields: Any) -> dict[str, Any]:
        reasoning = {"reasoning_content": "So " + say()} if rng.random() < 0.5 else {}
        return {"role": "assistant", "content": say(), **reasoning, **fields}

    properties = {
        "city": {"type": "string", "description": say(), "enum": ["Zürich", marker]},
        "days": {
            "type": "array",
            "description": "When",
            "items": {"type": "integer"},
            "default": [1],
        },
    }
    parameters = {"type": "object", "properties": properties, "required": ["city"]}
    tool = {
        "type": "function",
        "function": {"name": "weather", "description": say(), "parameters": parameters},
    }
    with_tools = rng.random() < 0.5
    messages = [{"role": "system", "content": say()}] if rng.random() < 0.5 else []
    for _ in range(rng.randint(1, 3)):
        messages.append({"role": "user", "content": say()})
        if with_tools and rng.random() < 0.6:
            calls = [call(number) for number in range(rng.choice([1, 1, 2]))]
            messages.append(reply(tool_calls=calls))
            messages += [
                {
                    "role": "tool",
                    "content": say(),
                    "tool_call_id": c["id"],
                    "name": "weather",
                }
                for c in calls
            ]
        messages.append(reply())
    prompting = rng.random() < 0.7
    switches = {
        "enable_thinking": [True, False],
        "preserve_thinking": [True, False],
        "reasoning_effort": ["low", "medium", "high"],
    }
    return {
        "messages": messages[:-1] if prompting else messages,
        "tools": [tool] * rng.randint(1, 2) if with_tools else None,
        "add_generation_prompt": prompting,
        **{name: rng.choice(values) for name, values in switches.items() if rng.random() < 0.4},
    }
