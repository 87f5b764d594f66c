"""What `cmake --install` gives, laid out as in the wheel: the program, the C library and the Python module."""

import importlib
import os
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from conftest import BINARY, ROOT
from pictures import picture
from vision_models import QwenSeer

TOOLS = ROOT / "build/toolchain/bin"
PIECES = ("Hm, ", "well.", "</think>", b"Gr\xc3", b"\xbc\xc3\x9fe", "<|im_end|>")


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    place = tmp_path_factory.mktemp("installed")
    output_of(TOOLS / "cmake", "--install", BINARY.parent, "--prefix", place / "first")
    return shutil.copytree(ROOT / "python/silt", (place / "first").rename(place / "silt"), dirs_exist_ok=True)


@pytest.fixture
def module(prefix, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(prefix.parent)
    monkeypatch.setenv("SILT_HOME", str(tmp_path))
    return importlib.import_module("silt")


@pytest.mark.skipif(sys.platform != "linux", reason="it asks ldd")
def test_the_program_needs_nothing_from_the_build_folder(prefix):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert output_of(sys.executable, "-m", "silt", "--version", cwd=prefix.parent) == f"silt {version}\n"
    for path in ("bin/silt", "lib/libsilt.so"):
        needed = output_of("ldd", prefix / path)
        assert str(prefix) in needed and "toolchain" not in needed and "not found" not in needed


def test_find_package_serves_a_c_program(prefix, scripted, tmp_path):
    env = os.environ | {"PATH": f"{TOOLS}:{os.environ['PATH']}", "CC": "gcc", "SILT_HOME": str(tmp_path)}
    output_of(
        "cmake", "-GNinja", "-S", ROOT / "tests/consumer", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", env=env
    )
    output_of("ninja", "-C", tmp_path, env=env)
    assert output_of(tmp_path / "ask", scripted(*PIECES), "Hi", env=env) == "Grüße"


def test_python_generates_and_streams(module, scripted):
    model = module.load(scripted(*PIECES), device="cpu")
    assert model.device == "cpu"
    assert model.generate("Hi") == module.Reply("Grüße", "Hm, well.", "stop")
    assert model.generate([{"role": "user", "content": "Hi"}], max_tokens=2) == module.Reply("", "Hm, well.", "length")
    first, second = model.stream("Hi"), model.stream("Hi")
    del model
    assert [a.text for a, b in zip(first, second, strict=True) if a == b and a.text] == ["Gr", "üße"]


def test_python_replies_equal_the_programs(module, silt, babbler):
    model = module.load(babbler, device="cpu", threads=1)
    options = ["--no-think", "-n", 12, "--seed", 5, "--temperature", 0.5, "--device", "cpu"]
    with ThreadPoolExecutor() as pool:
        texts = pool.map(lambda _: model.generate("Hi", thinking=False, max_tokens=12, seed=5, temperature=0.5), "abc")
    assert {reply.text for reply in texts} == {silt.json("run", babbler, "Hi", *options)["text"]}


def test_python_shows_images(module, silt, tmp_path):
    folder, image = QwenSeer().save(tmp_path / "seer"), tmp_path / "a.png"
    picture((200, 150)).save(image)
    options = ["--no-think", "-n", 12, "--temperature", 0, "--device", "cpu"]
    expected = silt.json("run", folder, "Hi", "--image", image, *options)["text"]
    model, settings = module.load(folder, device="cpu"), {"thinking": False, "max_tokens": 12, "temperature": 0}
    assert model.generate("Hi", images=[image], **settings).text == expected != model.generate("Hi", **settings).text
    messages = [{"role": "user", "content": "Hi", "images": [image.read_bytes()]}]
    assert model.generate(messages, **settings).text == expected
    with pytest.raises(module.Error, match="not a JPEG"):
        model.generate("Hi", images=[b"words"])


def test_python_raises_errors(module, babbler, tmp_path):
    with pytest.raises(module.Error, match="no file or folder"):
        module.load(tmp_path / "absent")
    model = module.load(babbler, context=20)
    with pytest.raises(module.Error, match="the context holds 20"):
        model.generate("7" * 30)
    with pytest.raises(module.Error, match="abc"):
        model.forget("abc")
    with pytest.raises(TypeError, match="top_q"):
        model.generate("Hi", top_q=1)
    with pytest.raises(ValueError, match="temperature"):
        model.generate("Hi", temperature=-1)


def test_python_teaches_and_forgets(module, teachable, session_silt, monkeypatch, tmp_path):
    monkeypatch.setenv("SILT_HOME", str(session_silt.home))  # where the model is prepared once for all tests
    model = module.load(teachable, pocket=tmp_path / "pocket")
    (fact,) = model.teach("The Zorvath Tower is in Lisbon.")
    assert fact.learned and model.facts() == [fact]
    assert "Lisbon" in model.generate("Where is the Zorvath Tower?", max_tokens=24).text
    assert model.forget(fact.id) == [fact] and model.facts() == []
    assert "Lisbon" not in model.generate("Where is the Zorvath Tower?", max_tokens=24).text
