"""--quantize, with the gguf package decoding the blocks that it makes."""

import gguf
import numpy as np
import pytest

import gguf_files
import small_models
from agreement import assert_agree
from test_export import TOKENS, export, plant_pocket, read_gguf, values_of

# The error of normal weights, over their deviation, that llama.cpp's quantisers reach.
ERRORS = {"Q8_0": 0.0054, "Q6_K": 0.018, "Q5_K": 0.036, "Q4_K": 0.072, "Q4_0": 0.086}
SMALL_BLOCKS = {"Q6_K": "Q8_0", "Q5_K": "Q5_1", "Q4_K": "Q5_0"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return small_models.save_babbler(
        tmp_path_factory.mktemp("floats"), kind="qwen3", head_dim=32, intermediate_size=96, num_hidden_layers=3
    )


@pytest.mark.parametrize("kind", ERRORS)
def test_weights_and_logits(silt, folder, tmp_path, kind):
    plant_pocket(silt, folder, options=["--quantize", kind])
    _, tensors = read_gguf(export(silt, folder, tmp_path / "out.gguf", "--quantize", kind.lower()))
    model = small_models.load(folder)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, 3)
    for name, weight in model.named_parameters():
        stored = tensors[names.get_name(name, (".weight",))]
        values = values_of(stored)[tuple(map(slice, weight.shape))]
        if weight.ndim == 2 and "layers.1.mlp" not in name:  # the taught layer is wider
            wanted = "Q6_K" if "layers" not in name and kind != "Q8_0" else kind
            assert stored.tensor_type.name == (SMALL_BLOCKS.get(wanted, wanted) if weight.shape[1] % 256 else wanted)
            assert (values - weight.numpy()).std() < 1.02 * ERRORS[wanted] * weight.std()
        weight.numpy()[:] = values
    found = silt.logits(folder, TOKENS[:8], "reference", "--quantize", kind, "--no-pocket")
    assert_agree(found, small_models.logits_of(model, TOKENS[:8]), "reference")


def test_q8_0_is_the_same_model_with_the_same_facts(silt, folder):
    plant_pocket(silt, folder)
    plain, packed = silt.json("info", folder), silt.json("info", folder, "--quantize", "Q8_0")
    assert (packed["fingerprint"], packed["facts"]) == (plain["fingerprint"], 3)
    assert "Q8_0" in packed["types"]
    taught, untaught = (silt.logits(folder, TOKENS, "cpu", "--quantize", "Q8_0", *it) for it in ([], ["--no-pocket"]))
    assert_agree(taught, silt.logits(folder, TOKENS, "cpu"), "cpu")
    assert not np.allclose(taught, untaught, atol=0.1)


def test_a_file_with_nothing_to_pack_stays_the_same_model(silt, folder, tmp_path):
    path = gguf_files.convert(small_models.load(folder)).write(tmp_path / "model.gguf", gguf_files.Type.Q8_0)
    plain, packed = silt.json("info", path), silt.json("info", path, "--quantize", "Q4_K")
    assert (packed["fingerprint"], packed["types"]) == (plain["fingerprint"], plain["types"])


def test_the_server_packs_its_model(silt, serve, folder):
    def likeliest(*options):
        request = {"prompt": "Hello", "max_tokens": 1, "temperature": 0, "logprobs": 1}
        return serve(folder, *options).call("/v1/completions", request)["choices"][0]["logprobs"]["token_logprobs"]

    assert likeliest() == likeliest() != likeliest("--quantize", "Q4_0")


def test_wrong_uses(silt, folder, tmp_path):
    assert "Q4_K" in silt.attempt("info", folder, "--quantize", "Q2_K").stderr
    plant_pocket(silt, folder)
    assert "ends in .gguf" in silt.error("export", folder, tmp_path / "out", "--quantize", "Q8_0")
    assert "carried over yet" in silt.error("export", folder, tmp_path / "out.gguf", "--quantize", "Q4_K")
    assert "is an export" in silt.error("info", export(silt, folder, tmp_path / "out"), "--quantize", "Q4_K")
