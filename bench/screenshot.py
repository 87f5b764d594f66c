#!/usr/bin/env python3
"""Times a 1080p screenshot through a random vision tower in the 27B's shape, with its decoding and resizing.

That is the time of a request with a new picture, less that of one whose picture the server has encoded already. The
language model's share is thus left out, and it has only four layers.
"""

import argparse
import base64
import io
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
from PIL import Image

from served import Served
from shape_model import DEVIATION, IMAGE_TOKEN, SHAPES, write_model

ROOT = Path(__file__).resolve().parent.parent
WIDTH, HIDDEN, HEADS, PATCH, MERGE, POSITIONS = 1152, 4304, 16, 16, 2, 2304
TEMPLATE = "{% for part in messages[0].content %}{{ part.text or '" + IMAGE_TOKEN + "' }}{% endfor %}"


def write_tower(path: Path, layers: int, token_width: int) -> None:
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_string("clip.projector_type", "qwen3vl_merger")
    counts = {"block_count": layers, "patch_size": PATCH, "projection_dim": token_width}
    for key, count in (counts | {"attention.head_count": HEADS, "spatial_merge_size": MERGE}).items():
        writer.add_uint32(f"clip.vision.{key}", count)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    for key in "image_mean", "image_std":
        writer.add_array(f"clip.vision.{key}", [0.5] * 3)
    pool = np.random.default_rng(0).normal(0, DEVIATION, 1_000_003).astype(np.float16)
    merged = MERGE * MERGE * WIDTH
    modules: dict[str, tuple[int, ...]] = {"v.patch_embd": (WIDTH, 3, PATCH, PATCH), "v.post_ln": (WIDTH,)}
    modules |= {"mm.0": (merged, merged), "mm.2": (token_width, merged)}
    block = {"ln1": (WIDTH,), "attn_qkv": (3 * WIDTH, WIDTH), "attn_out": (WIDTH, WIDTH), "ln2": (WIDTH,)}
    block |= {"ffn_up": (HIDDEN, WIDTH), "ffn_down": (WIDTH, HIDDEN)}
    modules |= {f"v.blk.{layer}.{name}": shape for layer in range(layers) for name, shape in block.items()}
    for name, shape in modules.items():
        writer.add_tensor(f"{name}.weight", np.resize(pool, shape) if len(shape) > 1 else np.ones(shape, np.float32))
        writer.add_tensor(f"{name}.bias", pool[: shape[0]].astype(np.float32))
    writer.add_tensor("v.position_embd.weight", np.resize(pool, (POSITIONS, WIDTH)))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def screenshot(number: int) -> str:
    picture = Image.open(ROOT / "docs/page.png").convert("RGB").resize((1920, 1080), Image.Resampling.NEAREST)
    picture.putpixel((0, 0), (number, 0, 0))
    file = io.BytesIO()
    picture.save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def milliseconds(server: Served, text: str, url: str) -> float:
    content = [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": url}}]
    start = time.perf_counter()
    server.chat([{"role": "user", "content": content}], max_tokens=1)
    return 1000 * (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options, such as --device, go to silt.")
    parser.add_argument("--silt", type=Path, default=ROOT / "build/silt")
    parser.add_argument("--layers", type=int, default=27, help="of the tower")
    parser.add_argument("--repeats", type=int, default=7)
    options, others = parser.parse_known_args()
    shape = replace(SHAPES["27B"], layers=4, vocabulary=4096)
    with tempfile.TemporaryDirectory() as folder:
        model, tower, template = (Path(folder, name) for name in ("model.gguf", "mmproj.gguf", "template"))
        write_model(model, shape)
        write_tower(tower, options.layers, shape.width)
        template.write_text(TEMPLATE)
        with Served(options.silt, model, "--mmproj", tower, "--chat-template", template, *others) as server:
            urls = [screenshot(number) for number in range(options.repeats + 1)]
            first, *later = (
                milliseconds(server, f"{at} new", url) - milliseconds(server, f"{at} old", url)
                for at, url in enumerate(urls)
            )
    print(f"{statistics.median(later):.0f} ms, from {min(later):.0f} to {max(later):.0f}; the first, {first:.0f} ms")


if __name__ == "__main__":
    main()
