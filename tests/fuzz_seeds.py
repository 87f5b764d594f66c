"""fuzz_seeds.py NAME FOLDER: writes valid inputs for scripts/fuzz to start from."""

import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import gguf_files
import pictures
import test_document_docx
import test_document_markup
import vocabularies
from documents import TEAM
from random_weights import SCALE_OFFSETS


def write_gguf(folder):
    settings = {"a": 1, "b": 2.5, "c": "text", "d": True, "e": [1, 2], "f": ["x", "y"], "g": [0.5]}
    rng = np.random.default_rng(0)
    for kind in SCALE_OFFSETS:
        tensors = {"packed": gguf_files.random_blocks(kind, (1, 256), 1, rng), "plain": np.ones((2, 4), np.float32)}
        gguf_files.Gguf("llama", settings | {"general.alignment": 32}, tensors).write(folder / kind.name)


def write_safetensors(folder):
    tensors = {"a": np.ones((2, 3), np.float32), "b": np.ones(4, np.float16), "c": np.ones((), np.int64)}
    save_file(tensors, folder / "three", {"format": "pt"})
    save_file({"empty": np.ones((0, 2), np.float32)}, folder / "empty")


def write_jinja(folder):
    for path in vocabularies.package_file("trl", "chat_templates").glob("*.jinja"):
        if "training" not in path.name and path.stat().st_size < 8000:
            (folder / path.name).write_bytes(path.read_bytes())


def write_document(folder):
    """The first byte picks the format, in the order of document_fuzz.cpp."""
    row = '{"subject": "Rex", "question": "Who?", "answer": 3.10}'
    word = test_document_docx
    body = (
        word.item("One", 1) + word.paragraph("A", word.run("b", "<strike/>")) + f"<tbl>{word.row('c', 'd') * 2}</tbl>"
    )
    docx = f"<document>{''.join(word.PARTS.values())}<body>{body}</body></document>"
    notes = TEAM.read_text()
    seeds = [notes, notes, test_document_markup.PAGE, 'T\na;b;c\n1;"2\n";3', row, f'{{"facts": [{row}]}}', docx]
    for kind, seed in enumerate(seeds):
        (folder / f"seed-{kind}").write_bytes(bytes([kind]) + seed.encode())


def write_image(folder):
    for name, data in pictures.every_kind((9, 7)).items():
        (folder / name).write_bytes(data)


if __name__ == "__main__":
    writers = {
        "gguf": write_gguf,
        "safetensors": write_safetensors,
        "jinja": write_jinja,
        "document": write_document,
        "image": write_image,
    }
    writers[sys.argv[1]](Path(sys.argv[2]))
