"""The checks of the source layout that scripts/lint runs, on small made-up trees."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from conftest import ROOT, SETTINGS


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def run_script(name, *arguments):
    return subprocess.run([sys.executable, ROOT / "scripts" / name, *arguments], capture_output=True, text=True)


SOUND_TREE = {
    "base/error.h": "#include <string>\n",
    "graph/ops.h": '#include "base/error.h"\n',
    "backend/backend.h": '#include "graph/ops.h"\n',
    "backend/cpu/cpu_backend.h": '#include "backend/backend.h"\n',
    "backend/testing/rig.h": '#include "backend/cpu/cpu_backend.h"\n',
    "backend/devices.cpp": '#include "backend/cpu/cpu_backend.h"\n',
    "backend/CMakeLists.txt": "silt_sources(silt_core devices.cpp)\n",
    "engine/engine.h": '#include "graph/ops.h"\n#include "embedded/page.inc"\n',
    "engine/engine_test.cpp": '#include "backend/testing/rig.h"\n',
    "engine/CMakeLists.txt": "silt_sources(silt_tests\n  engine_test.cpp\n)\n# silt_sources(silt_core old.cpp)\n",
}


def test_a_sound_tree_passes(tmp_path):
    write_files(tmp_path, SOUND_TREE)
    done = run_script("check_layout.py", tmp_path)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("graph/fuse.h", '\n#include "engine/engine.h"', ":2: graph may not include engine/engine.h"),
        ("graph/fuse.h", "  # include <engine/engine.h>", ":1: graph may not include engine/engine.h"),
        ("engine/probe.h", '#include "backend/cpu/cpu_backend.h"', ":1: engine may not include backend/cpu/"),
        ("backend/batch.h", '#include "backend/cpu/cpu_backend.h"', ":1: backend may not include backend/cpu/"),
        ("engine/probe.h", '#include "backend/testing/rig.h"', ":1: engine may not include backend/testing/"),
        ("graph/fuse.h", '#include "graph/../engine/engine.h"', ":1: graph/../engine/engine.h must be a path from"),
        ("graph/fuse.h", '#include "ops.h"', ":1: ops.h must be a path from src/"),
        ("audio/wave.h", "", ": its folder has no rule"),
        ("engine/old.cpp", "", ": no CMakeLists.txt lists it"),
        ("backend/cpu/devices.cpp", "", ": no CMakeLists.txt lists it"),
    ],
)
def test_a_fault_of_the_layout_is_named(tmp_path, name, content, fault):
    write_files(tmp_path, {**SOUND_TREE, name: content})
    done = run_script("check_layout.py", tmp_path)
    assert done.returncode == 1
    assert done.stderr.startswith(f"src/{name}{fault}")
    assert done.stderr.count("\n") == 1


@pytest.mark.skipif(not SETTINGS.exists(), reason="needs the build's compiler")
@pytest.mark.parametrize("followers", [2, 9], ids=["plain", "precompiled"])
@pytest.mark.parametrize("expression", ["first()", "second()", "INT_MAX", "hidden"])
def test_a_source_that_leans_on_its_unit_is_named(tmp_path, followers, expression):
    compiler = re.search(r"^CMAKE_CXX_COMPILER:\w+=(.*)", SETTINGS.read_text(), re.MULTILINE)[1]
    src = tmp_path / "src"
    sources = [src / f"{index}.cpp" for index in range(1 + followers)]
    files = {source: f'#include "first.h"\nint f{source.stem}() {{ return first(); }}\n' for source in sources}
    files[sources[0]] = '#include <climits>\n#include "second.h"\nstatic int hidden;\n'
    files[sources[-1]] = f'#include "first.h"\nint last() {{ return {expression}; }}\n'
    unit = tmp_path / "Unity/unit.cxx"
    files[unit] = "".join(f'#include "{source}"\n' for source in sources)
    command = [compiler, f"-I{src}", "-o", str(tmp_path / "unit.o"), "-c", str(unit)]
    files["compile_commands.json"] = json.dumps([{"file": str(unit), "command": shlex.join(command)}])
    write_files(tmp_path, files | {f"src/{name}.h": f"#pragma once\nint {name}();\n" for name in ("first", "second")})
    subprocess.run(command, check=True)

    done = run_script("compile_alone.py", tmp_path, src, *sources)
    expected = [] if expression == "first()" else [str(sources[-1])]
    assert re.findall(r"^(.*) does not compile alone", done.stderr, re.MULTILINE) == expected
    assert done.returncode == len(expected)
