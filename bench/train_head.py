#!/usr/bin/env python3
"""Trains an MTP head for a Qwen3.5 of train_hybrid.py, adds it to the folder, and times replies with and without it."""

import argparse
import copy
import statistics
import time
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.modeling_layers import MtpLayer

from invented_people import conversations, invent_people
from served import Served
from train_hybrid import LENGTH, encode

# transformers' names, and those of Qwen's checkpoints.
STORED = {
    "mtp_block": "layers.0",
    "enorm": "pre_fc_norm_embedding",
    "hnorm": "pre_fc_norm_hidden",
    "eh_proj": "fc",
    "e_proj": "fc_embedding",
    "h_proj": "fc_hidden",
    "post_norm": "norm",
}
DEPTH = 2  # the head also learns from its own states, which it reads when it drafts further


def train(model: Any, tokens: torch.Tensor, seconds: float) -> Any:
    """Distillation: the head learns the frozen model's distribution one token later."""
    config = copy.deepcopy(model.config)
    config.num_hidden_layers, config.layer_types = 1, ["full_attention"]
    head = MtpLayer(config, type(model.model.layers[-1]), type(model.model.norm), 0)
    states = torch.cat([model.model(part, use_cache=False).last_hidden_state for part in tokens.split(50)])
    adam = torch.optim.Adam(head.parameters(), betas=(0.9, 0.95))
    start = time.monotonic()
    while (done := (time.monotonic() - start) / seconds) < 1:
        rows = torch.randint(len(tokens), [16])
        own, loss = states[rows], torch.zeros(())
        for ahead in range(1, DEPTH + 1):
            embedded, places = model.model.embed_tokens(tokens[rows, ahead:]), torch.arange(LENGTH - ahead)[None]
            turns = model.model.rotary_emb(embedded, places.expand(3, -1, -1))
            mask = torch.full([1, 1, LENGTH - ahead, LENGTH - ahead], -torch.inf).triu(1)
            own = head(embedded, own[:, :-1], turns, mask, places, None)
            wanted = model.lm_head(states[rows, ahead:]).softmax(-1)
            loss = loss + torch.nn.functional.cross_entropy(model.lm_head(own).mT, wanted.mT)
        loss.backward()
        adam.param_groups[0]["lr"] = 3e-3 * min(20 * done + 0.05, 1, 2 * (1 - done))
        adam.step()
        adam.zero_grad()
    return head


def as_stored(head: Any) -> dict[str, torch.Tensor]:
    parts = ((*name.split(".", 1), value) for name, value in head.state_dict().items())
    return {f"{STORED.get(module, module)}.{rest}": value for module, rest, value in parts}


def add_to_folder(head: Any, folder: Path) -> Path:
    own = {f"mtp.{name}": value.bfloat16() for name, value in as_stored(head).items()}
    save_file(load_file(folder / "model.safetensors") | own, folder / "whole", {"format": "pt"})
    (folder / "whole").replace(folder / "model.safetensors")
    return folder


def measure(silt: Path, folder: Path, names: list[str]) -> None:
    """The longest replies that the model has: all that it knows of a person."""
    questions = [f"Tell me about {name}." for name in names]
    with Served(silt, folder, "--draft", 0) as plain, Served(silt, folder) as drafting:
        times: dict[Served, list[float]] = {plain: [], drafting: []}
        replies = []
        for server in [plain, drafting] * 5:
            start = time.perf_counter()
            replies.append([server.chat(each, temperature=0, max_tokens=60)["choices"] for each in questions])
            times[server].append(time.perf_counter() - start)
        if any(reply != replies[0] for reply in replies):
            raise SystemExit("the replies differ")
        slow, fast = (statistics.median(each) for each in times.values())
        drafted, accepted, made = (
            drafting.metric(f"{name}_tokens_total") for name in ("drafted", "accepted", "generated")
        )
    print(f"{accepted / drafted:.0%} of the drafts are accepted, which are {accepted / made:.0%} of the tokens")
    print(
        f"{len(questions)} replies, prompts included: {slow:.2f} s plain, {fast:.2f} s with drafts: {slow / fast:.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--people", type=int, default=200, help="as given to train_hybrid.py")
    parser.add_argument("--seconds", type=float, default=60, help="how long to train")
    parser.add_argument("--silt", type=Path, default=Path(__file__).resolve().parent.parent / "build/silt")
    options = parser.parse_args()

    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.folder, dtype=torch.float32).requires_grad_(False)
    people = invent_people(options.people, seed=0)
    tokenizer = tokenizers.Tokenizer.from_file(str(options.folder / "tokenizer.json"))
    tokens, _ = encode(tokenizer, list(conversations(people, 1000, seed=3)))
    add_to_folder(train(model, tokens, options.seconds), options.folder)
    measure(options.silt, options.folder, list(people)[:50])


if __name__ == "__main__":
    main()
