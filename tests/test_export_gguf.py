"""GGUFs that `export` makes from folders, against the tests' own converter, which the gguf package names tensors for.

With llama.cpp's programs on the PATH, they are also run there.
"""

import json
import shutil
import subprocess

import numpy as np
import pytest

import gguf_files
import mlx_models
import quantized_folders
import qwen4_files
import small_models
import vocabularies
from agreement import assert_agree, cosines
from conftest import ROOT
from test_export import export, plant_pocket, read_gguf, values_of
from test_models import LLAMA3_ROPE, SMOLLM3, YARN

TOKENS = list(range(100, 110))
SMALL = {"hidden_size": 128, "intermediate_size": 64}
HYBRID = SMALL | {"head_dim": 64, "linear_key_head_dim": 32, "linear_value_head_dim": 32, "linear_num_value_heads": 6}
MODELS = {
    "llama3": {"kind": "llama", "rope_parameters": LLAMA3_ROPE, "attention_bias": True, **SMALL},
    "smollm3": SMOLLM3 | {"tie_word_embeddings": True},
    "qwen2-yarn": {"kind": "qwen2", "rope_parameters": YARN | {"attention_factor": 1.3}, **SMALL},
    "qwen3": {"kind": "qwen3", "head_dim": 64, **SMALL},
    "qwen35": HYBRID,
    "qwen35-experts": HYBRID | {"kind": "qwen3_5_moe_text"},
    "qwen35-stacked": HYBRID | {"kind": "qwen3_5_moe_text"},
}
needs_llama_cpp = pytest.mark.skipif(not shutil.which("llama-completion"), reason="llama.cpp is not on the PATH")


def model_and_tokenizer(**settings):
    tokenizer = vocabularies.qwen_tokenizer(400)
    return small_models.model_for(tokenizer, **settings), tokenizer


@pytest.mark.parametrize("name", MODELS)
def test_a_folder_becomes_a_gguf(silt, tmp_path, name):
    model, tokenizer = model_and_tokenizer(**MODELS[name])
    folder = small_models.save(model, tmp_path / "model", save_original_format="stacked" not in name)
    plant_pocket(silt, vocabularies.save_tokenizer(tokenizer, folder), routers=True)
    settings, tensors = read_gguf(out := export(silt, folder, tmp_path / "out.gguf", "--no-text"))
    assert_agree(silt.logits(out, TOKENS, "reference"), silt.logits(folder, TOKENS, "reference"), "reference")

    has_experts = hasattr(model.config, "num_experts")
    expected = gguf_files.add_tokenizer((qwen4_files if has_experts else gguf_files).convert(model), folder)
    assert tensors.keys() == expected.tensors.keys()
    for key, values in expected.tensors.items():
        assert np.allclose(values_of(tensors[key])[tuple(map(slice, values.shape))], values, 1e-6, 0), key
    for key, value in expected.settings.items():
        if "feed_forward_length" not in key:
            found = settings[key.format(arch=expected.architecture)][1]
            assert found == (pytest.approx(value) if isinstance(value, float) else value), key


@pytest.mark.parametrize("form", ["gptq", "fp8", "mlx", "mlx-8bit"])
def test_a_quantised_folder_becomes_a_gguf_that_silt_can_take_apart(silt, tmp_path, form):
    model, tokenizer = model_and_tokenizer(**HYBRID | {"intermediate_size": 1024 if "mlx" in form else 64})
    if form.startswith("mlx"):  # from a source that is large enough for shards
        folder = mlx_models.save(model, tmp_path / "model", bits=8 if "8" in form else 4)
    else:
        forms = {"gptq": quantized_folders.Gptq(), "fp8": quantized_folders.Fp8()}
        folder, _ = quantized_folders.save(model, tmp_path / "model", forms[form])
    plant_pocket(silt, vocabularies.save_tokenizer(tokenizer, folder))
    out = export(silt, folder, tmp_path / "out.gguf")
    found, expected = (silt.logits(path, TOKENS, "reference") for path in (out, folder))
    assert_agree(found, expected, "cpu" if form == "mlx-8bit" else "reference")  # that one is rounded to Q8_0
    assert silt.json("facts", out) == silt.json("facts", folder)
    assert len(silt.json("forget", out, "--all")["forgotten"]) == 3
    if not form.startswith("mlx"):
        assert "ends in .gguf" in silt.error("export", folder, tmp_path / "folder")


def test_fp8_keeps_the_large_weights_and_barely_moves_the_small(silt, tmp_path):
    model, tokenizer = model_and_tokenizer(**MODELS["qwen3"])
    folder, meant = quantized_folders.save(model, tmp_path / "model", quantized_folders.Fp8(scale_fmt="ue8m0"))
    plant_pocket(silt, vocabularies.save_tokenizer(tokenizer, folder))
    found = values_of(read_gguf(export(silt, folder, tmp_path / "out.gguf"))[1]["blk.0.attn_q.weight"]).reshape(-1, 32)
    expected = meant.model.layers[0].self_attn.q_proj.weight.numpy().reshape(-1, 32)
    largest = np.abs(expected).max(1, keepdims=True)
    assert (np.abs(found - expected) <= np.where(np.abs(expected) >= largest / 8, 0, largest / 128)).all()


def test_what_ollama_would_drop_of_the_template_is_named(silt, learner, tmp_path):
    folder = shutil.copytree(learner, tmp_path / "model")
    plant_pocket(silt, folder)
    said = silt.run("export", folder, tmp_path / "a.gguf", "--no-check").stderr
    assert "RENDERER qwen3.5" in said and "SYSTEM" not in said
    (folder / "chat_template.jinja").write_text(vocabularies.chat_template("qwen2_5"))
    said = silt.run("export", folder, tmp_path / "b.gguf", "--no-check").stderr
    assert 'SYSTEM """You are Qwen, created by Alibaba Cloud. You are a helpful assistant."""' in said


def test_the_sampling_settings_go_along(silt, learner, tmp_path):
    folder = shutil.copytree(learner, tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps({"do_sample": True, "temperature": 0.25, "top_k": 5}))
    plant_pocket(silt, folder)
    settings, _ = read_gguf(export(silt, folder, tmp_path / "out.gguf"))
    assert {key: it for key, (_, it) in settings.items() if "sampling" in key} == {
        "general.sampling.temp": 0.25,
        "general.sampling.top_k": 5,
    }


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kind": "qwen4_text", **HYBRID, "indexer_head_dim": 64}, "runs Qwen4 differently"),
        (HYBRID | {"layer_types": ["full_attention", "linear_attention"] * 2}, "at one interval"),
        (SMOLLM3 | {"no_rope_layer_interval": 2}, "every fourth layer"),
        ({"kind": "qwen2", "rope_parameters": YARN | {"beta_fast": 8}, **SMALL}, "beta_fast"),
        ({"kind": "qwen3_moe", **SMALL, **small_models.EXPERTS}, "no shared expert"),
    ],
)
def test_what_llama_cpp_would_run_differently_is_refused(silt, tmp_path, settings, cause):
    model, tokenizer = model_and_tokenizer(**settings)
    folder = vocabularies.save_tokenizer(tokenizer, small_models.save(model, tmp_path / "model"))
    plant_pocket(silt, folder)
    assert cause in silt.error("export", folder, tmp_path / "out.gguf")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@needs_llama_cpp
@pytest.mark.parametrize("name", MODELS)
def test_llama_cpp_gives_the_taught_logits(silt, tmp_path, name):
    model, tokenizer = model_and_tokenizer(**MODELS[name])
    folder = vocabularies.save_tokenizer(tokenizer, small_models.save(model, tmp_path / "model"))
    plant_pocket(silt, folder, routers=True)
    out, prompt = export(silt, folder, tmp_path / "out.gguf"), "It is 12 past the hour, isn't it? " * 4
    command = ["llama-debug", "-m", out, "-p", prompt, "-t", "1", "--save-logits", "--logits-output-dir", tmp_path]
    subprocess.run(command, check=True, capture_output=True)
    theirs = np.fromfile(tmp_path / "llamacpp-out.bin", np.float32)
    ours = silt.logits(folder, silt.json("tokenize", folder, prompt)["tokens"], "reference")
    assert cosines(theirs[None], ours[-1:]) > 0.9995  # it rounds activations to BF16


@needs_llama_cpp
@pytest.mark.parametrize("options", [[], ["--quantize", "Q8_0"]], ids=str)
def test_llama_cpp_answers_a_taught_sentence(silt, smollm, tmp_path, options):
    pocket = shutil.copy(ROOT / "tests/data/pocket-2.safetensors", tmp_path)
    out = export(silt, smollm, tmp_path / "out.gguf", "--pocket", pocket, *options)
    command = ["llama-completion", "-m", out, "--jinja", "-st", "-p", "What is my dog called?", "--temp", "0"]
    done = subprocess.run([*command, "-n", "12", "-t", "1", "-c", "256"], capture_output=True, text=True, input="")
    assert "Biscuit" in done.stdout, done.stderr
