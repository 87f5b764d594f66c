"""MLX folders, made and run by mlx-lm."""

import json

import mlx.core as mx
import numpy as np
from mlx_lm import utils

import small_models

mx.disable_compile()  # on a CPU it calls a compiler for each kernel


def save(model, folder, bits=4, group=64, overrides=None, dtype=mx.bfloat16):
    """Converts a transformers model. `overrides` maps the ends of modules' paths to their own settings, or to False."""
    original = folder.with_suffix(".original")
    hybrid = model.config.model_type == "qwen3_5_text"
    converted, config = utils.load_model(
        (small_models.save_as_released if hybrid else small_models.save)(model, original)
    )
    converted.set_dtype(dtype)

    def settings(path, _module):
        return next((own for end, own in (overrides or {}).items() if path.endswith(end)), True)

    if bits:
        converted, config = utils.quantize_model(converted, config, group, bits, quant_predicate=settings)
    utils.save_model(folder, converted)
    utils.save_config(config, folder / "config.json")
    return folder


def load(folder):
    """With F32 activations."""
    model, _ = utils.load_model(folder)
    model.set_dtype(mx.float32)
    return model


def logits_of(folder, tokens):
    return np.array(load(folder)(mx.array([tokens]))[0])


def change_quantization(folder, **settings):
    config = json.loads((folder / "config.json").read_text())
    config["quantization"] |= settings
    (folder / "config.json").write_text(json.dumps(config))
