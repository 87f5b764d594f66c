"""Pocket files of random neurons, for tests that need facts but no lesson."""

import json
import os

import numpy as np
import safetensors.numpy


def write_pocket(path, info, texts, seed=0):
    """`info` is what `silt info --json` says of the model. The facts' ids are f0, f1 and so on."""
    subjects = {}
    for number, text in enumerate(texts):
        name = f"thing{number}"
        fact = {"id": f"f{number}", "text": text, "subject": name, "answer": "so", "reply": "It is so."}
        subjects[name] = {"facts": [{**fact, "questions": [f"What is {name}?"], "pinned": False}], "rivals": []}
    rng = np.random.default_rng(seed)
    rows = {"key": len(texts)} | dict.fromkeys(["gate", "up", "down"], 2 * len(texts))
    tensors = {name: rng.normal(0, 0.1, (count, info["width"])).astype(np.float32) for name, count in rows.items()}
    contents = json.dumps({"layer": 1, "subjects": subjects})
    metadata = {"format": "silt-pocket", "version": "1", "fingerprint": info["fingerprint"], "contents": contents}
    safetensors.numpy.save_file(tensors, f"{path}.new", metadata)
    os.replace(f"{path}.new", path)
