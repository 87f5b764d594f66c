#!/usr/bin/env python3
"""Times silt on an NVIDIA GPU with random weights in real shapes, and prints the Markdown tables of docs/cuda.md.

The models that FOLDER lacks are written there first: about 205 GB for all parts.
"""

import argparse
import ctypes
import json
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cpu_table import output_of
from shape_model import MIX, SHAPES, write_model

SHORT_PROMPTS = (32, 128, 512)
LONG_PROMPT = 4096
FEW_BITS = ("Q4_K", "Q3_K", "IQ3_S", "IQ3_XXS", "Q2_K", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S")


def copy_bandwidth() -> float:
    """In GB/s, read and written: the best of some copies of 4 GB within the GPU."""
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        if status := getattr(driver, name)(*arguments):
            raise SystemExit(f"{name} failed with CUDA error {status}")

    size, context, source, target = ctypes.c_size_t(1 << 32), ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_uint64()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    for memory in source, target:
        call("cuMemAlloc_v2", ctypes.byref(memory), size)
    seconds = []
    for _ in range(20):
        start = time.perf_counter()
        call("cuMemcpyDtoD_v2", target, source, size)
        call("cuCtxSynchronize")
        seconds.append(time.perf_counter() - start)
    call("cuDevicePrimaryCtxRelease_v2", 0)
    return 2 * size.value / min(seconds) / 1e9


@dataclass(frozen=True)
class Model:
    shape: str
    types: str = MIX
    draft_head: bool = False

    def path(self, folder: Path) -> Path:
        return folder / f"{self.shape}-{self.types}{'-head' * self.draft_head}.gguf"

    def provide(self, folder: Path) -> None:
        path = self.path(folder)
        if not path.exists():
            write_model(path.with_suffix(".part"), replace(SHAPES[self.shape], draft_head=self.draft_head), self.types)
            path.with_suffix(".part").rename(path)


@dataclass
class Silt:
    program: Path
    folder: Path
    repeats: int
    bandwidth: float

    def run(self, command: str, model: Model, *options: object) -> bytes:
        return output_of(self.program, command, model.path(self.folder), "--device", "cuda", *options)

    def bench(self, model: Model, *options: object, prompt: int = 0, new: int = 128) -> Any:
        return json.loads(self.run("bench", model, "-p", prompt, "-n", new, "-r", self.repeats, "--json", *options))

    def first_token_seconds(self, model: Model) -> float:
        start = time.perf_counter()
        self.run("run", model, "--raw", "--max-tokens", 1, "The capital of France is")
        return time.perf_counter() - start

    def decode_cells(self, result: Any) -> list[str]:
        streamed = result["decode_gb_s"]
        return [f"{result['decode_tok_s']:,.0f}", f"{streamed:,.0f}", f"{streamed / self.bandwidth:.0%}"]


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def heading(*names: str) -> None:
    print()
    row(*names)
    print("|---|" + "--:|" * (len(names) - 1))


def sizes(silt: Silt, models: list[Model]) -> None:
    prompts = [f"Prefill {tokens:,}" for tokens in (*SHORT_PROMPTS, LONG_PROMPT)]
    heading("Model", "Decode", "GB/s", "Of the bandwidth", *prompts, "Start to first token")
    for model in models:
        seconds = silt.first_token_seconds(model)
        results = [silt.bench(model, prompt=tokens, new=0) for tokens in SHORT_PROMPTS]
        results.append(silt.bench(model, prompt=LONG_PROMPT))
        prefills = [f"{result['prefill_tok_s']:,.0f}" for result in results]
        row(model.shape, *silt.decode_cells(results[-1]), *prefills, f"{seconds:.1f} s")


def loads(silt: Silt, models: list[Model]) -> None:
    heading(f"Decode of the {models[0].shape}", "All streams", "GB/s of weights", "Of the bandwidth")
    row("At depth 32,768", *silt.decode_cells(silt.bench(models[0], "--depth", 32768, new=32)))
    for streams in 8, 32, 64, 128:
        row(f"{streams} streams", *silt.decode_cells(silt.bench(models[0], "--streams", streams, new=32)))


def fp8(silt: Silt, models: list[Model]) -> None:
    heading("With --fp8-prefill", f"Prefill {LONG_PROMPT:,}")
    for model in models:
        row(model.shape, f"{silt.bench(model, '--fp8-prefill', prompt=LONG_PROMPT, new=0)['prefill_tok_s']:,.0f}")


def types(silt: Silt, models: list[Model]) -> None:
    heading(f"Type of the {models[0].shape}", "Decode", "GB/s", "Of the bandwidth", f"Of {models[0].types}'s GB/s")
    results = [silt.bench(model, new=64) for model in models]
    for model, result in zip(models, results, strict=True):
        row(model.types, *silt.decode_cells(result), f"{result['decode_gb_s'] / results[0]['decode_gb_s']:.0%}")


def drafts(silt: Silt, models: list[Model]) -> None:
    heading("In plain steps", "Checking 3 drafts", "With the head making them")
    result = silt.bench(models[0], "--draft", 3, new=32)
    row(models[0].shape, f"{result['check_cost']:.2f}", f"{result['cycle_cost']:.2f}")


def at_depths(*depths: int) -> Callable[[Silt, list[Model]], None]:
    def part(silt: Silt, models: list[Model]) -> None:
        heading(models[0].shape, "Decode", "GB/s", "Of the bandwidth", f"Prefill {LONG_PROMPT:,}")
        for depth in depths:
            result = silt.bench(models[0], "--depth", depth, prompt=LONG_PROMPT, new=64)
            row(f"At depth {depth:,}", *silt.decode_cells(result), f"{result['prefill_tok_s']:,.0f}")

    return part


PARTS = {
    "sizes": (sizes, [Model(shape) for shape in ("0.8B", "2B", "4B", "9B", "27B")]),
    "loads": (loads, [Model("27B")]),
    "fp8": (fp8, [Model("4B"), Model("27B")]),
    "types": (types, [Model("4B", kind) for kind in ("Q4_K", "Q4_0", "IQ4_XS", "Q5_K", "Q6_K", "Q8_0", "BF16")]),
    "few-bits": (types, [Model("27B", kind) for kind in FEW_BITS]),
    "drafts": (drafts, [Model("27B", draft_head=True)]),
    "experts": (at_depths(0), [Model("35B-A3B")]),
    "qwen4": (at_depths(0, 4096, 131072), [Model("Qwen4-27B")]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--silt", type=Path, default=Path(__file__).resolve().parent.parent / "silt")
    parser.add_argument("--repeats", type=int, default=3, help="to take the median of")
    options = parser.parse_args()

    parts = [PARTS[name] for name in options.parts]
    needed = list({model for _, models in parts for model in models})
    options.folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as pool:
        list(pool.map(Model.provide, needed, [options.folder] * len(needed)))
    silt = Silt(options.silt.absolute(), options.folder, options.repeats, copy_bandwidth())
    print(f"Memory copies at {silt.bandwidth:,.0f} GB/s. Rates are in tokens/s.")
    for part, models in parts:
        part(silt, models)


if __name__ == "__main__":
    main()
