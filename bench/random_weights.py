"""Random weights in GGUF's stored types."""

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

# The offsets of a block's F16 scale and, if it has one, of its F16 minimum. See set_scales() for those with none.
SCALE_OFFSETS: dict[Type, tuple[int, ...]] = {
    **dict.fromkeys([Type.Q4_0, Type.Q5_0, Type.Q8_0, Type.IQ4_NL, Type.IQ4_XS, Type.IQ3_S], (0,)),
    **dict.fromkeys([Type.IQ1_S, Type.IQ2_XXS, Type.IQ2_XS, Type.IQ2_S, Type.IQ3_XXS], (0,)),
    **dict.fromkeys([Type.IQ1_M, Type.MXFP4, Type.NVFP4], ()),
    **dict.fromkeys([Type.Q4_1, Type.Q5_1, Type.Q4_K, Type.Q5_K], (0, 2)),
    Type.Q2_K: (80, 82),
    Type.Q3_K: (108,),
    Type.Q6_K: (208,),
}
FLOAT_TYPES = (Type.F32, Type.F16, Type.BF16)


def set_scales(kind: Type, blocks: NDArray[np.uint8], scales: NDArray[np.float64]) -> None:
    """Writes the scales that are no plain F16 field, or the nearest that the type has."""
    if kind == Type.MXFP4:
        blocks[:, 0] = np.round(np.log2(scales)) + 127
    elif kind == Type.NVFP4:
        codes = (scales / 256).astype(np.float16).view(np.int16) >> 7
        blocks[:, :4] = np.maximum(codes[:, None] + np.arange(-1, 3), 0)
    elif kind == Type.IQ1_M:
        nibbles = scales.astype(np.float16).view(np.uint16)[:, None] >> np.arange(0, 16, 4) & 15
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4


def random_bytes(kind: Type, count: int, deviation: float, rng: np.random.Generator) -> NDArray[np.uint8]:
    """A row for each of `count` blocks, whose values have a mean of 0 and this deviation.

    A packed block has random bytes in every field but its scale and minimum.
    """
    if kind in FLOAT_TYPES:
        return np.asarray(gguf.quantize(rng.normal(0, deviation, (count, 1)).astype(np.float32), kind)).view(np.uint8)
    blocks = rng.integers(0, 256, (count, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)

    def values_with(*fields: float | NDArray[np.float64]) -> NDArray[np.float32]:
        set_scales(kind, blocks, np.full(count, fields[0], np.float64))
        for offset, values in zip(SCALE_OFFSETS[kind], fields, strict=False):
            blocks[:, offset : offset + 2] = np.full(count, values, np.float16)[:, None].view(np.uint8)
        return np.asarray(gguf.dequantize(blocks, kind))

    has_minimum = len(SCALE_OFFSETS[kind]) == 2
    minimum = float(-values_with(1, 0).mean() / values_with(0, 1).mean()) if has_minimum else 0
    scales = deviation / values_with(1, minimum).std() * rng.uniform(0.5, 1.5, count)
    values_with(scales, minimum * scales * rng.uniform(0.9, 1.1, count))
    return blocks
