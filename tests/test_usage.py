"""Names of models, the default one, list, rm and ps, help, piped input and progress."""

import json
import re
import shutil
import socket
import subprocess
import time
from pathlib import Path

import huggingface_hub
import pytest

from conftest import BINARY
from mock_hub import REPOSITORY, MockHub
from terminal import Terminal
from test_keeping import CPU, SECRETS, holds, plant, pocket_of, revise, states

QUICK = ["--no-think", "-n", 2, *CPU]


@pytest.fixture
def parrot(scripted):
    return scripted("Hello", "<|im_end|>")


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def hub(tmp_path, monkeypatch, parrot):
    """A hub that has the parrot, and an empty cache."""
    with MockHub() as server:
        for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        values = {"HF_ENDPOINT": server.url, "HF_HOME": tmp_path, "OLLAMA_MODELS": tmp_path, "no_proxy": "127.0.0.1"}
        for name, value in values.items():
            monkeypatch.setenv(name, str(value))
        server.files = files_of(parrot)
        yield server


def listed(silt):
    return {model["name"]: model["facts"] for model in silt.json("list")["models"]}


def test_a_model_has_shorter_names_and_addresses(silt, hub, tmp_path):
    path = silt.json("pull", f"https://huggingface.co/{REPOSITORY}/tree/main")["path"]
    for name in ("Model", f"hf.co/{REPOSITORY}", f"{hub.url}/{REPOSITORY}?x=1"):
        assert silt.json("info", name)["path"] == silt.json("pull", name)["path"] == path
    for copy in ("HuggingFaceTB--SmolLM2-360M-Instruct", "other--model"):
        shutil.copytree(tmp_path / "hub/models--maker--model", tmp_path / f"hub/models--{copy}", symlinks=True)
    assert "SmolLM2-360M-Instruct" in silt.json("info", "smollm2")["path"]
    assert "could be" in silt.error("info", "model")
    assert "did you mean smollm2:135m?" in silt.error("info", "smolm2:135m")
    assert "Qwen/Qwen3.5-9B" in silt.error("info", "qwen3.5:9b")


def test_the_address_of_a_gguf_pulls_that_file(silt, hub):
    hub.files = {"m-Q4_K_M.gguf": b"plain", "m-UD-Q4_K_M.gguf": b"dynamic"}
    for name, content in hub.files.items():
        address = f"https://huggingface.co/{REPOSITORY}/resolve/main/{name}?download=true"
        assert Path(silt.json("pull", address)["path"]).read_bytes() == content


def test_rm_frees_the_files_and_the_facts_return_with_the_model(silt, hub, parrot, tmp_path):
    assert listed(silt) == {}
    silt.run("pull", REPOSITORY)
    plant(silt, REPOSITORY)
    pocket = pocket_of(silt, REPOSITORY)
    assert listed(silt) == {REPOSITORY: 2}
    assert re.search(rf"^{REPOSITORY} +[\d.]+ MB +2 +\d{{4}}-", silt.run("list").stdout, re.MULTILINE)
    assert f"did you mean {REPOSITORY}?" in silt.error("rm", REPOSITORY, "maker/modle")
    assert "is a path" in silt.error("rm", parrot) and "is a pocket" in silt.error("rm", f"{REPOSITORY}@ada")
    assert listed(silt) == {REPOSITORY: 2}

    done = silt.run("rm", "model")
    assert f"--from {pocket}" in done.stderr and listed(silt) == {}
    assert huggingface_hub.scan_cache_dir(tmp_path / "hub").size_on_disk == 0
    assert states(silt, REPOSITORY) == ["learned"] * 2
    silt.run("rm", REPOSITORY)
    hub.files = files_of(revise(shutil.copytree(parrot, tmp_path / "revised")))
    assert states(silt, REPOSITORY) == ["waiting"] * 2


def test_rm_loses_no_facts_that_lie_in_the_models_files(silt, hub, parrot, tmp_path):
    plant(silt, parrot)
    silt.run("export", parrot, tmp_path / "out", "--no-check")
    hub.files = files_of(tmp_path / "out")
    mine = Path(silt.json("pull", REPOSITORY)["path"]) / "mine"
    shutil.move(pocket_of(silt, parrot), mine)
    assert f"the pocket {mine}" in silt.error("rm", REPOSITORY)
    mine.unlink()
    (removed,) = silt.json("rm", REPOSITORY)["removed"]
    assert all(holds(Path(removed["pockets"][0]), text) for text in SECRETS)


def test_ps_shows_what_a_server_has_loaded(silt, hub, serve):
    silt.run("pull", REPOSITORY)
    server = serve(None, key="secret")
    ps = ["ps", "--port", server.port]
    assert "needs its key" in silt.error(*ps)
    assert silt.json(*ps, "--api-key", "secret") == {"models": []}
    server.chat("Hi", model="model", max_tokens=1)
    env = {"SILT_API_KEY": "secret", "http_proxy": hub.url, "no_proxy": None, "NO_PROXY": None}
    assert re.search(rf"\n{REPOSITORY} +[\d.]+ MB +\w+ +32768 +in [345] min\n", silt.run(*ps, env=env).stdout)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        assert "no server answers" in silt.error("ps", "--port", silent.getsockname()[1])


def test_commands_without_a_model_use_the_default(silt, hub, parrot, scripted, tmp_path):
    assert "silt default" in silt.attempt("run", "Who are you?").stderr
    assert "no default" in silt.error("default") and "no file" in silt.error("default", "nothing")
    assert silt.run("default", parrot.name, cwd=parrot.parent).stdout == f"{parrot}\n"
    for prompt in ("Hi", "What is 1/2?", "你好"):
        assert silt.json("run", prompt, *QUICK) == silt.json("run", parrot, prompt, *QUICK)
    assert silt.run("run", *QUICK, stdin="Hi").stdout == "Hello\n"
    other = scripted("Bye", "<|im_end|>")
    assert silt.run("run", other, *QUICK, stdin="Hi").stdout == "Bye\n"
    assert silt.run("run", "Hi", *QUICK, env={"SILT_MODEL": other}).stdout == "Bye\n"
    for typo in ("smolm2", "smollm2:9b", "./missing", "missing.gguf"):
        assert "no file or folder" in silt.error("teach", typo, stdin="Ada is here.")

    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.md").write_text("Ada is here.")
    for name in ("notes", "notes/a.md"):
        assert "Ada is here." in silt.run("teach", name, "--dry-run", cwd=tmp_path).stdout
    assert silt.attempt("teach", "Ada is here.", "--file", tmp_path / "notes").returncode == 2
    plant(silt, parrot)
    assert [fact["id"] for fact in silt.json("facts", "cat")["facts"]] == ["f1"]
    assert silt.json("forget", "f0", "f1", *CPU)["forgotten"] == ["f0", "f1"]
    silt.run("default", "--clear")
    assert silt.attempt("facts").returncode == 2


def test_a_pocket_is_chosen_after_the_models_name(silt, parrot):
    plant(silt, parrot)
    named = silt.home / "pockets/named/ada"
    named.mkdir(parents=True)
    shutil.move(pocket_of(silt, parrot), named)
    assert (states(silt, parrot), states(silt, f"{parrot}@Ada")) == ([], ["learned"] * 2)
    assert silt.attempt("facts", f"{parrot}@ada", "--pocket", "bo").returncode == 2
    silt.run("default", f"{parrot}@ada")
    assert len(silt.json("facts")["facts"]) == 2 and silt.json("facts", "--pocket", "bo")["facts"] == []
    assert "does not exist" not in silt.run("forget", "--all").stderr


@pytest.mark.parametrize(
    ("words", "meant"),
    [("rnu m", "run"), ("help taech", "teach"), ("ls", "list"), ("tok", "tokenize"), ("xyzzy", None)]
    + [("run m Hi --temprature 1", "--temperature"), ("serve --prot=1", "--port")],
)
def test_a_slip_gets_a_suggestion(silt, words, meant):
    done = silt.attempt(*words.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert re.findall(r"did you mean (.*)\?", done.stderr) == ([meant] if meant else [])


def test_help_is_a_command(silt):
    for command in ([], ["teach"], ["rm"]):
        assert silt.run("help", *command).stdout == silt.run(*command, "--help").stdout != ""


def test_piped_input_comes_before_the_prompt(silt, babbler, tmp_path):
    options = ["--temperature", "0", "--no-think", "-n", "8", "--json", *CPU]

    def reply(prompt, **streams):
        return subprocess.Popen(
            [BINARY, "run", babbler, prompt, *options], stdout=subprocess.PIPE, env=silt.environment(), **streams
        )

    whole, alone = (silt.json("run", babbler, text, *options[:-5], *CPU) for text in ("a\nb\n\nSum up.", "Sum up."))
    with reply("Sum up.", stdin=subprocess.PIPE) as slow:
        time.sleep(0.3)
        assert json.loads(slow.communicate(b"a\nb\n")[0]) == whole != alone
    (tmp_path / "lines").write_text("a\nb\n")
    with (tmp_path / "lines").open("rb", buffering=0) as lines:
        assert json.loads(reply("Sum up.", stdin=lines).communicate()[0]) == whole
        lines.seek(2)  # as in a shell's loop over them
        assert json.loads(reply("Sum up.", stdin=lines).communicate()[0]) == alone and lines.tell() == 2


def test_a_download_shows_its_rate_and_the_time_left_within_the_window(silt, hub):
    def slowly(content):
        time.sleep(1.1)
        return content

    hub.files = {f"{'long-' * 12}Q8_0.gguf": bytes(4_000_000)}
    hub.faults = [lambda content: content[:1_000_000], slowly]
    with Terminal(BINARY, "pull", f"{REPOSITORY}:Q8_0", env=silt.environment(), columns=70) as terminal:
        lines = terminal.expect("snapshots").replace("\x1b[K", "").split("\r")[:-1]
    assert max(map(len, lines)) < 70
    share, rate, unit, left = re.search(r"(\d+)% of 4 MB, ([\d.]+) (.?B)/s, (\d+) s left", "\n".join(lines)).groups()
    seconds = (1 - int(share) / 100) * 4e6 / (float(rate) * {"kB": 1e3, "MB": 1e6}[unit])
    assert int(left) == pytest.approx(seconds, abs=1, rel=0.1)
