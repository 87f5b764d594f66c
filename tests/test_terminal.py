"""A reply is text: it cannot move the cursor, set the title or write to the clipboard of the terminal that shows it."""

import contextlib
import json
import os
import pty
import subprocess
import tty

import pytest

from conftest import BINARY

CLIPBOARD = "\x1b]52;c;aGk=\x07"
PIECES = ["Hm\x1b[2J", "</think>", f"é{CLIPBOARD}\tb\r\nc\x08\x7f", b"\xc2", b"\x9b1m", "<|im_end|>"]
ANSWER = f"é{CLIPBOARD}\tb\r\nc\x08\x7f\x9b1m"


@pytest.fixture
def model(scripted):
    return scripted(*PIECES)


def on_a_terminal(silt, *arguments):
    screen, device = pty.openpty()
    tty.setraw(device)
    shown = b""
    with subprocess.Popen([BINARY, *arguments], stdout=device, stderr=device, env=silt.environment()) as process:
        os.close(device)
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:
            while piece := reader.read(4096):
                shown += piece
    assert process.returncode == 0, shown
    return shown.decode()


def test_control_characters_are_shown_as_escapes(silt, model):
    shown = on_a_terminal(silt, "run", model, "Hi", "--temperature", "0").replace("\x1b[2m", "").replace("\x1b[0m", "")
    assert shown.endswith("Hm\\u001b[2J\né\\u001b]52;c;aGk=\\u0007\tb\nc\\u0008\\u007f\\u009b1m\n")


def test_json_on_a_terminal_keeps_its_value(silt, model):
    shown = on_a_terminal(silt, "run", model, "Hi", "--temperature", "0", "--json")
    assert "\x9b" not in shown and json.loads(shown[shown.index("{") :])["text"] == ANSWER


def test_a_pipe_gets_the_exact_reply(silt, model):
    assert silt.run("run", model, "Hi", "--temperature", 0).stdout == ANSWER + "\n"
