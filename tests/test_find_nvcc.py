"""The build's choice of a CUDA compiler, with stand-ins for nvcc, nvidia-smi and micromamba."""

import shutil
import subprocess
import sys

import pytest

from conftest import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="CUDA is for Linux")
NVCC = "echo 'Cuda compilation tools, release {0}, V{0}.1'"
# Installs an nvcc of the version that it is asked for.
MICROMAMBA = r"""
prefix=$5; version=$(echo "$@" | sed 's/.*cuda-version=\([0-9.]*\).*/\1/'); mkdir -p "$prefix/bin"
printf '#!/bin/sh\necho release %s\n' "$version" >"$prefix/bin/nvcc"; chmod +x "$prefix/bin/nvcc"
"""


def choose(tmp_path, nvcc=None, gpu=None, fetch="ON", installer=MICROMAMBA):
    """The chosen nvcc's version, if any, and what the build said."""
    for folder in "cmake", "scripts":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (programs := tmp_path / "programs").mkdir()
    scripts = {"nvcc": nvcc and NVCC.format(nvcc), "nvidia-smi": f"echo '{gpu}'" if gpu else "exit 9"}
    for name, script in (scripts | {"micromamba": installer}).items():
        if script:
            (programs / name).write_text(f"#!/bin/sh\n{script}\n")
            (programs / name).chmod(0o755)
    (tmp_path / "try.cmake").write_text(
        "cmake_minimum_required(VERSION 3.25)\ninclude(cmake/find_nvcc.cmake)\nif(CMAKE_CUDA_COMPILER)\n"
        "execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version)\nendif()\n"
    )
    options = [f"-DSILT_FETCH_CUDA={fetch}", "-DCMAKE_IGNORE_PATH=/usr/local/cuda/bin;/usr/bin;/bin", "-P", "try.cmake"]
    done = subprocess.run(
        [ROOT / "build/toolchain/bin/cmake", *options],
        cwd=tmp_path,
        env={"PATH": f"{programs}:/usr/bin:/bin"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.partition("release ")[2][:4] or None, done.stderr


@pytest.mark.parametrize(
    ("machine", "version", "said"),
    [
        ({"nvcc": "12.8"}, "12.8", ""),
        ({"nvcc": "12.8", "gpu": "590.44.01, 8.9"}, "12.8", ""),
        ({}, None, "building without CUDA"),
        ({"nvcc": "11.5"}, None, "it has version 11.5, and 12.8 or later is needed"),
        ({"gpu": "580.65.06, 12.0"}, "13.0", "installing"),
        ({"nvcc": "12.0", "gpu": "550.54.14, 8.6"}, "12.9", "installing"),
        ({"nvcc": "13.0", "gpu": "570.86, 9.0"}, "12.9", "the driver runs only CUDA 12"),
        ({"gpu": "580.65.06, 7.5"}, None, "building without CUDA"),
        ({"gpu": "515.48, 8.0"}, None, "driver 515 is too old"),
        ({"gpu": "580.65.06, 9.0", "fetch": "OFF"}, None, "building without CUDA"),
        ({"gpu": "580.65.06, 9.0", "installer": "exit 1"}, None, "could not be installed"),
    ],
    ids=str,
)
def test_the_choice(tmp_path, machine, version, said):
    chosen, messages = choose(tmp_path, **machine)
    assert chosen == version and said in messages
