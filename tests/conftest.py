"""Fixtures for driving the silt program.

SILT_BINARY names another program than build/silt. SILT_DEVICES, as in "cpu,cuda", names the devices to test, which
then must work; without it, CUDA is skipped on a machine that has no GPU, and MLX's slow CPU build runs only the tests
that are marked `on_mlx`.
"""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from served import Served

ROOT = Path(__file__).resolve().parent.parent
BINARY = Path(os.environ.get("SILT_BINARY", ROOT / "build/silt")).resolve()
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SETTINGS = BINARY.parent / "CMakeCache.txt"
needs_mlx = pytest.mark.skipif(
    not SETTINGS.exists() or "SILT_MLX:BOOL=ON" not in SETTINGS.read_text(), reason="built without MLX"
)


class Silt:
    """Runs silt with a home folder of its own. A variable that is None in `env` is unset."""

    def __init__(self, home):
        self.home = home

    def environment(self, env=None):
        merged = {**os.environ, "SILT_HOME": self.home, **(env or {})}
        return {name: str(value) for name, value in merged.items() if value is not None}

    def attempt(self, *arguments, stdin="", env=None, limit=None, **options):
        """`limit` is an option of prlimit, as in --data=1000000."""
        if sys.platform != "linux" and (limit or "LD_PRELOAD" in (env or {})):
            pytest.skip("limits and disk faults are injected on Linux alone")
        data = stdin.encode() if isinstance(stdin, str) else stdin
        command = [*(["prlimit", limit] if limit else []), BINARY, *map(str, arguments)]
        done = subprocess.run(
            command, input=data, capture_output=True, env=self.environment(env), timeout=900, **options
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        return done

    def run(self, *arguments, **options):
        done = self.attempt(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def error(self, *arguments, **options):
        """The one message of a command that must fail with status 1."""
        done = self.attempt(*arguments, **options)
        assert (done.returncode, done.stdout) == (1, ""), done.stderr
        messages = [line for line in done.stderr.splitlines() if line.startswith("silt: error")]
        assert messages == done.stderr.splitlines()[-1:] != [], done.stderr
        return messages[0]

    def logits(self, model, tokens, device, *options):
        out = self.home / "logits.npy"
        self.run("logits", model, "--tokens", ",".join(map(str, tokens)), "--out", out, "--device", device, *options)
        return np.load(out)


def devices():
    if named := os.environ.get("SILT_DEVICES"):
        return named.split(",")
    if sys.platform == "darwin":
        return ["reference", "cpu", "metal"]
    has_gpu = shutil.which("nvidia-smi") and subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode == 0
    cuda = pytest.param("cuda", marks=pytest.mark.skipif(not has_gpu, reason="no GPU"))
    return ["reference", "cpu", cuda, pytest.param("mlx", marks=needs_mlx)]


def pytest_configure(config):
    config.addinivalue_line("markers", "on_mlx(**parameters): the cases with these parameters also run on MLX's CPU")


def pytest_collection_modifyitems(items):
    def is_wanted(item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        if "mlx" not in (given.get("device"), given.get("fast")):
            return True
        return any(mark.kwargs.items() <= given.items() for mark in item.iter_markers("on_mlx"))

    if not os.environ.get("SILT_DEVICES"):
        items[:] = filter(is_wanted, items)


@pytest.fixture
def mlx(monkeypatch):
    """The name of that device. On Linux it gets PyTorch's BLAS, which is faster but rounds by the number of rows."""
    if (blas := Path(sys.prefix) / "lib/libopenblas.so.0").exists():
        monkeypatch.setenv("LD_PRELOAD", str(blas))
        monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    return "mlx"


def chosen_device(request):
    hurried = request.param == "mlx" and request.node.get_closest_marker("on_mlx")
    return request.getfixturevalue("mlx") if hurried else request.param


@pytest.fixture(params=devices())
def device(request):
    return chosen_device(request)


@pytest.fixture(params=[name for name in devices() if name != "reference"])
def fast(request):
    return chosen_device(request)


@pytest.fixture(scope="session")
def session_silt(tmp_path_factory):
    return Silt(tmp_path_factory.mktemp("home"))


@pytest.fixture
def silt(tmp_path_factory):
    return Silt(tmp_path_factory.mktemp("home"))


def servers(silt):
    with contextlib.ExitStack() as running:
        yield lambda model, *options, key="": running.enter_context(
            Served(BINARY, model, "--threads", 1, *options, key=key, env=silt.environment())
        )


@pytest.fixture
def serve(silt):
    """serve(model, *options, key="") starts a server for this test."""
    yield from servers(silt)


@pytest.fixture(scope="module")
def serve_for_module(tmp_path_factory):
    yield from servers(Silt(tmp_path_factory.mktemp("home")))


@pytest.fixture(scope="session")
def smollm():
    """The folder of a small trained model: SILT_SMOLLM, or the one that huggingface_hub downloads."""
    if folder := os.environ.get("SILT_SMOLLM"):
        return Path(folder).resolve()
    from huggingface_hub import hf_hub_download

    names = ["config", "generation_config", "special_tokens_map", "tokenizer", "tokenizer_config"]
    for name in names:
        hf_hub_download(SMOLLM, f"{name}.json")
    return Path(hf_hub_download(SMOLLM, "model.safetensors")).parent


@pytest.fixture(scope="session")
def quantised(smollm, tmp_path_factory):
    """A GGUF of that model: SILT_QUANTISED, or one made here."""
    if named := os.environ.get("SILT_QUANTISED"):
        return named
    import gguf_files
    import small_models

    file = gguf_files.add_tokenizer(gguf_files.convert(small_models.load(smollm)), smollm, "smollm")
    return file.write(tmp_path_factory.mktemp("smollm") / "model.gguf", gguf_files.Type.Q5_0)


@pytest.fixture(scope="session")
def teachable(request):
    """That GGUF, for the tests that teach it."""
    if not os.environ.get("SILT_LESSONS"):
        pytest.skip("preparing a trained model takes minutes; run ./test --lessons")
    return request.getfixturevalue("quantised")


@pytest.fixture(scope="session")
def babbler(tmp_path_factory):
    """The folder of a small random Qwen3.5 with a real tokenizer and a template that thinks by default."""
    import small_models

    return small_models.save_babbler(tmp_path_factory.mktemp("babbler"))


@pytest.fixture(scope="session")
def learner(tmp_path_factory):
    """The folder of a small random Qwen3.5 that learns an answer such as "@@@@" in a second."""
    import small_models

    return small_models.save_learner(tmp_path_factory.mktemp("learner"))


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    """scripted("Hm.", "</think>", "Hello", "<|im_end|>") is the folder of a Qwen3.5 that always says that."""
    import small_models

    @functools.cache
    def make(*pieces, template="qwen3_5_think"):
        return small_models.save_scripted(tmp_path_factory.mktemp("scripted"), pieces, template)

    return make
