#!/usr/bin/env python3
"""Measures the mean KL that the MLX backend adds to block formats, on a trained Llama.

SmolLM2's rows are not whole blocks of these formats. They are padded with zeros, which leaves the logits as they are,
so that every matrix gets the format. MLX and the reference backend then run the same file.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import numpy as np
from numpy.typing import NDArray

BLOCK = 256


def write_padded(source: Path, path: Path) -> None:
    """Heads are added along with the columns. A norm makes up for the zeros in its mean."""
    reader = gguf.GGUFReader(source)
    fields = {key: field for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    values = {key: field.contents() for key, field in fields.items()}
    width = values["llama.embedding_length"]
    growth = -(-width // BLOCK) * BLOCK / width
    key_width = width * values["llama.attention.head_count_kv"] // values["llama.attention.head_count"]
    for key in "embedding_length", "attention.head_count", "attention.head_count_kv":
        values[f"llama.{key}"] = round(values[f"llama.{key}"] * growth)
    values["llama.attention.layer_norm_rms_epsilon"] /= growth

    writer = gguf.GGUFWriter(path, "llama")
    for key, field in fields.items():
        if key != "general.architecture":
            writer.add_key_value(key, values[key], *field.types)
    for tensor in reader.tensors:
        weights = gguf.dequantize(tensor.data, tensor.tensor_type)
        added = [(0, round(size * growth) - size if size in (width, key_width) else 0) for size in weights.shape]
        weights = np.pad(weights / growth**0.5 if weights.ndim == 1 else weights, added)
        writer.add_tensor(tensor.name, weights.astype(np.float32 if weights.ndim == 1 else np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def log_probabilities(binary: Path, model: Path, tokens: list[str], device: str) -> NDArray[np.float64]:
    with tempfile.NamedTemporaryFile(suffix=".npy") as out:
        options = ["--tokens", ",".join(tokens), "--device", device, "--no-pocket", "--out", out.name]
        subprocess.run([binary, "logits", model, *options], check=True)
        logits = np.load(out.name).astype(np.float64)
    return np.asarray(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


def mean_kl(found: NDArray[np.float64], expected: NDArray[np.float64]) -> float:
    return float((np.exp(expected) * (expected - found)).sum(1).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF of SmolLM2-135M in F16 or BF16")
    parser.add_argument("--llama-quantize", type=Path, required=True)
    parser.add_argument("--formats", nargs="+", default=["Q3_K", "IQ4_XS", "Q6_K"])
    parser.add_argument("--tokens", type=int, default=100, help="of Python's language reference")
    parser.add_argument("--binary", type=Path, default=Path(__file__).resolve().parent.parent / "build/silt")
    options = parser.parse_args()
    text = " ".join(topics["execmodel"].split())
    tokens = subprocess.check_output([options.binary, "tokenize", options.model, text], text=True).split(",")
    tokens = tokens[: options.tokens]

    def run(model: Path, device: str) -> NDArray[np.float64]:
        return log_probabilities(options.binary, model, tokens, device)

    with tempfile.TemporaryDirectory() as folder:
        padded, packed = Path(folder) / "padded.gguf", Path(folder) / "packed.gguf"
        write_padded(options.model, padded)
        original = run(options.model, "reference")
        print(f"Padding: {mean_kl(run(padded, 'reference'), original):.1e}\n")
        print("| Format | Added by MLX | Of the format itself |\n|---|--:|--:|")
        for kind in options.formats:
            command = [options.llama_quantize, "--pure", "--token-embedding-type", kind, padded, packed, kind]
            subprocess.run(command, capture_output=True, check=True)
            expected = run(packed, "reference")
            added = mean_kl(run(packed, "mlx"), expected)
            print(f"| {kind} | {added:.4f} | {mean_kl(expected, original):.2f} |", flush=True)


if __name__ == "__main__":
    main()
