"""The backward pass against PyTorch's autograd.

Every op of a model lies between two matrices, so the gradients on both sides of each matrix cover them all.
"""

import functools
import subprocess

import numpy as np
import pytest
import torch

import small_models
from conftest import BINARY

TOKENS = np.random.default_rng(1).integers(0, small_models.COMMON["vocab_size"], 41).tolist()
SCORED = 3
MODELS = {
    "qwen35": {"linear_num_value_heads": 6, "num_hidden_layers": 5},
    "llama": {"kind": "llama"},
    "qwen2": {"kind": "qwen2"},
}


def autograd(model):
    seen = {}

    def watch(name, module, inputs, out):
        if name == "embedding":
            out.requires_grad_(True)
        else:
            seen[f"{name} in"] = inputs[0]
            inputs[0].retain_grad()
        seen[f"{name} out"] = out
        out.retain_grad()

    model.model.embed_tokens.register_forward_hook(functools.partial(watch, "embedding"))
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_hook(functools.partial(watch, f"{name}.weight"))
    logits = model(torch.tensor([TOKENS[:-1]]), use_cache=False, logits_to_keep=SCORED).logits[0]
    torch.nn.functional.cross_entropy(logits, torch.tensor(TOKENS[-SCORED:]), reduction="sum").backward()
    return {name: tensor.grad.flatten().numpy() for name, tensor in seen.items()}


@pytest.fixture(scope="module", params=MODELS)
def model_and_gradients(request, tmp_path_factory):
    model = small_models.random_model(**MODELS[request.param])
    return small_models.save(model, tmp_path_factory.mktemp("model")), autograd(model)


@pytest.mark.on_mlx
def test_gradients_at_every_matrix(model_and_gradients, device):
    folder, expected = model_and_gradients
    command = [BINARY.parent / "gradient_driver", folder, device, *map(str, TOKENS)]
    errors = {}
    for line in subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines():
        matrix, side, *numbers = line.split()
        wanted = expected[f"{matrix} {side}"]
        errors[f"{matrix} {side}"] = np.linalg.norm(np.array(numbers, float) - wanted) / np.linalg.norm(wanted)
    assert {name for name in expected if name.endswith("out")} <= errors.keys()
    print(f"largest relative error {max(errors.values()):.1e}")
    bound = 1e-4 if device == "reference" else 3e-2  # BF16 keeps 8 bits, and a gradient passes some 20 products
    assert {name: error for name, error in errors.items() if not error <= bound} == {}
