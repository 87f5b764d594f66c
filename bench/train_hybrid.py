#!/usr/bin/env python3
"""Trains a Qwen3.5 or a dense Qwen4 of a few million parameters to answer questions about invented people.

It writes a Hugging Face folder in BF16, for teach_hybrid.py. A GPU is used if there is one.
"""

import argparse
import json
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from invented_people import Message, conversations, invent_people

LENGTH = 128  # tokens; a conversation is cut off here
START, END, PADDING = "<|im_start|>", "<|im_end|>", "<|endoftext|>"
CHAT_TEMPLATE = (
    r"{% for message in messages %}{{ '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}"
    r"{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
QWEN35: dict[str, Any] = {
    "vocab_size": 1024,
    "hidden_size": 256,
    "intermediate_size": 512,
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


def orthogonalised(matrices: torch.Tensor) -> torch.Tensor:
    """Muon's iteration. torch.optim.Muon runs it in BF16, which on most CPUs takes as long as the rest of a step."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = 3.4445 * matrices + (2.0315 * gram @ gram - 4.775 * gram) @ matrices
    return matrices


def muon_step(weights: list[Any], momenta: torch.Tensor, rate: float) -> None:
    """For matrices of one shape."""
    gradients = torch.stack([weight.grad for weight in weights])
    momenta.lerp_(gradients, 0.1)
    size = 0.2 * max(weights[0].shape) ** 0.5  # as long as a step of Adam
    for weight, change in zip(weights, rate * size * orthogonalised(gradients.lerp(momenta, 0.9)), strict=True):
        weight.data.mul_(1 - 0.1 * rate).sub_(change)


def train(model: Any, tokens: torch.Tensor, labels: torch.Tensor, batch: int, seconds: float) -> None:
    matrices, others = defaultdict(list), []
    for name, weight in model.named_parameters():
        if "layers" not in name or weight.ndim != 2 or len(weight) <= 8:
            others.append(weight)
        elif "indexer" not in name:
            matrices[weight.shape].append(weight)
    momenta = {shape: torch.zeros(len(alike), *shape, device=tokens.device) for shape, alike in matrices.items()}
    adam = torch.optim.Adam(others, betas=(0.9, 0.95))
    start, step = time.monotonic(), 0
    while (done := (time.monotonic() - start) / seconds) < 1:
        step += 1
        rows = torch.randint(len(tokens), [batch], device=tokens.device)
        loss = model(tokens[rows], labels=labels[rows], use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        rate = adam.param_groups[0]["lr"] = 4e-3 * min(step / 15, 1, 2.5 * (1 - done))
        adam.step()
        for shape, alike in matrices.items():
            muon_step(alike, momenta[shape], rate)
        model.zero_grad()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    print(f"{step} steps of {batch} conversations")


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=60 if device == "cuda" else 1500, help="how long to train")
    parser.add_argument("--batch", type=int, default=128 if device == "cuda" else 12, help="conversations in a step")
    # With 2,000 there are so many that a model must read the whole of a name.
    parser.add_argument("--people", type=int, default=2000 if device == "cuda" else 200, help="to learn about")
    options = parser.parse_args()

    chats = list(conversations(invent_people(options.people, seed=0), 40_000, seed=1))
    strangers = invent_people(40_000, seed=1)  # so that no name becomes a token
    tokenizer = train_tokenizer(list(conversations(strangers, 3000, seed=2)))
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
