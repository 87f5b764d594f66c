"""A small hybrid model with several scripts. The prompt's last character, its cue, chooses one."""

import itertools

import small_models
import vocabularies

END = "<|im_end|>"
WIDTH = 256


def call(name, **arguments):
    """In Qwen3.5's format, as one piece."""
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def save(folder, scripts, template, tokens=256):
    """`scripts` has the pieces of each by its cue. A piece is one token, and decides the next; the default is END.

    Prompts are encoded with the first `tokens` tokens of Qwen3.5's vocabulary.
    """
    following = {}
    for cue, pieces in scripts.items():
        for piece, then in itertools.pairwise([cue, *pieces]):
            assert following.setdefault(piece, then) == then, f"{piece!r} has two successors"
    assert len(following) < WIDTH
    added = {token.content for token in vocabularies.qwen_tokenizer(256).get_added_tokens_decoder().values()}
    pieces = [piece.encode() for script in scripts.values() for piece in script if piece not in added]
    tokenizer = vocabularies.qwen_tokenizer(tokens, pieces)

    def token(piece):
        return tokenizer.token_to_id(vocabularies.spell(piece.encode()))

    sizes = {"hidden_size": WIDTH, "intermediate_size": 32, "num_attention_heads": 1, "num_key_value_heads": 1}
    sizes |= {"head_dim": 32, "linear_key_head_dim": 16, "linear_value_head_dim": 16}
    model = small_models.model_for(tokenizer, max_position_embeddings=131072, **sizes)
    embedding, head = model.model.embed_tokens.weight.zero_(), model.lm_head.weight.zero_()
    for name, tensor in model.named_parameters():
        if name.endswith(("o_proj.weight", "out_proj.weight", "down_proj.weight", "model.norm.weight")):
            tensor.zero_()
    embedding[:, 0], head[token(END), 0] = 1, 4
    for place, (piece, then) in enumerate(following.items(), 1):
        embedding[token(piece), 0], embedding[token(piece), place], head[token(then), place] = 0, 1, 4
    vocabularies.save_tokenizer(tokenizer, small_models.save(model, folder))
    (folder / "chat_template.jinja").write_text(template)
    return folder
