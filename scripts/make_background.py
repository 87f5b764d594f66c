"""Writes src/learn/train/background.jsonl: varied chat, sampled from SmolLM2-135M-Instruct (Apache-2.0).

The learner reads it to find out what ordinary text looks like inside a model. Nothing in it needs to be true.
"""

import json
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OPENINGS = (
    "Who|What|Where|When did|Why|How many|How do I|In which|Which|Tell me about|My|Our|I|Can you|Write|Please|The|Is"
)
REQUESTS = [
    "List ten little-known people and where they were born.",
    "List ten villages around the world.",
    "List ten foreign films with their directors.",
    "Name some rivers, mountains and islands, with their countries.",
    "Write a news story.",
    "Write a sports report with names and scores.",
    "Write a short story with dialogue.",
    "Write an encyclopedia entry on a forgotten politician.",
    "Write a Python class.",
    "Write a Python function that parses a file.",
    "Write a C function with pointers.",
    "Write a JavaScript module.",
    "Write a shell script.",
    "Write an SQL query, and then a JSON configuration.",
    "Write a clause of a contract.",
    "Write the terms of service for a web site.",
    "Write an e-mail to a colleague about a deadline.",
    "Write a timetable with dates, times and addresses.",
    "Give me a recipe.",
    "Solve an algebra problem step by step.",
    "Explain a result from chemistry or medicine.",
    "Escribe un párrafo sobre la historia de una ciudad.",
    "Schreibe einen Absatz über einen Komponisten.",
    "Écris un paragraphe sur un musée.",
]


def main() -> None:
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)

    def go_on(prompts: list[str], tokens: int) -> list[str]:
        batch = tokenizer(prompts, return_tensors="pt", padding=True)
        sampled = model.generate(**batch, max_new_tokens=tokens, do_sample=True, temperature=1.0, top_k=200)
        return [text.replace("\ufffd", "") for text in tokenizer.batch_decode(sampled[:, -tokens:], True)]

    def exchanges(questions: list[str], tokens: int) -> list[dict[str, str]]:
        replies = go_on([f"<|im_start|>user\n{q}<|im_end|>\n<|im_start|>assistant\n" for q in questions], tokens)
        return [{"user": q, "assistant": reply.strip()} for q, reply in zip(questions, replies, strict=True)]

    openings = OPENINGS.split("|") * 12
    endings = go_on([f"<|im_start|>user\n{opening}" for opening in openings], 28)
    questions = [(opening + ending).strip() for opening, ending in zip(openings, endings, strict=True)]
    rows = exchanges(questions, 24) + exchanges(REQUESTS * 8, 104)
    out = Path(__file__).parent.parent / "src/learn/train/background.jsonl"
    out.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")


if __name__ == "__main__":
    main()
