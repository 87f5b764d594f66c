"""MLX folders, made and run by mlx-lm."""

import json

import mlx.core as mx
import numpy as np
from mlx.utils import tree_unflatten
from mlx_lm import utils
from mlx_lm.models.switch_layers import SwitchLinear

import small_models

mx.disable_compile()  # on a CPU it calls a compiler for each kernel


def save(model, folder, bits=4, group=64, overrides=None, dtype=mx.bfloat16, **options):
    """Converts a transformers model. `overrides` maps the ends of modules' paths to their own settings, or to False."""
    original = folder.with_suffix(".original")
    hybrid = model.config.model_type == "qwen3_5_text"
    (small_models.save_as_released if hybrid else small_models.save)(model, original)
    known_to_mlx_lm = (
        {"num_experts": model.config.num_experts, "rope_theta": 1e4} if model.config.model_type == "qwen3_moe" else {}
    )
    converted, config = utils.load_model(original, model_config=known_to_mlx_lm)
    converted.set_dtype(dtype)

    def settings(path, _module):
        return next((own for end, own in (overrides or {}).items() if path.endswith(end)), True)

    if bits:
        converted, config = utils.quantize_model(converted, config, group, bits, quant_predicate=settings, **options)
    utils.save_model(folder, converted)
    utils.save_config(config, folder / "config.json")
    return folder


def quantize_in_place(folder, bits=4, group=64):
    """Converts the folder of a Qwen4, which mlx-lm does not know, in every matrix but the embedding."""
    tensors = {}
    for name, tensor in mx.load(str(folder / "model.safetensors")).items():
        module = name.removesuffix(".weight")
        if tensor.ndim == 2 and tensor.shape[1] % group == 0 and "embed_tokens" not in name:
            names = (name, f"{module}.scales", f"{module}.biases")
            tensors |= zip(names, mx.quantize(tensor, group, bits), strict=True)
        else:
            tensors[name] = tensor
    mx.eval(tensors)
    mx.save_safetensors(str(folder / "model.safetensors"), tensors, {"format": "mlx"})
    config = json.loads((folder / "config.json").read_text())
    config |= {"quantization": {"bits": bits, "group_size": group}, "norm_weight_mode": "hf_gamma"}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def load(folder):
    """With F32 activations."""
    model, _ = utils.load_model(folder)
    model.set_dtype(mx.float32)
    return model


def logits_of(folder, tokens):
    model = load(folder)
    for name, module in model.named_modules():
        if getattr(module, "global_scale", None) is None:
            continue
        plain = SwitchLinear(1, 1, 1, bias=False)  # MLX multiplies by these only on a GPU
        parts = zip(module.weight, module.scales, module.global_scale, strict=True)
        plain.weight = mx.stack(
            [mx.dequantize(*part, mode="nvfp4", global_scale=scale, dtype=mx.float32) for *part, scale in parts]
        )
        model.update_modules(tree_unflatten([(name, plain)]))
    return np.array(model(mx.array([tokens]))[0])


def change_quantization(folder, **settings):
    config = json.loads((folder / "config.json").read_text())
    config["quantization"] |= settings
    (folder / "config.json").write_text(json.dumps(config))
