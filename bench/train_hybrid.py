#!/usr/bin/env python3
"""Trains a Qwen3.5 or a dense Qwen4 of a few million parameters to answer questions about invented people.

It writes a Hugging Face folder in BF16, for teach_hybrid.py. A GPU is used if there is one.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from invented_people import Message, conversations, invent_people

PEOPLE = 150
LENGTH = 128  # tokens; a conversation is cut off here
START, END, PADDING = "<|im_start|>", "<|im_end|>", "<|endoftext|>"
CHAT_TEMPLATE = (
    r"{% for message in messages %}{{ '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}"
    r"{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
QWEN35: dict[str, Any] = {
    "vocab_size": 1024,
    "hidden_size": 128,
    "intermediate_size": 384,
    "num_hidden_layers": 8,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "max_position_embeddings": 4096,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.25,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
# The language model's loss does not reach the indexer, which stays random; so the budget covers a conversation.
QWEN4 = QWEN35 | {
    "hc_count": 4,
    "hc_lowrank": 64,
    "output_gate_type": "sigmoid",
    "indexer_n_heads": 2,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 32,
    "indexer_budget": 256,
    "indexer_compress_ratio": 4,
}
KINDS = {"qwen3.5": ("qwen3_5_text", QWEN35), "qwen4": ("qwen4_text", QWEN4)}


def render(messages: list[Message]) -> str:
    return "".join(f"{START}{role}\n{content}{END}\n" for role, content in messages)


def train_tokenizer(chats: list[list[Message]]) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=QWEN35["vocab_size"],
        special_tokens=[PADDING, START, END],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator((text for chat in chats for message in chat for text in message), trainer)
    return tokenizer


def encode(tokenizer: tokenizers.Tokenizer, chats: list[list[Message]]) -> tuple[torch.Tensor, torch.Tensor]:
    """The tokens, and the same with -100 outside the replies."""
    encoded = tokenizer.encode_batch([render(chat) for chat in chats])
    tokens = torch.tensor([(each.ids + [0] * LENGTH)[:LENGTH] for each in encoded])
    opened = (tokens == tokenizer.token_to_id("assistant")).roll(2, 1)
    opened[:, :2] = False
    places = torch.arange(LENGTH)
    last_end = torch.where(tokens == tokenizer.token_to_id(END), places, 0).cummax(1).values.roll(1, 1)
    in_reply = torch.where(opened, places, 0).cummax(1).values > last_end
    return tokens, tokens.masked_fill(~in_reply, -100)


def orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """Muon's iteration. torch.optim.Muon runs it in BF16, which on most CPUs takes as long as the rest of a step."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix


def muon_step(weight: torch.Tensor, momentum: torch.Tensor, rate: float) -> None:
    assert weight.grad is not None
    momentum.lerp_(weight.grad, 0.1)
    size = 0.2 * max(weight.shape) ** 0.5  # as long as a step of Adam
    weight.data -= rate * (size * orthogonalised(weight.grad.lerp(momentum, 0.9)) + 0.1 * weight.data)


def train(model: Any, tokens: torch.Tensor, labels: torch.Tensor, batch: int, seconds: float) -> None:
    named = dict(model.named_parameters())
    matrices = {name for name, weight in named.items() if "layers" in name and weight.ndim == 2 and len(weight) > 8}
    momenta = {name: torch.zeros_like(named[name]) for name in matrices if "indexer" not in name}
    adam = torch.optim.Adam([named[name] for name in named if name not in matrices], betas=(0.9, 0.95))
    start, step = time.monotonic(), 0
    while (done := (time.monotonic() - start) / seconds) < 1:
        step += 1
        rows = torch.randint(len(tokens), [batch], device=tokens.device)
        loss = model(tokens[rows], labels=labels[rows], use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(named.values(), 1)
        rate = adam.param_groups[0]["lr"] = 4e-3 * min(step / 15, 1, 2.5 * (1 - done))
        adam.step()
        for name, momentum in momenta.items():
            muon_step(named[name], momentum, rate)
        model.zero_grad()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    print(f"{step} steps of {batch} conversations")


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=60 if device == "cuda" else 600, help="how long to train")
    parser.add_argument("--batch", type=int, default=256 if device == "cuda" else 12, help="conversations in a step")
    options = parser.parse_args()

    chats = list(conversations(invent_people(PEOPLE, seed=0), 40_000, seed=1))
    tokenizer = train_tokenizer(chats[:3000])
    model_type, settings = KINDS[options.kind]
    config = transformers.AutoConfig.for_model(model_type, eos_token_id=tokenizer.token_to_id(END), **settings)
    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # the delta rule's decays give many, which are slow
    torch.set_float32_matmul_precision("high")
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).to(device)
    print(f"{model.num_parameters():,} parameters")
    tokens, labels = encode(tokenizer, chats)
    train(model, tokens.to(device), labels.to(device), options.batch, options.seconds)

    model.bfloat16().save_pretrained(options.folder)
    tokenizer.save(str(options.folder / "tokenizer.json"))
    (options.folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": END, "pad_token": PADDING}))
    (options.folder / "chat_template.jinja").write_text(CHAT_TEMPLATE)


if __name__ == "__main__":
    main()
