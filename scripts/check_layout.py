"""Checks that each folder of src/ includes only what it may, and that a CMakeLists.txt lists every source."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What each folder may include, along with whatever those may. Every folder may include EVERYWHERE. A subfolder that is
# not named here counts as its parent.
EVERYWHERE = ["base", "tensor"]
MAY_INCLUDE = {
    "base": [],
    "tensor": [],
    "text": [],
    "formats": [],
    "graph": [],
    "image": [],
    "hub": ["vision", "tokenizer"],
    "document": ["text", "formats"],
    "render": ["document"],
    "tokenizer": ["text", "formats"],
    "jinja": ["text"],
    "grammar": ["tokenizer"],
    "chat": ["jinja", "grammar", "image"],
    "backend": ["graph"],
    "backend/reference": ["backend"],
    "backend/cpu": ["backend"],
    "backend/mlx": ["backend"],
    "backend/cuda": ["backend/cuda/attention", "backend/cuda/delta_net", "backend/cuda/chain"],
    "backend/cuda/runtime": ["backend"],
    "backend/cuda/quant": ["backend/cuda/runtime"],
    "backend/cuda/matmul": ["backend/cuda/quant"],
    "backend/cuda/attention": ["backend/cuda/runtime"],
    "backend/cuda/delta_net": ["backend/cuda/runtime"],
    "backend/cuda/ops": ["backend/cuda/matmul"],
    "backend/cuda/chain": ["backend/cuda/ops"],
    "models": ["backend", "formats"],
    "vision": ["models", "image"],
    "engine": ["vision"],
    "generate": ["engine", "chat"],
    "embedding": ["engine", "tokenizer"],
    "pocket": ["engine", "text"],
    "learn": ["learn/write", "learn/train", "learn/evaluate"],
    "learn/common": ["generate", "pocket", "document"],
    "learn/write": ["learn/common"],
    "learn/train": ["learn/common"],
    "learn/evaluate": ["learn/common"],
    "export": ["pocket", "chat"],
    "qa": ["learn", "hub"],
    "api": ["learn", "hub"],
    "server": ["server/routes"],
    "server/http": ["text"],
    "server/worker": ["server/http", "learn/common"],
    "server/models": ["server/worker", "hub", "embedding"],
    "server/routes": ["server/models", "learn", "render"],
    "cli": ["server", "qa", "export"],
}
FILE_MAY_INCLUDE = {"backend/devices.cpp": ["backend/reference", "backend/cpu", "backend/mlx", "backend/cuda"]}
OUTSIDE_SRC = ("embedded/", "silt.h")  # what cmake/embed.cmake generates, and the public header

SOURCES = {".cpp", ".cu"}
HEADERS = {".h", ".cuh"}


def folder_of(name: str) -> str | None:
    return next((folder for parent in Path(name).parents if (folder := parent.as_posix()) in MAY_INCLUDE), None)


def reachable(folder: str) -> set[str]:
    return {folder}.union(*map(reachable, MAY_INCLUDE[folder]))


def is_test(name: str) -> bool:
    return Path(name).stem.endswith(("_test", "_fuzz")) or "testing" in Path(name).parts


def include_faults(src: Path, name: str) -> Iterator[str]:
    folder = folder_of(name)
    if folder is None:
        yield f"src/{name}: its folder has no rule; add one to MAY_INCLUDE in scripts/check_layout.py"
        return
    allowed = reachable(folder).union(EVERYWHERE, FILE_MAY_INCLUDE.get(name, []))
    for number, line in enumerate((src / name).read_text().splitlines(), 1):
        if not (include := re.match(r'\s*#\s*include\s*(["<])(.+?)[">]', line)):
            continue
        bracket, target = include.groups()
        exists = (src / target).is_file() and ".." not in Path(target).parts
        if target.startswith(OUTSIDE_SRC) or (bracket == "<" and not exists):
            continue
        if not exists:
            yield f"src/{name}:{number}: {target} must be a path from src/"
        elif not is_test(name) and (is_test(target) or folder_of(target) not in allowed):
            yield f"src/{name}:{number}: {folder} may not include {target}"


def listed_sources(src: Path) -> set[Path]:
    listed: set[Path] = set()
    for cmake_file in src.rglob("CMakeLists.txt"):
        code = re.sub(r"#.*", "", cmake_file.read_text())
        for arguments in re.findall(r"\bsilt_sources\(([^)]*)\)", code):
            listed.update(cmake_file.parent / word for word in arguments.split())
    return listed


def faults(src: Path) -> Iterator[str]:
    listed = listed_sources(src)
    for path in sorted(src.rglob("*")):
        name = path.relative_to(src).as_posix()
        if path.suffix in SOURCES | HEADERS:
            yield from include_faults(src, name)
        if path.suffix in SOURCES and path not in listed:
            yield f"src/{name}: no CMakeLists.txt lists it in silt_sources()"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("src", type=Path)
    if found := list(faults(parser.parse_args().src)):
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
