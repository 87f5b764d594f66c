"""The tokenizer against the tokenizers library, on the whole vocabularies of Qwen3.5 and SmolLM2."""

import functools
import json
import random
import unicodedata
from pathlib import Path

import pytest
import tokenizers
from safetensors.numpy import save_file

import gguf_files
import vocabularies

PROSE = """The quick brown fox's friends DON'T think it'll jump 1234567.89 metres; I'M sure they'Ve said 'so'.
Größere Übungen für Ärzte: naïve façade, señor. İstanbul'da ışık. ſ'ſ Tiếng Việt có dấu. Ελληνικά κείμενα.
Съешь же ещё этих мягких булок. 快速的棕色狐狸跳过了懒狗。日本語のテキスト、ｶﾀｶﾅ。한국어 문장입니다.
مَرْحَبًا بِالْعَالَمِ ١٢٣ שָׁלוֹם עוֹלָם नमस्ते दुनिया क़िला ४२ สวัสดีชาวโลก தமிழ் ভাষা ქართული አማርኛ
👩‍👩‍👧‍👦 🏳️‍🌈 👍🏽 ½ Ⅷ ² ① ﬁ Ω Å ™ € ∑ 𝔘𝔫𝔦 𠜎
"""
SPACES = [" ", "  ", "\t", "\n", "\r\n", "\r", "\n\n", "\v", "\f", "\x1c", "\x85", "\xa0", "\u1680", "\u180e", "\u2003"]
SPACES += ["\u200b", "\u2028", "\u202f", "\u3000", "\ufeff", "\0"]
TAGS = ["<|im_start|>", "<|im_end|>", "<|endoftext|>", "<think>", "</think>", "<tool_call>", "<|im_", "<", "|>"]


def shuffled(parts, count):
    return "".join(random.Random(0).choices(parts, k=count))


def characters_of_every_kind():
    """Those of Unicode 3.2, on whose classes and compositions every library agrees."""
    known = [chr(code) for code in range(0x30000) if unicodedata.ucd_3_2_0.category(chr(code)) not in ("Cn", "Cs")]
    return shuffled(known + [" ", "a", "\u0301"] * 3000, 60_000)


TEXTS = {
    "prose": lambda: PROSE,
    "decomposed": lambda: unicodedata.normalize("NFD", PROSE),
    "code": lambda: Path(json.decoder.__file__).read_text() + Path(__file__).read_text(),
    "whitespace": lambda: shuffled([*SPACES, *SPACES, "a", "word", "7", ".", "'s"], 20_000) + "  ",
    "tags": lambda: shuffled([*TAGS, " ", "\n", "user", "e\u0301", "\u0338"], 3000),
    "characters": characters_of_every_kind,
    "long-words": lambda: " ".join(
        shuffled(letters, 20_000) for letters in ["ab", "etaoinsh", "=-*", " \t", "的一是不"]
    ),
    "long-runs": lambda: "".join(run * 30_000 for run in [" ", "a", "=", "7", "\n", "字", "ab"]),
}


@pytest.fixture(scope="module", params=["qwen35", "smollm"])
def vocabulary(request, tmp_path_factory):
    """The library's encoder, and a folder and a GGUF that hold the same tokenizer."""
    scratch = tmp_path_factory.mktemp("vocabulary")
    if request.param == "smollm":
        folder = request.getfixturevalue("smollm")
    else:
        folder = vocabularies.save_tokenizer(vocabularies.qwen_tokenizer(), scratch)
        (folder / "config.json").write_text("{}")
        save_file({}, folder / "model.safetensors")
    file = gguf_files.add_tokenizer(gguf_files.Gguf("llama"), folder, request.param).write(scratch / "vocabulary.gguf")
    library = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    return functools.cache(lambda text: library.encode(text).ids), {"folder": folder, "gguf": file}


@pytest.mark.parametrize("container", ["folder", "gguf"])
@pytest.mark.parametrize("name", TEXTS)
def test_tokens_equal_the_librarys(silt, vocabulary, name, container):
    encode, paths = vocabulary
    text = TEXTS[name]()
    found, expected = silt.json("tokenize", paths[container], stdin=text)["tokens"], encode(text)
    first = next((at for at, pair in enumerate(zip(found, expected, strict=False)) if pair[0] != pair[1]), len(found))
    assert found[max(first - 3, 0) : first + 5] == expected[max(first - 3, 0) : first + 5]


def test_rebuilt_vocabulary_is_the_published_one():
    tokens, merges = vocabularies.qwen_tables(None)
    assert (len(tokens), len(merges)) == (248_044, 247_587)
    assert [tokens[token] for token in (760, 6511, 314, 9338, 369)] == [b"The", b" capital", b" of", b" France", b" is"]
