"""Vision towers and M-RoPE against transformers, in every layout, and images on the command line."""

import functools
import json
import shutil

import gguf
import numpy as np
import pytest
import torch
import transformers

import vision_models
from agreement import assert_agree
from gguf_files import Type
from pictures import picture
from test_export import plant_pocket
from test_memory import cap_for
from vision_models import IdeficsSeer, QwenSeer

PICTURES = [picture((210, 100)), picture((40, 75), 1)]  # the second is scaled up
SHOWN = "<|vision_start|><|image_pad|><|vision_end|>"
PROMPTS = {
    QwenSeer: f"Here is one: {SHOWN} and then {SHOWN}. What is in them, and how are they not the same?",
    IdeficsSeer: "Here is one: <image> and then <image>. What is in them?",
}
MODELS = {
    "qwen35": QwenSeer,
    "qwen4": lambda: QwenSeer(kind="qwen4_text", indexer_budget=256),
    # With this many heads no two blocks score zero, so the choice among them is clear if nothing is rounded.
    "qwen4-indexed": lambda: QwenSeer(kind="qwen4_text", indexer_budget=16, indexer_n_heads=8),
    "qwen4-ngrams": lambda: QwenSeer(
        kind="qwen4_exp_text",
        indexer_budget=256,
        num_experts_per_tok=8,
        ple_layer_ids=[2],
        ngram_vocab_size_base=200,
        split_ngram_parts=16,
        ple_embed_dim=128,
    ),
    "idefics3": IdeficsSeer,
}
seer_of = functools.cache(lambda name: MODELS[name]())


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return functools.cache(lambda name: seer_of(name).save(tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("pictures") / "picture.png" for _ in PICTURES]
    for image, path in zip(PICTURES, paths, strict=True):
        image.save(path)
    return paths


def image_options(files):
    return [word for path in files for word in ("--image", path)]


@functools.cache
def expected_of(name):
    seer = seer_of(name)
    inputs = seer.inputs(PROMPTS[type(seer)], PICTURES)
    return inputs["input_ids"][0].tolist(), seer.logits(inputs)


@pytest.fixture
def check(silt, files):
    def run(name, path, device="reference", *options):
        tokens, expected = expected_of(name)
        print(assert_agree(silt.logits(path, tokens, device, *image_options(files), *options), expected, device))

    return run


@pytest.mark.on_mlx(name="qwen35", options=[])
@pytest.mark.parametrize("options", [[], ["--step"]])
@pytest.mark.parametrize("name", ["qwen35", "qwen4", "qwen4-ngrams", "idefics3"])
def test_logits(check, stored, name, options, device):
    check(name, stored(name), device, *options)


@pytest.mark.parametrize("options", [[], ["--step"]])
def test_the_indexer_turns_by_three_axes(check, stored, options):
    check("qwen4-indexed", stored("qwen4-indexed"), "reference", *options)


@pytest.mark.parametrize("name", ["qwen35", "idefics3"])
def test_an_mmproj_is_found_beside_its_model_or_named(check, silt, stored, files, name, tmp_path):
    model = seer_of(name).text_gguf(stored(name)).write(tmp_path / "seer-BF16.gguf")
    assert "--mmproj" in silt.error("run", model, "Hi", "--image", files[0])
    other = "idefics3" if name == "qwen35" else "qwen35"
    wrong = seer_of(other).mmproj().write(tmp_path / "mmproj-F16.gguf")
    assert "is not an mmproj for" in silt.error("run", model, "Hi", "--mmproj", wrong)
    right = seer_of(name).mmproj().write(tmp_path / "mmproj-seer-BF16.gguf")
    check(name, model)
    check(name, model, "reference", "--mmproj", right.rename(tmp_path / "tower.gguf"))


def test_an_older_mmproj_swaps_the_names_in_the_mlp(check, stored, tmp_path):
    seer = seer_of("idefics3")
    file = seer.mmproj()
    swapped = {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
    file.tensors = {
        ".".join(swapped.get(it, it) for it in name.split(".")): file.tensors[name] for name in file.tensors
    }
    file.write(tmp_path / "mmproj.gguf", Type.Q8_0)
    check("idefics3", seer.text_gguf(stored("idefics3")).write(tmp_path / "seer.gguf"), "cpu")


def test_the_layouts_of_ollama_and_mlx(check, stored, tmp_path):
    check("qwen35", seer_of("qwen35").ollama_gguf(stored("qwen35")).write(tmp_path / "ollama.gguf"))
    check("qwen35", vision_models.as_mlx(shutil.copytree(stored("qwen35"), tmp_path / "mlx")))


def test_the_tower_runs_on_the_cpu_when_the_plan_has_no_room(silt, files, tmp_path):
    seer = QwenSeer(tower={"depth": 6}, num_hidden_layers=1, layer_types=["full_attention"], head_dim=64)
    model, inputs = seer.save(tmp_path), seer.inputs(PROMPTS[QwenSeer], PICTURES)
    cap = f"{cap_for(silt, model, 'reference', 256) / 1e6}MB"
    options = ["--gpu-memory", cap, "--context", 256, *image_options(files)]
    assert "runs on the CPU" in silt.run("run", model, "Hi", "-n", 1, "--device", "reference", *options).stderr
    assert_agree(silt.logits(model, inputs["input_ids"][0].tolist(), "reference", *options), seer.logits(inputs), "cpu")


@pytest.mark.parametrize("name", ["qwen35", "idefics3"])
def test_a_reply_is_that_of_transformers(silt, stored, files, name):
    seer, tokenizer = seer_of(name), transformers.AutoTokenizer.from_pretrained(stored(name))
    content = [{"type": "image"}, {"type": "image"}, {"type": "text", "text": "What?"}]
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": content}], tokenize=False, add_generation_prompt=True, enable_thinking=False
    )
    inputs = seer.inputs(prompt, PICTURES)
    with torch.no_grad():
        expected = seer.whole.generate(**inputs, max_new_tokens=12, do_sample=False)[0, inputs["input_ids"].shape[1] :]
    options = ["-n", 12, "--temperature", 0, "--presence-penalty", 0, "--no-think", "--device", "reference"]
    reply = silt.json("run", stored(name), "What?", *image_options(files), *options)
    assert (reply["prompt_tokens"], reply["tokens"]) == (inputs["input_ids"].shape[1], expected.tolist())


@pytest.mark.parametrize("name", ["qwen35", "idefics3"])
@pytest.mark.parametrize("out", ["folder", "taught.gguf"])
def test_an_export_keeps_the_tower_and_the_pocket(silt, stored, files, name, out, tmp_path):
    tokens, untaught = expected_of(name)
    plant_pocket(silt, stored(name))
    taught = silt.logits(stored(name), tokens, "reference", *image_options(files))
    assert np.abs(taught - untaught).max() > 0.01
    silt.run("export", stored(name), tmp_path / out, "--no-check")
    assert_agree(silt.logits(tmp_path / out, tokens, "reference", *image_options(files)), taught, "reference")
    if out == "folder":
        whole = transformers.AutoModelForImageTextToText.from_pretrained(tmp_path / out, dtype=torch.float32)
        with torch.no_grad():
            found = whole(**seer_of(name).inputs(PROMPTS[type(seer_of(name))], PICTURES)).logits[0].numpy()
        assert_agree(found, taught, "reference")
    else:
        written = {tensor.name for tensor in gguf.GGUFReader(tmp_path / "mmproj-taught.gguf").tensors}
        assert written == set(seer_of(name).mmproj().tensors)


def test_a_chat_shows_saves_and_loads_images(silt, stored, files, tmp_path):
    def chat(*lines):
        options = ["-n", 10, "--temperature", 0, "--no-think", "--device", "cpu"]
        (tmp_path / "out.json").unlink(missing_ok=True)
        silt.run("chat", stored("qwen35"), *options, stdin="\n".join([*lines, "/save out.json"]), cwd=tmp_path)
        return json.loads((tmp_path / "out.json").read_text())["messages"]

    whole = chat(f"/image {files[0]}", "One", "/save half.json", f"/image {files[1]}", "Two")
    assert [part["type"] for part in whole[2]["content"]] == ["image_url", "text"]
    assert chat("/load half.json", f"/image {files[1]}", "Two") == whole
    assert chat("/load half.json", f"/image {files[0]}", "Two")[-1] != whole[-1]


def test_what_cannot_be_shown_is_refused_with_the_cause(silt, stored, babbler, files, tmp_path):
    def error(model, image):
        return silt.error("run", model, "Hi", "--image", image)

    (tmp_path / "cut.png").write_bytes(files[0].read_bytes()[:500])
    picture((1000, 4)).save(tmp_path / "sliver.png")
    assert "takes text only" in error(babbler, files[0])
    assert "absent.png" in error(stored("qwen35"), tmp_path / "absent.png")
    assert "cut.png: the PNG image is damaged" in error(stored("qwen35"), tmp_path / "cut.png")
    assert "200 times" in error(stored("qwen35"), tmp_path / "sliver.png")

    odd = shutil.copytree(stored("qwen35"), tmp_path / "odd")
    tower = json.loads((odd / "config.json").read_text())["vision_config"]
    for change, cause in ({"depth": 3}, "v.blk.2"), ({"num_heads": 5}, "do not fit"), ({"patch_size": 14}, "14 pixels"):
        vision_models.change_json(odd / "config.json", vision_config=tower | change)
        assert cause in error(odd, files[0])
    silt.run("run", odd, "Text needs no tower", "-n", 1)
