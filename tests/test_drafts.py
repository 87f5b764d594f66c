"""Drafts change no token, and MTP heads and draft models compute what transformers does."""

import functools
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import small_models
import vocabularies
from agreement import NEAR_TIE, assert_agree
from conftest import BINARY
from mtp_heads import Head
from random_pocket import write_pocket

PROMPT = np.random.default_rng(0).integers(0, 500, 58).tolist()  # the reply crosses the end of a page
KINDS = {
    "llama": {},
    "qwen3_5_text": {},
    "qwen3_5_moe_text": {},
    "qwen4_exp_text": {"ple_layer_ids": [2], "eos_token_id": 17, "ngram_vocab_size_base": 200, "ple_embed_dim": 128},
}


@functools.cache
def head_of(kind):
    """No choice among a Qwen4's blocks or experts is left to a near-tie."""
    settings = {"indexer_budget": 256, "num_experts_per_tok": 8, "output_gate_type": "sigmoid"}
    settings = settings if kind.startswith("qwen4") else {}
    return Head(small_models.random_model(kind, **KINDS.get(kind, {}), **settings))


def drive(model, device, mode, draft=""):
    command = [BINARY.with_name("draft_driver"), model, draft, device, mode, *map(str, PROMPT)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("kind", KINDS)
def test_a_wrong_draft_at_each_place_changes_no_bit(tmp_path, kind, fast):
    model = small_models.random_model(kind, **KINDS[kind])
    folder = small_models.save(model, tmp_path) if kind == "llama" else Head(model).save(tmp_path)
    accepted = 0, 6, 8, 9  # of the 13 tokens after the first, in steps of 1, 2, 3 and 4
    assert drive(folder, fast, "reject") == [f"same {count}" for count in accepted] * 2


@pytest.mark.on_mlx(kind="qwen4_text")
@pytest.mark.parametrize("kind", ["qwen3_5_text", "qwen3_5_moe_text", "qwen4_text", "qwen4_exp_text"])
def test_the_heads_logits(tmp_path, kind, device):
    head = head_of(kind)
    print(assert_agree(np.loadtxt(drive(head.save(tmp_path), device, "head")), head.logits(PROMPT), device))


LAYOUTS = {
    "gguf": lambda head, at: (head.to_gguf().write(at / "model.gguf"), ""),
    "ollama": lambda head, at: (head.to_ollama().write(at / "model.gguf"), ""),
    "own gguf": lambda head, at: (
        head.model_gguf().write(at / "model.gguf"),
        head.to_gguf(True).write(at / "mtp.gguf"),
    ),
    "mlx": lambda head, at: (small_models.save(head.model, at), head.save_as_mlx_drafter(at / "drafter")),
}


@pytest.mark.parametrize(
    "kind, layout",
    [*(("qwen3_5_text", it) for it in LAYOUTS), ("qwen3_5_moe_text", "ollama"), ("qwen4_exp_text", "own gguf")],
)
def test_the_layouts_of_a_head(tmp_path, kind, layout):
    model, draft = LAYOUTS[layout](head_of(kind), tmp_path)
    assert_agree(np.loadtxt(drive(model, "reference", "head", draft)), head_of(kind).logits(PROMPT), "reference")


def drafts_by_step(lines):
    assert 13 < len(lines) < 20
    steps = [[[int(token) for token in part.split()] for part in line.split(":")] for line in lines[::3] + lines[-5:]]
    return [(PROMPT + reply, drafts) for reply, drafts in steps if drafts]


@pytest.mark.parametrize("kind", ["qwen3_5_text", "qwen4_text"])
def test_the_heads_drafts_after_rejections_and_a_reused_prompt(tmp_path, kind):
    head = head_of(kind)
    for tokens, drafts in drafts_by_step(drive(head.save(tmp_path), "reference", "drafts")):
        assert head.logits(tokens, drafts[:-1])[-len(drafts) :].argmax(1).tolist() == drafts


@pytest.mark.on_mlx(kind="qwen3_5_text", small_kind="qwen3_5_text")
@pytest.mark.parametrize("small_kind", ["llama", "qwen3_5_text"])
@pytest.mark.parametrize("kind", ["llama", "qwen3_5_text"])
def test_a_draft_models_drafts_after_rejections_and_a_reused_prompt(tmp_path, kind, small_kind, device):
    small = small_models.random_model(small_kind, seed=1, hidden_size=128)
    for name, tensor in small.named_parameters():  # so that a wrong state shows
        tensor.mul_(8 if name.endswith(("o_proj.weight", "out_proj.weight")) else 1)
    folder = small_models.save(small_models.random_model(kind), tmp_path / "large")
    for tokens, drafts in drafts_by_step(drive(folder, device, "drafts", small_models.save(small, tmp_path / "small"))):
        logits = small_models.logits_of(small, tokens + drafts[:-1])[-len(drafts) :]
        shortfall = (logits.max(1) - logits[range(len(drafts)), drafts]) / logits.std(1)
        assert shortfall.max() <= (0 if device == "reference" else NEAR_TIE)


@pytest.fixture(scope="module")
def foreseer(tmp_path_factory):
    """A babbler that goes mostly by its last token, with a head that goes by nothing else, and so is often right."""
    tokenizer = vocabularies.qwen_tokenizer(2000)
    head = Head(small_models.model_for(tokenizer, num_hidden_layers=12))
    for name, tensor in head.model.named_parameters():
        tensor.mul_(1 / 16 if name.endswith(("o_proj.weight", "out_proj.weight", "down_proj.weight")) else 1)
    layer = head.layer
    layer.eh_proj.weight.copy_(torch.eye(*layer.eh_proj.weight.shape))
    layer.post_norm.weight.copy_(head.model.model.norm.weight)
    for unused in layer.enorm, layer.mtp_block.self_attn.o_proj, layer.mtp_block.mlp.down_proj:
        unused.weight.zero_()
    folder = head.save(tmp_path_factory.mktemp("foreseer"))
    return vocabularies.save_tokenizer(tokenizer, folder, "qwen3_5_think")


@pytest.mark.parametrize("temperature", [0, 0.7])
def test_drafts_are_accepted_and_change_nothing(silt, foreseer, temperature, fast):
    options = ["--temperature", temperature, "--seed", 1, "-n", 60, "--device", fast, "--threads", 1]
    plain, *drafted = (silt.json("run", foreseer, "Go", *options, "--draft", most) for most in (0, 2, 15))
    assert plain["drafted_tokens"] == 0
    for reply in drafted:
        assert reply["tokens"] == plain["tokens"]
        assert reply["drafted_tokens"] > reply["accepted_tokens"] > 10


@pytest.fixture(scope="module")
def understudy(foreseer, tmp_path_factory):
    """Its first layer alone, without the last few tokens."""
    whole, tokenizer = small_models.load(foreseer), vocabularies.qwen_tokenizer(2000)
    size = tokenizer.get_vocab_size() - 5
    small = small_models.random_model(vocab_size=size, num_hidden_layers=1)
    for name, tensor in small.named_parameters():
        tensor.copy_(whole.get_parameter(name)[: len(tensor)])
    return vocabularies.save_tokenizer(tokenizer, small_models.save(small, tmp_path_factory.mktemp("understudy")))


def test_a_draft_model_is_accepted_and_changes_nothing(silt, foreseer, understudy, fast):
    options = ["--temperature", 0.7, "--seed", 1, "-n", 60, "--device", fast, "--threads", 1]
    plain = silt.json("run", foreseer, "Go", *options, "--draft", 0)
    drafted, by_head = (silt.json("run", foreseer, "Go", *options, *it) for it in (["--draft-model", understudy], []))
    assert drafted["tokens"] == plain["tokens"]
    assert by_head["drafted_tokens"] != drafted["drafted_tokens"] > drafted["accepted_tokens"] > 10


def test_a_draft_model_must_fit(silt, foreseer, smollm, tmp_path):
    assert "another tokenizer" in silt.error("run", foreseer, "Go", "--draft-model", smollm)
    head = head_of("qwen3_5_text").to_gguf(alone=True).write(tmp_path / "mtp.gguf")
    for model in foreseer, smollm:
        assert "MTP head of another model" in silt.error("run", model, "Go", "--draft-model", head)


@pytest.mark.parametrize("uses_model", [False, True])
def test_drafts_with_batches_reuse_schemas_and_the_pocket(silt, serve, foreseer, understudy, uses_model, tmp_path):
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

    choices = ["--draft", 0], ["--draft-model", understudy] if uses_model else []
    plain, drafting = (serve(foreseer, "--pocket", tmp_path / "pocket", *options) for options in choices)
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
