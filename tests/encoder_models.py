"""Small random embedding models and rerankers: as sentence-transformers lays out their folders, and as GGUF."""

import json
import string

import gguf
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from gguf_files import Gguf, add_tokenizer, convert

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
WORDS = ["the", "river", "bank", "cafe", "un", "##able", "##ing", "##ed", "ist", "##anbul", "strass", "中", "文"]
LETTERS = string.ascii_lowercase + string.digits + "ßοδυσεςжукかカ한각é"
SHAPE = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}


def word_piece(cased=False):
    letters = LETTERS + (string.ascii_uppercase + "É" if cased else "")
    pieces = [*SPECIAL, *WORDS, *letters, *("##" + letter for letter in letters), *string.punctuation, *"«»—。"]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    return transformers.BertTokenizer(vocabulary, do_lower_case=not cased)


def byte_pairs():
    """As Qwen3-Embedding's: it appends <|endoftext|>, which is not its end token."""
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "th", "the"]
    core = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, [("t", "h"), ("th", "e")]))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.add_special_tokens(["<|endoftext|>", "<|im_end|>"])
    closing = [("<|endoftext|>", len(pieces))]
    core.post_processor = processors.TemplateProcessing(single="$A <|endoftext|>", special_tokens=closing)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|im_end|>", chat_template="")


def randomised(model):
    """The default norms and biases, and the small default weights, would hide mistakes."""
    torch.manual_seed(0)
    for name, tensor in model.requires_grad_(False).named_parameters():
        is_scale = tensor.ndim == 1 and name.endswith("weight")
        tensor.normal_(1 if is_scale else 0, 0.2 if tensor.ndim == 1 else tensor.shape[1] ** -0.5)
    return model.eval()


def bert(kind=transformers.BertModel, **settings):
    config = transformers.BertConfig(vocab_size=320, max_position_embeddings=96, **SHAPE, **settings)
    return randomised(kind(config))


def nomic_bert():
    config = transformers.NomicBertConfig(vocab_size=320, max_position_embeddings=600, **SHAPE)
    return randomised(transformers.NomicBertModel(config))


def qwen3():
    config = transformers.Qwen3Config(
        vocab_size=320, max_position_embeddings=600, num_key_value_heads=1, head_dim=32, **SHAPE
    )
    return randomised(transformers.Qwen3Model(config))


def edit_json(path, **changes):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def list_modules(folder, *kinds):
    modules = [
        {"path": f"{at}_{kind}", "type": f"sentence_transformers.models.{kind}"} for at, kind in enumerate(kinds)
    ]
    (folder / "modules.json").write_text(json.dumps(modules))


def save_folder(folder, model, tokenizer, **pooling):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    if pooling:
        list_modules(folder, "Transformer", "Pooling", "Normalize")
        edit_json(folder / "1_Pooling/config.json", **pooling)
    return folder


def bert_gguf(folder, pooling):
    """As the converters of llama.cpp and Ollama write it, which drop the pooler."""
    from safetensors.numpy import load_file

    config = json.loads((folder / "config.json").read_text())
    architecture = gguf.MODEL_ARCH.BERT if config["model_type"] == "bert" else gguf.MODEL_ARCH.NOMIC_BERT
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    pieces = sorted(vocabulary, key=vocabulary.get)
    file = Gguf(gguf.MODEL_ARCH_NAMES[architecture])
    file.settings = {
        "{arch}.block_count": config["num_hidden_layers"],
        "{arch}.context_length": config["max_position_embeddings"],
        "{arch}.embedding_length": config["hidden_size"],
        "{arch}.feed_forward_length": config["intermediate_size"],
        "{arch}.attention.head_count": config["num_attention_heads"],
        "{arch}.attention.layer_norm_epsilon": config["layer_norm_eps"],
        "{arch}.attention.causal": False,
        "{arch}.pooling_type": int(pooling),
        "tokenizer.ggml.model": "bert",
        "tokenizer.ggml.token_type_count": 2,
        "tokenizer.ggml.tokens": [p if p in SPECIAL else p[2:] if p.startswith("##") else "▁" + p for p in pieces],
    }
    if "rope_parameters" in config:
        file.settings["{arch}.rope.freq_base"] = float(config["rope_parameters"]["rope_theta"])
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for name, values in load_file(folder / "model.safetensors").items():
        if "pooler" not in name and "position_ids" not in name:
            name = name.removeprefix("bert.").replace("classifier.", "classifier.out_proj.")
            file.tensors[names.get_name(name, (".weight", ".bias"))] = values
    return file


def qwen3_gguf(model, folder):
    file = convert(model)
    (folder / "chat_template.jinja").touch()
    add_tokenizer(file, folder, "gpt-2")
    file.settings |= {
        "{arch}.pooling_type": int(gguf.PoolingType.LAST),
        "tokenizer.ggml.add_eos_token": True,
        "tokenizer.ggml.eos_token_id": file.settings["tokenizer.ggml.tokens"].index("<|endoftext|>"),
    }
    del file.settings["tokenizer.chat_template"]
    return file
