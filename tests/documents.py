"""Reads text and files through the document driver."""

import json
import os
import subprocess

import pytest

from conftest import BINARY, ROOT

DRIVER = BINARY.parent / "document_driver"
TEAM = ROOT / "tests/data/documents/team.md"  # model-written
TOOLS = ROOT / "build/document-tools/bin"


class RefusedError(Exception):
    pass


class Document:
    def __init__(self, *paths, typed="", **options):
        done = subprocess.run([DRIVER, *paths], input=typed.encode(), capture_output=True, timeout=300, **options)
        if done.returncode == 1:
            raise RefusedError(done.stderr.decode())
        assert (done.returncode, done.stderr) == (0, b"")
        value = json.loads(done.stdout)
        self.passages, self.sources = value["passages"], value["sources"]
        self.skipped = [(line["line"], line["text"], line["reason"]) for line in value["skipped"]]
        self.skipped_files = [line["source"] for line in value["skipped"] if line["line"] == 0]
        self.texts = self.column("text")

    def column(self, name):
        return [passage[name] for passage in self.passages]


def typed(text):
    return Document(typed=text)


def saved(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Document(path)


def refusal(path, content):
    with pytest.raises(RefusedError) as caught:
        saved(path, content)
    return str(caught.value)


def tool(name):
    """The path of a program that ./test --documents installs. Without it, the test is skipped."""
    if not (TOOLS / name).exists():
        pytest.skip(f"./test --documents installs {name}")
    return TOOLS / name


def with_path(folder):
    """An environment that finds only the programs in that folder."""
    return {**os.environ, "PATH": str(folder)}
