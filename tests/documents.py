"""Reads text and files through the document driver."""

import json
import subprocess

from conftest import BINARY, ROOT

DRIVER = BINARY.parent / "document_driver"
TEAM = ROOT / "tests/data/documents/team.md"  # model-written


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
