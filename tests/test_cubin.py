"""What the CUDA backend's PTX instructions compile to for sm_120, which the tests cannot run.

Where ptxas has to emulate an instruction, the cubin imports a `__cuda_syscall_` function. The driver then enlarges the
stack of every thread that the GPU can hold, which takes gigabytes. Instructions of that kind are in instructions.cuh,
and in wgmma.cuh, which must stay out of code for sm_120.
"""

import re
import subprocess

import pytest

from conftest import ROOT, SETTINGS

WRAPPERS = ROOT / "src/backend/cuda/runtime/instructions.cuh"
HOPPER_WRAPPERS = WRAPPERS.with_name("wgmma.cuh")
SUSPECTS = re.compile(r"async\.bulk|(::|\.)cluster\b")
PROBE = """
#include "instructions.cuh"
using namespace silt::cuda;
__global__ void kernel(const std::byte* global, int bytes) {
  auto* barrier = dynamic_shared<uint64_t>();
  prefetch(global, bytes);
  warp_prefetch(global, bytes);
  bulk_copy(true, dynamic_shared<std::byte>() + 16, global, bytes, barrier);
  cluster_arrive();
  cluster_wait();
  cluster_broadcast<4>(dynamic_shared<float>() + 4, 1, barrier);
  cluster_receive(barrier, 0, bytes);
}
"""


def setting(name):
    found = SETTINGS.exists() and re.search(rf"^{name}:\w+=(/.*)", SETTINGS.read_text(), re.MULTILINE)
    return found[1] if found else pytest.skip("this build has no CUDA")


def nvcc():
    return [setting("CMAKE_CUDA_COMPILER"), "-ccbin", setting("CMAKE_CXX_COMPILER"), "-std=c++20"]


def system_calls(folder, wrappers):
    (folder / "instructions.cuh").write_text(wrappers)
    (folder / "probe.cu").write_text(PROBE)
    subprocess.run([*nvcc(), "-arch=sm_120", "-cubin", "probe.cu"], cwd=folder, check=True)
    return set(re.findall(rb"__cuda_syscall_\w+", (folder / "probe.cubin").read_bytes()))


def test_no_instruction_is_emulated_on_an_rtx_50(tmp_path):
    assert not system_calls(tmp_path, WRAPPERS.read_text())


def test_an_emulated_instruction_is_noticed(tmp_path):
    assert system_calls(tmp_path, WRAPPERS.read_text().replace("bulk.shared::cta", "bulk.shared::cluster"))


def test_hoppers_own_instructions_are_left_out_on_an_rtx_50():
    def suspects(header, architecture):
        target = f"-gencode=arch=compute_{architecture},code=sm_{architecture}"
        command = [*nvcc(), target, "-E", "-x", "cu", "-I", ROOT / "src", header]
        return len(SUSPECTS.findall(subprocess.check_output(command, text=True)))

    assert suspects(HOPPER_WRAPPERS, "120") == suspects(WRAPPERS, "120")
    assert suspects(HOPPER_WRAPPERS, "90a") > suspects(WRAPPERS, "90a")


def test_the_probe_has_every_bulk_and_cluster_instruction():
    sources = (ROOT / "src/backend/cuda").rglob("*.cu*")
    assert {path for path in sources if SUSPECTS.search(path.read_text())} == {WRAPPERS, HOPPER_WRAPPERS}
    for function in WRAPPERS.read_text().split("__forceinline__")[1:]:
        if SUSPECTS.search(function.split("\n}")[0]):
            assert re.search(r"(\w+)\(", function)[1] in PROBE
