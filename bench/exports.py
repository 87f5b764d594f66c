"""Teaches a model some rows, exports it, and compares its answers in another engine with those that silt gives.

A GGUF goes to llama.cpp (the package llama-cpp-python), an MLX folder to mlx-lm, and any other to transformers.
The rows are those of learning.py.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import lessons
from learning import ROOT, answer, asked
from lessons import Conversation
from served import Served

REPLY_TOKENS = 64  # as in learning.py
BATCH = 50


def in_llama_cpp(model: Path, conversations: list[Conversation]) -> list[str]:
    import llama_cpp

    engine = llama_cpp.Llama(str(model), verbose=False)
    replies = (engine.create_chat_completion(each, temperature=0, max_tokens=REPLY_TOKENS) for each in conversations)
    return [reply["choices"][0]["message"]["content"] for reply in replies]


def in_mlx_lm(model: Path, conversations: list[Conversation]) -> list[str]:
    """The weights are unpacked first, as MLX's products with packed ones are very slow without a GPU."""
    import mlx.core as mx
    import mlx_lm

    loaded: Any = mlx_lm.load(str(model))
    engine, tokenizer = loaded
    engine.set_dtype(mx.float32)
    engine = mlx_lm.utils.dequantize_model(engine)
    prompts = [tokenizer.apply_chat_template(each, add_generation_prompt=True) for each in conversations]
    return list(mlx_lm.batch_generate(engine, tokenizer, prompts, max_tokens=REPLY_TOKENS).texts)


def in_transformers(model: Path, conversations: list[Conversation]) -> list[str]:
    import transformers

    engine = transformers.pipeline("text-generation", str(model), dtype="float32")
    engine.tokenizer.padding_side = "left"
    replies = engine(conversations, do_sample=False, max_new_tokens=REPLY_TOKENS, batch_size=BATCH)
    return [reply[0]["generated_text"][-1]["content"] for reply in replies]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("pocket", type=Path, help="the rows are taught into this file, unless it exists")
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--silt", type=Path, default=ROOT / "build/silt")
    options = parser.parse_args()

    def silt(command: str, *arguments: Any) -> None:
        line = [options.silt, command, options.model, *arguments, "--pocket", options.pocket]
        subprocess.run([*line, "--device", options.device], stdout=subprocess.DEVNULL, check=True)

    lesson = lessons.rows(options.data, "1", options.rows)
    trials = [trial for trial in lesson.trials if trial.kind == "as taught"]
    conversations = [asked(trial.question) for trial in trials]
    if options.model.is_file():
        engine = in_llama_cpp
    else:
        packed = "quantization" in json.loads((options.model / "config.json").read_text())
        engine = in_mlx_lm if packed else in_transformers
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if not options.pocket.exists():
            (folder / "rows.jsonl").write_text(lesson.content, encoding="utf-8")
            silt("teach", "--file", folder / "rows.jsonl")
        silt("export", folder / options.model.name, "--no-check")
        theirs = engine(folder / options.model.name, conversations)
    with Served(options.silt, options.model, "--pocket", options.pocket, "--device", options.device) as server:
        ours = answer(server, conversations)
    for name, replies in ("in_silt", ours), (engine.__name__, theirs):
        right = sum(trial.is_hit(reply) for trial, reply in zip(trials, replies, strict=True))
        print(f"{name.replace('_', ' ', 1):20}{100 * right / len(trials):6.1f}%")


if __name__ == "__main__":
    main()
