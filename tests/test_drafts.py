"""Drafts change no token, and the draft head computes what Qwen's does."""

import functools
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import gguf_files
import small_models
import vocabularies
from agreement import assert_agree
from conftest import BINARY
from random_pocket import write_pocket

PROMPT = np.random.default_rng(0).integers(0, 500, 58).tolist()  # the reply crosses the end of a page
KINDS = {
    "llama": {},
    "qwen3_5_text": {},
    "qwen3_5_moe_text": {},
    "qwen4_exp_text": {"ple_layer_ids": [2], "eos_token_id": 17, "ngram_vocab_size_base": 200, "ple_embed_dim": 128},
}


class Head:
    """A random draft head, as a model of one attention layer that transformers runs."""

    def __init__(self, model):
        self.model, width = model, model.config.hidden_size
        settings = {"num_hidden_layers": 1, "layer_types": ["full_attention"]}
        self.block = small_models.random_model(model.config.model_type, seed=1, **settings)
        self.block.model.layers[0].self_attn.o_proj.weight.mul_(8)  # so that wrong keys show
        self.join = (torch.randn(width, 2 * width) / width**0.5).bfloat16().float()
        self.token_norm, self.state_norm = (0.2 * torch.randn(2, width)).bfloat16().float()

    def run(self, states, tokens):
        def norm(x, weight):
            return torch.nn.functional.rms_norm(x, weight.shape, 1 + weight, self.model.config.rms_norm_eps)

        embedded = self.model.model.embed_tokens(torch.tensor(tokens))
        joined = torch.cat([norm(embedded, self.token_norm), norm(states, self.state_norm)], 1) @ self.join.T
        return self.block.model(inputs_embeds=joined[None], use_cache=False).last_hidden_state[0]

    def logits(self, tokens, drafts=()):
        """A row for each of the tokens and drafts but the first."""
        states = self.model.model(torch.tensor([tokens[:-1]]), use_cache=False).last_hidden_state[0]
        own = self.run(states, tokens[1:])
        for count in range(1, len(drafts) + 1):
            states = torch.cat([states, own[-1:]])
            own = self.run(states, [*tokens[1:], *drafts[:count]])
        return self.model.lm_head(own).numpy()

    def add_to_folder(self, folder):
        own = {name: value for name, value in self.block.model.state_dict().items() if "embed_tokens" not in name}
        own |= {"fc.weight": self.join}
        own |= {"pre_fc_norm_embedding.weight": self.token_norm, "pre_fc_norm_hidden.weight": self.state_norm}
        tensors = load_file(folder / "model.safetensors") | {f"mtp.{name}": own[name].bfloat16() for name in own}
        save_file(tensors, folder / "whole")
        (folder / "whole").replace(folder / "model.safetensors")
        return folder

    def to_gguf(self):
        file, block = gguf_files.convert(self.model), gguf_files.convert(self.block).tensors
        own = {name.removeprefix("blk.0."): value for name, value in block.items() if name.startswith("blk.0.")}
        own |= {"nextn.eh_proj.weight": self.join.numpy(), "nextn.shared_head_norm.weight": block["output_norm.weight"]}
        own |= {"nextn.enorm.weight": self.token_norm.numpy() + 1, "nextn.hnorm.weight": self.state_norm.numpy() + 1}
        file.settings |= {"{arch}.block_count": 5, "{arch}.nextn_predict_layers": 1}
        file.tensors |= {f"blk.4.{name}": value for name, value in own.items()}
        return file


@functools.cache
def head_of(kind):
    return Head(small_models.random_model(kind))


def drive(model, device, mode):
    command = [BINARY.with_name("draft_driver"), model, device, mode, *map(str, PROMPT)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("kind", KINDS)
def test_a_wrong_draft_at_each_place_changes_no_bit(tmp_path, kind, fast):
    folder = small_models.save(small_models.random_model(kind, **KINDS[kind]), tmp_path)
    if kind.startswith("qwen3_5"):
        head_of(kind).add_to_folder(folder)
    accepted = 0, 6, 8, 9  # of the 13 tokens after the first, in steps of 1, 2, 3 and 4
    assert drive(folder, fast, "reject") == [f"same {count}" for count in accepted] * 2


@pytest.mark.parametrize("layout", ["dense", "experts", "gguf"])
def test_the_heads_logits(tmp_path, layout, device):
    head = head_of("qwen3_5_moe_text" if layout == "experts" else "qwen3_5_text")
    if layout == "gguf":
        path = head.to_gguf().write(tmp_path / "model.gguf")
    else:
        path = head.add_to_folder(small_models.save(head.model, tmp_path))
    print(assert_agree(np.loadtxt(drive(path, device, "head")), head.logits(PROMPT), device))


def test_the_heads_drafts_after_rejections_and_a_reused_prompt(tmp_path):
    head = head_of("qwen3_5_text")
    lines = drive(head.add_to_folder(small_models.save(head.model, tmp_path)), "reference", "drafts")
    assert 13 < len(lines) < 20
    for line in lines[::3] + lines[-5:]:
        reply, drafts = ([int(token) for token in part.split()] for part in line.split(":"))
        if drafts:
            assert head.logits(PROMPT + reply, drafts[:-1])[-len(drafts) :].argmax(1).tolist() == drafts


@pytest.fixture(scope="module")
def foreseer(tmp_path_factory):
    """A babbler that goes mostly by its last token, with a head that goes by nothing else, and so is often right."""
    tokenizer = vocabularies.qwen_tokenizer(2000)
    head = Head(small_models.model_for(tokenizer, num_hidden_layers=12))
    for name, tensor in head.model.named_parameters():
        tensor.mul_(1 / 16 if name.endswith(("o_proj.weight", "out_proj.weight", "down_proj.weight")) else 1)
    head.join, head.token_norm = torch.eye(*head.join.shape), 0 * head.token_norm
    head.block.model.norm.weight.copy_(head.model.model.norm.weight)
    head.block.model.layers[0].self_attn.o_proj.weight.zero_()
    head.block.model.layers[0].mlp.down_proj.weight.zero_()
    folder = head.add_to_folder(small_models.save(head.model, tmp_path_factory.mktemp("foreseer")))
    return vocabularies.save_tokenizer(tokenizer, folder, "qwen3_5_think")


@pytest.mark.parametrize("temperature", [0, 0.7])
def test_drafts_are_accepted_and_change_nothing(silt, foreseer, temperature, fast):
    options = ["--temperature", temperature, "--seed", 1, "-n", 60, "--device", fast, "--threads", 1]
    plain, *drafted = (silt.json("run", foreseer, "Go", *options, "--draft", most) for most in (0, 2, 15))
    assert plain["drafted_tokens"] == 0
    for reply in drafted:
        assert reply["tokens"] == plain["tokens"]
        assert reply["drafted_tokens"] > reply["accepted_tokens"] > 10


def test_drafts_with_batches_reuse_schemas_and_the_pocket(silt, serve, foreseer, tmp_path):
    write_pocket(tmp_path / "pocket", silt.json("info", foreseer), ["A fact."])
    schema = {"type": "array", "items": {"enum": ["left side", "right side"]}, "minItems": 8, "maxItems": 8}

    def talk(server, number):
        options = {"temperature": number % 2, "seed": number, "max_tokens": 50, "top_logprobs": 2, "thinking_budget": 5}
        options |= {"response_format": {"type": "json_object", "schema": schema}} if number >= 2 else {}
        messages, choices = [{"role": "user", "content": f"Talk {number}. " * 9}], []
        for _ in range(3):
            reply = server.chat(messages, **options, pocket=number != 3)
            choices += reply["choices"]
            messages += [reply["choices"][0]["message"], {"role": "user", "content": "More."}]
        assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] > 50
        return json.dumps(choices)

    plain, drafting = (serve(foreseer, "--pocket", tmp_path / "pocket", "--draft", most) for most in (0, 15))
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(functools.partial(talk, drafting), range(4))) == [talk(plain, n) for n in range(4)]
    assert drafting.metric("drafted_tokens_total") > drafting.metric("accepted_tokens_total") > 50


def test_a_trained_model_copies_by_drafts(silt, smollm):
    passage = "The miller's seven geese crossed the frozen river at dawn, and nobody in the village saw them go.\n"
    options = ["--raw", passage * 2 + "The miller's six", "--temperature", 0, "-n", 24, "--threads", 1]
    plain, drafted = (silt.json("run", smollm, *options, *draft) for draft in (["--draft", 0], []))
    assert drafted["tokens"] == plain["tokens"] and drafted["accepted_tokens"] >= 10


def test_a_damaged_head_is_left_out(silt, tmp_path):
    file = head_of("qwen3_5_text").to_gguf()
    del file.tensors["blk.4.nextn.hnorm.weight"]
    done = silt.run("bench", file.write(tmp_path / "model.gguf"), "-p", 0, "-n", 2, "-r", 1, "--draft", 2, "--json")
    assert "draft head is left out" in done.stderr and "nextn.hnorm" in done.stderr
    assert json.loads(done.stdout)["check_cost"] > 0 == json.loads(done.stdout)["cycle_cost"]
