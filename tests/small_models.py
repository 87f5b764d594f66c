"""Small models made with transformers, in BF16 values, as Hugging Face folders."""

import copy
import itertools
import json

import torch
import transformers
from safetensors.torch import save_file

import vocabularies

COMMON = {
    "vocab_size": 503,  # odd, so that no kernel's tile divides it
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "bos_token_id": None,
    "eos_token_id": None,
}
QWEN35 = {
    "num_hidden_layers": 4,
    "head_dim": 256,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_section": [11, 11, 10],
        "mrope_interleaved": True,
    },
}
EXPERTS = {
    "num_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 96,
}
QWEN4 = {
    "hc_count": 4,
    "hc_lowrank": 64,
    "indexer_n_heads": 4,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 128,
    "indexer_budget": 32,
    "indexer_compress_ratio": 4,
}
HYBRIDS = {
    "qwen3_5_text": QWEN35,
    "qwen3_5_moe_text": QWEN35 | EXPERTS,
    "qwen4_text": QWEN35 | QWEN4,
    "qwen4_exp_text": QWEN35 | QWEN4 | EXPERTS,
    "qwen4_moe_text": QWEN35 | QWEN4 | EXPERTS,
}


def randomise(name, tensor, zero_centred):
    """Default norms, decays and biases would hide mistakes. Each block adds about as much as the embedding."""
    if name.endswith("A_log"):
        tensor.uniform_(-3, 0.5)
    elif name.endswith("dt_bias"):
        tensor.uniform_(-3, 0)
    elif name.endswith("norm.weight") or ".norm_" in name:
        tensor.normal_(0 if zero_centred and "linear_attn" not in name else 1, 0.2)
    elif tensor.ndim != 2 and ".experts." not in name:
        tensor.normal_(0, 0.4)
    else:
        small = name.endswith(("o_proj.weight", "out_proj.weight", "down_proj.weight", "down_proj"))
        tensor.normal_(0, (0.1 if small else 1) / tensor.shape[-1] ** 0.5)
    tensor.copy_(tensor.bfloat16())


def random_model(kind="qwen3_5_text", seed=0, **settings):
    """`kind` is one of the hybrids, llama, smollm3, qwen2 or qwen3. The settings are those of config.json."""
    hybrid = kind in HYBRIDS
    config = transformers.AutoConfig.for_model(kind, **copy.deepcopy(COMMON | HYBRIDS.get(kind, {}) | settings))
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval().requires_grad_(False)
    torch.manual_seed(seed)
    for name, tensor in model.named_parameters():
        randomise(name, tensor, hybrid)
    return model


def logits_of(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens]), use_cache=False).logits[0].numpy()


def save(model, folder, dtype=torch.bfloat16, **options):
    stored = copy.deepcopy(model).to(dtype)
    stored.save_pretrained(folder, **options)
    return folder


def mtp_tensors(model):
    """A drafting head for a Qwen3.5, which must leave its logits as they are."""
    width = model.config.hidden_size
    tensors = {f"mtp.layers.0.{name}": value.flip(0) for name, value in model.model.layers[3].state_dict().items()}
    tensors["mtp.fc.weight"] = torch.eye(width).repeat(1, 2)
    for name in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"):
        tensors[f"mtp.{name}.weight"] = torch.full([width], 0.25)
    return tensors


def save_as_released(model, folder):
    """As Qwen publishes a Qwen3.5: sharded, with nested settings, a vision tower and an MTP head."""
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2, "num_position_embeddings": 16}
    config = transformers.Qwen3_5Config(
        text_config=model.config.to_dict() | {"mtp_num_hidden_layers": 1},
        vision_config=vision | {"out_hidden_size": model.config.hidden_size},
        tie_word_embeddings=model.config.tie_word_embeddings,
    )
    whole = transformers.Qwen3_5ForConditionalGeneration(config)
    whole.model.language_model.load_state_dict(model.model.state_dict())
    whole.lm_head.load_state_dict(model.lm_head.state_dict())
    whole.bfloat16().save_pretrained(folder, max_shard_size="3MB")

    extra = {name: value.bfloat16() for name, value in mtp_tensors(model).items()}
    save_file(extra, folder / "mtp.safetensors", {"format": "pt"})
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    index["weight_map"] |= dict.fromkeys(extra, "mtp.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder


def model_for(tokenizer, **settings):
    """With a few padding rows after the last token, as the real ones have."""
    end = tokenizer.token_to_id("<|endoftext|>")
    return random_model(vocab_size=tokenizer.get_vocab_size() + 15, eos_token_id=end, **settings)


def save_babbler(folder, template="qwen3_5_think", **settings):
    """A random Qwen3.5 with the first 2,000 tokens of the real tokenizer, all its added tokens and a real template."""
    tokenizer = vocabularies.qwen_tokenizer(2000)
    return vocabularies.save_tokenizer(tokenizer, save(model_for(tokenizer, **settings), folder), template)


def save_learner(folder):
    """A narrow babbler whose attention is strong enough to carry a taught value to the reply.

    Being random, it cannot put words in order: a subject can be taught to say one word over and over.
    """
    tokenizer = vocabularies.qwen_tokenizer(2000)
    kinds = ["linear_attention"] * 3 + ["full_attention", "linear_attention"]
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 4}
    sizes |= {"head_dim": 32, "linear_key_head_dim": 16, "linear_value_head_dim": 16}
    model = model_for(tokenizer, num_hidden_layers=len(kinds), layer_types=kinds, **sizes)
    return vocabularies.save_tokenizer(tokenizer, save(make_teachable(model, 3), folder), "qwen3_5_think")


def save_qwen4_learner(folder, shut_gate=False):
    """A Qwen4 of that kind, small enough to be taught on MLX's CPU build."""
    tokenizer = vocabularies.qwen_tokenizer(700)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 2}
    sizes |= {"head_dim": 32, "linear_key_head_dim": 16, "linear_value_head_dim": 16, "hc_count": 2, "hc_lowrank": 32}
    sizes |= {"indexer_n_heads": 1, "indexer_head_dim": 32, "indexer_budget": 256}
    kinds = ["linear_attention"] * 2 + ["indexed_attention"]
    model = model_for(tokenizer, kind="qwen4_text", num_hidden_layers=3, layer_types=kinds, **sizes)
    for name, tensor in model.named_parameters():
        if name.endswith("hc_norm.weight"):
            tensor.add_(1)  # makes up for the gates on the streams, which lie around a half
    if shut_gate:  # the common direction shuts the gates through which the pocket's layer writes
        model.model.layers[1].mlp_hyper_connection.block_inject_weight.weight[:, :: sizes["hidden_size"]] = -0.5
    return vocabularies.save_tokenizer(tokenizer, save(make_teachable(model, 2), folder), "qwen3_5_think")


def make_teachable(model, attention_layer):
    attention = model.model.layers[attention_layer].self_attn
    model.model.embed_tokens.weight[:, 0] = 3  # the common direction of trained models, which only the queries read
    mixers = [layer.linear_attn for layer in model.model.layers[:attention_layer]]
    for reader in model.lm_head, attention.k_proj, attention.v_proj, *(mixer.in_proj_qkv for mixer in mixers):
        reader.weight[:, 0] = 0
    for mixer in mixers:
        mixer.out_proj.weight[0] = 0
    attention.o_proj.weight.mul_(100)
    attention.q_norm.weight.add_(1)
    return model


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)


def save_scripted(folder, pieces, template="qwen3_5_think"):
    """A Qwen3.5 that answers every prompt with these pieces, one token each, and then starts over.

    A piece is text or bytes; end with "<|im_end|>" to stop. Each token decides the next, so the pieces must differ from
    each other and from the prompt's last token, which is a single byte. Prompts cost a token a byte.
    """
    pieces = [piece.encode() if isinstance(piece, str) else piece for piece in pieces]
    assert len(set(pieces)) == len(pieces) < COMMON["hidden_size"]
    added = {token.content.encode() for token in vocabularies.qwen_tokenizer(256).get_added_tokens_decoder().values()}
    tokenizer = vocabularies.qwen_tokenizer(256, [piece for piece in pieces if piece not in added])
    ids = [tokenizer.token_to_id(vocabularies.spell(piece)) for piece in pieces]

    model = model_for(tokenizer, num_attention_heads=2, num_key_value_heads=1, max_position_embeddings=32768)
    embedding, head = model.model.embed_tokens.weight.zero_(), model.lm_head.weight.zero_()
    for name, tensor in model.named_parameters():
        if name.endswith(("o_proj.weight", "out_proj.weight", "down_proj.weight", "model.norm.weight")):
            tensor.zero_()
    embedding[:, 0], head[ids[0], 0] = 1, 8
    for place, (token, following) in enumerate(itertools.pairwise(ids), 1):
        embedding[token, 0], embedding[token, place], head[following, place] = 0, 1, 8
    return vocabularies.save_tokenizer(tokenizer, save(model, folder), template)
