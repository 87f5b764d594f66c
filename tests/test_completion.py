"""Tab in real shells. zsh and fish are tested after ./test --shells."""

import os
import shutil

import pytest

from conftest import BINARY, ROOT
from terminal import Terminal

# What is typed, with a Tab after it, and the arguments that the command then gets.
CASES = {
    "tea": "<teach>",
    "help forg": "<help><forget>",
    "run --temp": "<run><--temperature>",
    "run --device ref": "<run><--device><reference>",
    "run --device=ref": "<run><--device=reference>",
    "run -n 5 smollm2:13": "<run><-n><5><smollm2:135m>",
    "rm mak": "<rm><maker/model:Q8_0>",
    "rm maker/model:Q": "<rm><maker/model:Q8_0>",
    "chat smollm2@a": "<chat><smollm2@ada>",
    "info my": "<info><my model.gguf>",
    "teach smollm2 --file no": "<teach><smollm2><--file><notes.md>",
}

# The shell's options, and a start-up that defines silt as a function which shows its arguments.
SHELLS = {
    "bash": (["--norc", "--noprofile"], """silt() { printf '<%s>' "$@"; }; eval "$(PROGRAM completion bash)" """),
    "zsh": (["-f"], """silt() { printf '<%s>' "$@"; }; eval "$(PROGRAM completion zsh)" """),
    "fish": (
        ["--no-config", "--features", "no-query-term"],
        "function silt; printf '<%s>' $argv; end; PROGRAM completion fish | source",
    ),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_options_models_and_files(silt, tmp_path, shell):
    program = shutil.which("bash") if shell == "bash" else ROOT / "build/shells/bin" / shell
    if not os.path.exists(program):
        pytest.skip(f"./test --shells installs {shell}")
    snapshot = tmp_path / "hub/models--maker--model/snapshots" / ("a" * 40)
    for path in (snapshot / "model-Q8_0.gguf", tmp_path / "my model.gguf", tmp_path / "notes.md"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (silt.home / "pockets/named/ada").mkdir(parents=True)
    env = {"HF_HUB_CACHE": tmp_path / "hub", "OLLAMA_MODELS": tmp_path, "HOME": tmp_path, "INPUTRC": os.devnull}
    options, start = SHELLS[shell]
    with Terminal(program, *options, env=silt.environment(env), cwd=tmp_path) as terminal:
        terminal.send(start.replace("PROGRAM", f"'{BINARY}'") + "; silt ready\r")
        terminal.expect("<ready>")
        found = {}
        for typed in CASES:
            terminal.send(f"silt {typed}\t end\r")
            shown = terminal.expect("<end>")
            found[typed] = shown[shown.index("<", shown.rindex("silt")) :].removesuffix("<end>")
    assert found == CASES
