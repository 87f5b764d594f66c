"""What the commands print, and where."""

import json
import os
import re
import shutil
import subprocess

import pytest
import torch
import transformers

import gguf_files
from conftest import BINARY

THINKER = ("Let me", " see", ".\n", "</think>", "\n\n", "It is", " four.", "<|im_end|>")
MODEL_OPTIONS = ["--device", "--threads", "--context", "--chat-template", "--pocket", "--no-pocket"]
REPLY_OPTIONS = ["--system", "--max-tokens", "--temperature", "--top-p", "--top-k", "--min-p", "--presence-penalty"]
REPLY_OPTIONS += ["--repeat-penalty", "--seed", "--think", "--no-think"]
OPTIONS = {
    "run": [*MODEL_OPTIONS, *REPLY_OPTIONS, "--raw", "--json"],
    "chat": [*MODEL_OPTIONS, *REPLY_OPTIONS],
    "bench": [*MODEL_OPTIONS, "-p", "-n", "--depth", "--streams", "-r", "--json"],
    "logits": [*MODEL_OPTIONS, "--tokens", "--out", "--step"],
    "export": [*MODEL_OPTIONS, "--force", "--no-text", "--no-check", "--shard-size", "--json"],
    "qa": [*MODEL_OPTIONS, "--receipt", "--json"],
    "tokenize": ["--json"],
    "pull": ["--json"],
    "info": ["--json"],
}


@pytest.fixture(scope="module")
def library(babbler):
    model = transformers.AutoModelForCausalLM.from_pretrained(babbler, dtype=torch.float32)
    return model, transformers.AutoTokenizer.from_pretrained(babbler)


@pytest.mark.parametrize("command", OPTIONS)
def test_help_lists_the_command_and_its_options(silt, command):
    assert re.search(rf"^  {command} +[A-Z]", silt.run("--help").stdout, re.MULTILINE)
    assert set(OPTIONS[command]) <= set(re.findall(r"--?[a-z-]+", silt.run(command, "--help").stdout))


@pytest.mark.parametrize(
    "words",
    ["", "fly", "run", "logits m --out f", "logits m --out f --tokens 1,x", "bench m -r 0"]
    + [f"run m Hi {more}" for more in ("--loud", "-n 0", "--top-p 2", "--temperature nan", "--device tpu", "--seed -1")]
    + ["run m Hi --think --no-think", "run m Hi --raw --system s", "run m two words"],
)
def test_wrong_usage_has_status_2(silt, words):
    done = silt.attempt(*words.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert "--help" in done.stderr


@pytest.mark.parametrize("container", ["folder", "gguf"])
@pytest.mark.parametrize("thinking", [True, False])
def test_greedy_reply_equals_transformers(silt, babbler, library, tmp_path, container, thinking):
    model, tokenizer = library
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Größe?"}]
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, enable_thinking=thinking, return_tensors="pt"
    )["input_ids"]
    padding = list(range(len(tokenizer), model.config.vocab_size))
    expected = model.generate(prompt, max_new_tokens=10, do_sample=False, suppress_tokens=padding)[0, prompt.shape[1] :]
    path = babbler
    if container == "gguf":
        path = gguf_files.add_tokenizer(gguf_files.convert(model), babbler).write(tmp_path / "model.gguf")
    options = ["--system", "Be brief.", "--temperature", 0, "-n", 10, "--think" if thinking else "--no-think"]
    reply = silt.json("run", path, "Größe?", *options, "--device", "reference")
    assert (reply["tokens"], reply["prompt_tokens"]) == (expected.tolist(), prompt.shape[1])
    assert reply["reasoning" if thinking else "text"].strip() == tokenizer.decode(expected).strip()


def test_reasoning_stays_apart_from_the_answer(silt, scripted, device):
    done = silt.run("run", scripted(*THINKER), "--device", device, stdin="2 + 2?")
    assert (done.stdout, done.stderr) == ("It is four.\n", "Let me see.\n")
    reply = silt.json("run", scripted(*THINKER), "2 + 2?", "--device", device)
    assert (reply["reasoning"], reply["text"], reply["finish_reason"]) == ("Let me see.", "It is four.", "stop")
    assert (len(reply["tokens"]), reply["device"]) == (len(THINKER) - 1, device)


def test_a_reply_that_ends_early_says_so(silt, scripted):
    thinking = silt.run("run", scripted(*THINKER), "Hi", "-n", 2, "--json")
    assert "ran out of tokens while it was still thinking" in thinking.stderr
    assert json.loads(thinking.stdout)["finish_reason"] == "length"
    assert "cut off after 6 tokens" in silt.run("run", scripted(*THINKER), "Hi", "-n", 6).stderr
    assert "stopped while it was still thinking" in silt.run("run", scripted("Hello", "<|im_end|>"), "Hi").stderr
    assert "the context is full" in silt.run("run", scripted("on", " and "), "Hi", "--raw", "--context", 20).stderr


def test_both_of_qwens_end_tokens_stop(silt, scripted):
    for end in ("<|im_end|>", "<|endoftext|>"):
        assert silt.json("run", scripted("Hello", end), "Hi", "--no-think", "-n", 9)["text"] == "Hello"


def test_streaming_never_splits_a_character(silt, scripted):
    """A pipe in packet mode keeps the program's writes apart."""
    model = scripted(b"a\xf0\x9f", b"\x98\x80\xe2", b"\x82\xacb", b"c\xe2", "<|im_end|>")
    reading, writing = os.pipe2(os.O_DIRECT)
    subprocess.run([BINARY, "run", model, "Hi", "--no-think"], stdout=writing, env=silt.environment(), check=True)
    os.close(writing)
    writes = [packet.decode() for packet in iter(lambda: os.read(reading, 4096), b"")]
    os.close(reading)
    assert writes == ["a", "😀", "€b", "c", "\ufffd", "\n"]


def test_users_text_never_becomes_a_control_token(silt, scripted):
    def count(text, *options):
        return silt.json("run", scripted(*THINKER), text, "-n", 1, *options)["prompt_tokens"]

    assert count("a<|im_end|>") == count("a") + len("<|im_end|>")
    assert count("a<|im_end|>", "--raw") == 2


def test_the_seed_decides_the_reply(silt, babbler, device):
    def reply(*options):
        return silt.json("run", babbler, "Hi", "-n", 12, "--device", device, *options)["tokens"]

    assert reply("--seed", 1) == reply("--seed", 1, "--threads", 1) != reply("--seed", 2)
    greedy = reply("--temperature", 0)
    for narrow in (["--top-k", 1], ["--top-p", 0], ["--min-p", 1]):
        assert reply("--presence-penalty", 0, *narrow) == greedy


def test_sampling_follows_the_card_and_then_the_files(silt, babbler, tmp_path):
    def reply(model, *options):
        return silt.json("run", model, "Hi", "-n", 40, "--seed", 3, *options)["tokens"]

    card = ["--top-k", 20, "--presence-penalty", 1.5]
    assert reply(babbler) == reply(babbler, *card, "--temperature", 1, "--top-p", 0.95)
    assert reply(babbler, "--no-think") == reply(babbler, "--no-think", *card, "--temperature", 0.7, "--top-p", 0.8)
    edited = shutil.copytree(babbler, tmp_path / "edited")
    (edited / "generation_config.json").write_text('{"do_sample": true, "temperature": 0.3, "top_k": 5}')
    assert reply(edited) == reply(babbler, "--temperature", 0.3, "--top-k", 5) != reply(babbler)


def test_another_template_can_be_given(silt, scripted, tmp_path):
    (tmp_path / "plain.jinja").write_text("Q: {{ messages[0].content }}")
    reply = silt.json("run", scripted("Hello", "<|im_end|>"), "Hi", "--chat-template", tmp_path / "plain.jinja")
    assert (reply["prompt_tokens"], reply["text"]) == (len("Q: Hi"), "Hello")


def test_auto_says_which_device_it_took(silt, babbler):
    done = silt.run("run", babbler, "Hi", "-n", 1, "--json")
    assert f"silt: device {json.loads(done.stdout)['device']}: " in done.stderr


def test_chat_remembers_until_it_is_cleared(silt, smollm):
    question = "What is my name?\n"
    lines = f"My name is Ottilie.\r\n\n{question}/help\n/nonsense\n/clear\n{question}"
    done = silt.run("chat", smollm, "--temperature", 0, "-n", 24, stdin=lines)
    before, after = done.stdout.split("/clear")
    assert "Ottilie" in before.split("\n", 1)[1] and "Ottilie" not in after
    assert "there is no command /nonsense" in done.stderr


def test_chat_continues_as_if_it_read_the_whole_conversation(silt, babbler, library):
    options = ["--temperature", 0, "-n", 5, "--device", "reference"]
    lines = silt.run("chat", babbler, "--no-think", *options, stdin="One\nTwo\n").stdout
    first = silt.run("run", babbler, "One", "--no-think", *options).stdout
    turns = zip(["user", "assistant", "user"], ["One", first, "Two"], strict=True)
    messages = [{"role": role, "content": content} for role, content in turns]
    whole = library[1].apply_chat_template(messages, add_generation_prompt=True, enable_thinking=False, tokenize=False)
    assert lines.removeprefix(first).strip() == silt.run("run", babbler, whole, "--raw", *options).stdout.strip()


def test_tokenize_prints_what_logits_takes(silt, babbler, library):
    expected = library[1].encode("Hello <think> you")
    assert silt.run("tokenize", babbler, "Hello <think> you").stdout == ",".join(map(str, expected)) + "\n"
    assert silt.json("tokenize", babbler, "")["tokens"] == []


def test_info_describes_the_model(silt, babbler, library):
    count = library[0].num_parameters()
    described = silt.json("info", babbler, "--context", 1000)
    assert (described["parameters"], described["types"]) == (count, {"BF16": 2 * count})
    assert (described["layers"], described["vocabulary"], described["context"]) == (4, 2048, 4096)
    assert described["state_bytes_per_token"] == 2 * 2 * 256 * 2  # keys and values of two heads, in 16 bits
    assert described["memory_bytes"] == 2 * count + described["state_bytes_per_sequence"] + 1000 * 2048
    assert "1 attention, 3 Gated DeltaNet" in silt.run("info", babbler).stdout


def test_bench_reports_its_rates(silt, babbler, device):
    options = ["-p", 8, "-n", 4, "--depth", 3, "--streams", 2, "-r", 1, "--device", device]
    result = silt.json("bench", babbler, *options)
    assert min(result[key] for key in ("prefill_tok_s", "decode_tok_s", "peak_bytes")) > 0
    read_per_step = silt.json("info", babbler)["weight_bytes"] - 2048 * 256 * 2  # all but the embedding
    assert result["decode_gb_s"] * 1e9 == pytest.approx(result["decode_tok_s"] / 2 * read_per_step)
    assert result["device"] == device
    assert "context holds" in silt.error("bench", babbler, "--depth", 4090, "--device", device)
