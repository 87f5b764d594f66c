"""Quantised Hugging Face folders. A format takes a matrix, and gives its stored tensors and the values that they mean.

Those values come from compressed-tensors or transformers. Scales have three significant bits, so that rounding a scale
or an offset to F16 loses nothing.
"""

import copy
import json
from dataclasses import dataclass
from types import SimpleNamespace

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
from compressed_tensors.entrypoints.convert.converters.autoawq import AutoAWQConverter
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors.torch import load_file, save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

import small_models


def coarse(scales):
    mantissa, exponent = torch.frexp(scales)
    return torch.ldexp(torch.ceil(mantissa * 8) / 8, exponent)


def pack(codes, bits, dimension):
    return pack_to_int32((codes - 2 ** (bits - 1)).to(torch.int8), bits, dimension).contiguous()


class CompressedTensors:
    def __init__(self, layout, **weights):
        self.compressor = BaseCompressor.get_value_from_registry(layout)
        self.scheme = QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(**weights), format=layout)
        groups = {"group_0": json.loads(self.scheme.model_dump_json())}
        self.config = {"quant_method": "compressed-tensors", "format": layout, "config_groups": groups}

    def __call__(self, weight):
        args = self.scheme.weights
        tall, wide = args.block_structure or (1, args.group_size or weight.shape[1])
        tall = len(weight) if args.strategy == "tensor" else tall
        tiles = weight.unflatten(1, (-1, wide)).unflatten(0, (-1, tall))
        state = {"weight": weight}
        if args.strategy == "tensor_group":
            state["weight_global_scale"] = (
                2 ** generate_gparam(weight.min(), weight.max()).log2().floor()
            )  # it decodes in BF16
        scale, zero = calculate_qparams(tiles.amin((1, 3)), tiles.amax((1, 3)), args, state.get("weight_global_scale"))
        state |= {"weight_scale": coarse(scale) if args.type == "int" else scale, "weight_zero_point": zero}
        if args.strategy == "tensor":
            state |= {name: state[name].flatten() for name in ("weight_scale", "weight_zero_point")}
        stored = self.compressor.compress(state, self.scheme)
        return stored, self.compressor.decompress(stored, self.scheme)["weight"].float()


FP4 = {"num_bits": 4, "type": "float"}
NVFP4 = CompressedTensors(
    "nvfp4-pack-quantized", **FP4, strategy="tensor_group", group_size=16, scale_dtype=torch.float8_e4m3fn
)
MXFP4 = CompressedTensors("mxfp4-pack-quantized", **FP4, strategy="group", group_size=32, scale_dtype=torch.uint8)


class Fp8:
    def __init__(self, block=(128, 128), scale_fmt="float"):
        self.config = {"quant_method": "fp8", "weight_block_size": list(block)}
        self.owner = SimpleNamespace(quantization_config=SimpleNamespace(weight_block_size=block, scale_fmt=scale_fmt))

    def __call__(self, weight):
        tall, wide = self.config["weight_block_size"]
        padded = torch.nn.functional.pad(weight, (0, -weight.shape[-1] % wide, 0, -weight.shape[-2] % tall))
        codes, scales = Fp8Quantize(self.owner).convert({"weight": padded}).values()
        values = Fp8Dequantize(self.owner)._dequantize_one(codes, scales, torch.float32)
        own = tuple(map(slice, weight.shape))
        return {"weight": codes[own].contiguous(), "weight_scale_inv": scales}, values[own]


class ModelOpt:
    """NVFP4 as compressed-tensors makes it, under ModelOpt's names."""

    def __init__(self):
        self.config = {"quant_method": "modelopt", "quant_algo": "NVFP4"}

    def __call__(self, weight):
        stored, values = NVFP4(weight)
        second = 1 / stored["weight_global_scale"][0]
        return {
            "weight": stored["weight_packed"],
            "weight_scale": stored["weight_scale"],
            "weight_scale_2": second,
        }, values


@dataclass
class Gptq:
    bits: int = 4
    group_size: int = 128
    sym: bool = True
    desc_act: bool = False
    checkpoint_format: str = "gptq"

    @property
    def config(self):
        return {"quant_method": "gptq"} | vars(self)

    def quantize(self, weight):
        """Codes, group indices, scales and zero points, all with the weight's rows as columns."""
        rows, columns = weight.shape
        places = torch.randperm(columns) if self.desc_act else torch.arange(columns)
        groups = places // (self.group_size if self.group_size > 0 else columns)
        shape, middle = (int(groups.max()) + 1, rows), 2 ** (self.bits - 1)
        scales = coarse(weight.abs().max() / middle * (0.5 + torch.rand(shape)))
        zeros = torch.full(shape, middle) if self.sym else torch.randint(middle // 2, middle + middle // 2 + 1, shape)
        return (weight.T / scales[groups] + zeros[groups]).round().clamp(0, 2 * middle - 1), groups, scales, zeros

    def __call__(self, weight):
        codes, groups, scales, zeros = self.quantize(weight)
        stored = {"qweight": pack(codes, self.bits, 0), "scales": scales.half(), "g_idx": groups.int()}
        stored["qzeros"] = pack(zeros - int(self.checkpoint_format == "gptq"), self.bits, 1)
        return stored, (scales[groups] * (codes - zeros[groups])).T


class Awq:
    def __init__(self):
        self.config = {"quant_method": "awq", "bits": 4, "group_size": 64, "zero_point": True, "version": "GEMM"}

    def __call__(self, weight):
        codes, groups, scales, zeros = Gptq(group_size=64, sym=False).quantize(weight)
        words = [pack(part.unflatten(1, (-1, 4, 2)).transpose(2, 3).flatten(1), 4, 1) for part in (codes, zeros)]
        codes, row_scales, zeros = AutoAWQConverter(group_size=64)._convert_gemm_module(words[0], scales, words[1])
        stored = {"qweight": words[0], "qzeros": words[1], "scales": scales.half()}
        return stored, row_scales[:, groups] * (codes - zeros[:, groups])


def save(model, folder, form, **options):
    """Quantises the projections. Returns the folder, and the model that it holds."""
    torch.manual_seed(0)
    small_models.save(model, folder, torch.float32, **options)
    plain, stored = load_file(folder / "model.safetensors"), {}
    for name, tensor in plain.items():
        if "_proj" not in name or name.endswith(("_a.weight", "_b.weight", "bias")):
            stored[name] = tensor
            continue
        parts, plain[name] = form(tensor)
        stem = name.removesuffix("weight")
        stored |= {part.replace("weight", name) if stem == name else stem + part: it for part, it in parts.items()}
    config = json.loads((folder / "config.json").read_text())
    state = {name: value.contiguous() for name, value in plain.items()}
    meant = type(model).from_pretrained(None, config=copy.deepcopy(model.config), state_dict=state)
    save_file({name: value.contiguous() for name, value in stored.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": form.config}))
    return folder, meant.requires_grad_(False)
