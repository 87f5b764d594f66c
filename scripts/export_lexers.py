"""Writes the rules of some of Pygments' lexers as a C++ source, for src/render/highlight.cpp. The build runs this.

A lexer is a pushdown automaton whose transitions are regular expressions. The source holds one JSON object:

    patterns   in PCRE2's syntax
    states     for each a list of rules [pattern, action, steps]
    languages  from each name of a language to its first state

An action is a colour, a list of actions for the pattern's groups, or {"stack": states} to lex the match again from
there. A step is a state to push, POP or REPEAT.
"""

import argparse
import importlib.metadata
import inspect
import json
import re
from pathlib import Path
from typing import Any

from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String

LANGUAGES = [
    *("bash", "c", "cmake", "cpp", "csharp", "css", "cuda", "dart", "diff", "docker", "go", "graphql", "haskell"),
    *("html", "ini", "java", "javascript", "json5", "jsx", "julia", "kotlin", "lua", "nginx", "php", "powershell"),
    *("protobuf", "python", "r", "rust", "sql", "swift", "tex", "toml", "tsx", "typescript", "xml", "yaml", "zig"),
]
FURTHER_NAMES = {"json": "json5", "jsonc": "json5", "jsonl": "json5"}  # Pygments' JSON lexer is code, not rules
POP, REPEAT = -1, -2

# A token without an entry has the colour of its parent.
COLOURS = {
    Keyword: "keyword",
    Operator.Word: "keyword",
    Comment.Preproc: "keyword",
    Generic.Heading: "keyword",
    Keyword.Type: "type",
    Name.Builtin: "type",
    Name.Class: "type",
    Name.Exception: "type",
    Name.Function: "name",
    Name.Decorator: "name",
    Name.Tag: "name",
    Name.Label: "name",
    Generic.Subheading: "name",
    Name.Attribute: "variable",
    Name.Variable: "variable",
    String: "string",
    Comment.PreprocFile: "string",
    Number: "number",
    Keyword.Constant: "number",
    Comment: "comment",
    Generic.Inserted: "inserted",
    Generic.Deleted: "deleted",
}

# YAML's lexer counts indentation in code, to know whether a scalar goes on. Here each ends with its line.
ENDS_SCALAR = ("parse_block_scalar_indent", "parse_plain_scalar_indent")

OPTIONS = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}


def colour_of(token: Any) -> str:
    return next((COLOURS[kind] for kind in reversed(token.split()) if kind in COLOURS), "")


def to_pcre(pattern: re.Pattern[str]) -> str:
    def respell(escape: re.Match[str]) -> str:
        if escape[0][1] in "uU":
            return f"\\x{{{escape[0][2:]}}}"
        return {r"\Z": r"\z", r"\v": r"\x0b"}.get(escape[0], escape[0])

    options = "".join(letter for flag, letter in OPTIONS.items() if pattern.flags & flag)
    return f"(?{options})" + re.sub(r"\\(u.{4}|U.{8}|.)", respell, pattern.pattern)


class Tables:
    def __init__(self) -> None:
        self.patterns: dict[str, int] = {}
        self.numbers: dict[tuple[str, str], int] = {}
        self.states: list[list[Any]] = []

    def state(self, lexer: Any, name: str) -> int:
        key = lexer.name, name
        if key not in self.numbers:
            self.numbers[key] = len(self.states)
            self.states.append([])
            self.states[self.numbers[key]] = [self.rule(lexer, *rule) for rule in lexer._tokens[name]]
        return self.numbers[key]

    def rule(self, lexer: Any, match: Any, action: Any, change: Any) -> list[Any]:
        pattern = match.__self__
        if any(name in getattr(action, "__qualname__", "") for name in ENDS_SCALAR):
            pattern, action, change = re.compile("^", re.MULTILINE), None, -3 if change else -2
        names = ["#pop"] * -change if isinstance(change, int) else [change] if change == "#push" else change or []
        steps = [POP if name == "#pop" else REPEAT if name == "#push" else self.state(lexer, name) for name in names]
        return [self.patterns.setdefault(to_pcre(pattern), len(self.patterns)), self.action(lexer, action), steps]

    def action(self, lexer: Any, action: Any) -> Any:
        if not callable(action):
            return colour_of(action) if action else ""
        given = inspect.getclosurevars(action).nonlocals
        if action.__qualname__.startswith("bygroups."):
            return [self.action(lexer, each) for each in given["args"]]
        if action.__qualname__.startswith("using."):
            name = given.get("_other", lexer).aliases[0]
            inner = get_lexer_by_name(FURTHER_NAMES.get(name, name))
            return {"stack": [self.state(inner, state) for state in given["gt_kwargs"].get("stack", ["root"])]}
        return colour_of(given["token_class"]) if "token_class" in given else ""


def export() -> dict[str, Any]:
    tables = Tables()
    languages: dict[str, int] = {}
    for name in LANGUAGES:
        lexer = get_lexer_by_name(name)
        languages |= dict.fromkeys(lexer.aliases, tables.state(lexer, "php" if name == "php" else "root"))
    languages |= {name: languages[known] for name, known in FURTHER_NAMES.items()}
    licence = importlib.metadata.distribution("pygments").read_text("licenses/LICENSE")
    return {"licence": licence, "patterns": list(tables.patterns), "states": tables.states, "languages": languages}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    tables = json.dumps(export(), separators=(",", ":"))
    out.write_text(f'namespace silt {{\nextern const char* const lexer_tables = R"tables({tables})tables";\n}}\n')


if __name__ == "__main__":
    main()
