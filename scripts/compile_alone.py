"""Checks that each source of a unity build also compiles alone, where no neighbour supplies a missing include.

It parses and generates no code. Sources that begin with the same header share a precompiled copy of it, which hides
nothing, since the compiler would read that header before any other code of the project.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MIN_SHARING = 8  # fewer sources save less time than precompiling their header takes


def includes(path: Path) -> list[str]:
    return re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)


def leading_headers(source: Path, src: Path) -> list[Path]:
    """The source's first header of the project, that header's first, and so on."""
    first = [src / name for name in includes(source)[:1] if (src / name).is_file()]
    return first + leading_headers(first[0], src) if first else []


def choose_headers(sources: list[Path], src: Path) -> dict[Path, Path]:
    """The header to precompile for each source: the largest that enough sources begin with."""
    chains = {source: leading_headers(source, src) for source in sources}
    chosen: dict[Path, Path] = {}
    for depth in range(max(map(len, chains.values()), default=0), 0, -1):
        candidates = {s: chain[-depth] for s, chain in chains.items() if s not in chosen and len(chain) >= depth}
        counts = Counter(candidates.values())
        chosen |= {source: header for source, header in candidates.items() if counts[header] >= MIN_SHARING}
    return chosen


def read_units(build: Path) -> tuple[list[str], set[Path]]:
    """One command that can parse the sources of every unit, and those sources that are not the first of their unit."""
    entries = json.loads((build / "compile_commands.json").read_text())
    command: dict[str, None] = {}
    followers: set[Path] = set()
    for entry in entries:
        if (unit := Path(entry["file"])).parent.name != "Unity":
            continue
        followers.update(Path(name).resolve() for name in includes(unit)[1:])
        compiler, *options = shlex.split(entry["command"].replace(" -isystem ", " -isystem"))
        command |= dict.fromkeys(
            [compiler, *(o for o in options if o.startswith(("-I", "-isystem", "-D", "-std", "-f")))]
        )
    return list(command), followers


def errors_of(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    return "" if done.returncode == 0 else f"{command[-1]} does not compile alone:\n{done.stderr}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("src", type=Path)
    parser.add_argument("sources", type=Path, nargs="+")
    options = parser.parse_args()

    command, followers = read_units(options.build)
    sources = [source for source in options.sources if source.resolve() in followers]
    chosen = choose_headers(sources, options.src.resolve())
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        stubs = {header: Path(folder, f"{index}.h") for index, header in enumerate(set(chosen.values()))}

        def precompile(header: Path) -> str:
            stubs[header].write_text(f'#include "{header}"\n')
            return errors_of(*command, "-x", "c++-header", "-o", f"{stubs[header]}.gch", stubs[header])

        def parse(source: Path) -> str:
            prefix = ["-include", str(stubs[chosen[source]])] if source in chosen else []
            return errors_of(*command, *prefix, "-fsyntax-only", "-fmax-errors=3", source)

        errors = "".join(pool.map(precompile, stubs)) or "".join(pool.map(parse, sources))
    if errors:
        sys.exit(errors)


if __name__ == "__main__":
    main()
