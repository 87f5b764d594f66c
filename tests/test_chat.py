"""A chat's commands, and its line editor on a pseudo-terminal."""

import contextlib
import json
import termios

import pytest

from conftest import BINARY
from terminal import Terminal
from test_keeping import CPU, holds, plant

PROMPT = r"\x1b\[\?2004h> "
UP = "\x1b[A"


@pytest.fixture
def parrot(scripted):
    return scripted("Hello", "<|im_end|>")


class Chat(Terminal):
    def type(self, keys):
        self.send(keys)
        return self.expect(PROMPT)

    def said(self):
        """The user's messages."""
        self.type(f"/save {self.folder}/said.json\r")
        messages = json.loads((self.folder / "said.json").read_text())["messages"]
        return [message["content"] for message in messages if message["role"] == "user"]


@pytest.fixture
def chat(silt, parrot, tmp_path):
    def start(*options, command="chat", model=parrot, env=None):
        words = [BINARY, command, model, "--no-think", *CPU, *options]
        terminal = running.enter_context(Chat(*words, env=silt.environment(env), cwd=tmp_path))
        terminal.folder = tmp_path
        terminal.expect(PROMPT)
        return terminal

    with contextlib.ExitStack() as running:
        yield start


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


def test_run_without_a_prompt_opens_a_chat_and_leaves_the_terminal_as_it_was(chat):
    terminal = chat(command="run")
    assert "Hello" in terminal.type("Hi\r")
    terminal.send("\x04")
    terminal.expect(r"\x1b\[\?2004l")
    assert terminal.process.wait() == 0
    *_, local_modes, _, _, keys = termios.tcgetattr(terminal.device)
    assert local_modes & termios.ECHO and local_modes & termios.ICANON and keys[termios.VINTR] == b"\x03"


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_a_paste_is_one_message(chat, locale):
    terminal = chat(env={"LC_ALL": locale})
    long = "".join(f"line {number}\n" for number in range(100))
    terminal.type("Größe 😀: " + pasted("def f():\r\n\treturn 'é'\r\n\r\n/clear") + " and so?\r")
    assert "[paste 1: 100 lines" in terminal.type(pasted(long.replace("\n", "\r")) + "Sum up.\r")
    terminal.type("no\tmarks\r\raround it\r")
    terminal.type("/* code */\r")
    expected = ["Größe 😀: def f():\n\treturn 'é'\n\n/clear and so?", long + "Sum up.", "no\tmarks\n\naround it"]
    assert terminal.said() == [*expected, "/* code */"]


def test_a_line_goes_on_after_a_backslash_and_ctrl_c_drops_it(chat):
    terminal = chat()
    terminal.send("one\\\r")
    terminal.expect(r"2004h\. ")
    terminal.type("two\r")
    terminal.type("never\x03")
    assert terminal.said() == ["one\ntwo"]


def test_a_command_that_is_typed_ahead_is_not_part_of_a_message(chat):
    terminal = chat()
    terminal.send("Hi\r/exit\r")
    terminal.expect("Hello")
    assert terminal.process.wait(60) == 0


def test_ctrl_c_stops_a_reply(chat, scripted):
    terminal = chat(model=scripted("on", " and "))
    terminal.send("Hi\r")
    terminal.expect("and on")
    assert "cut off" not in terminal.type("\x03")
    assert terminal.said() == ["Hi"]


def test_ctrl_z_and_a_resize_keep_the_line(silt, parrot, tmp_path):
    with Chat("bash", "--norc", "--noediting", env=silt.environment({"PS1": "$ ", "HISTFILE": ""})) as terminal:
        terminal.folder = tmp_path
        terminal.type(f"'{BINARY}' chat '{parrot}' --no-think --device cpu\r")
        for word in ("one", "two"):
            terminal.send(word)
            terminal.expect(word)
            terminal.resize(ord(word[0]))
            terminal.send("\x1a")
            terminal.expect(r"Stopped.*\$ ")
            terminal.send("fg\r")
            terminal.expect(f"> \\w*{word}")
        terminal.type("!\r")
        assert terminal.said() == ["onetwo!"]


def test_tab_completes_commands_settings_and_files(chat, tmp_path):
    (tmp_path / "an old chat.json").write_text('[{"role": "user", "content": "Before"}]')
    terminal = chat()
    terminal.send("/s\t")
    terminal.expect("/save  /set  /system")
    terminal.type("e\ttem\t0.5\r")
    assert "temperature       0.5 " in terminal.type("/set\r")
    terminal.type("/lo\tan\t\r")
    assert terminal.said() == ["Before"]


def test_history_outlives_the_chat(chat, silt):
    first = chat()
    for keys in (pasted("two\rlines") + "\r", " private\r", "/teahc The code is 4417.\r"):
        first.type(keys)
    chat(env={"SILT_NO_HISTORY": 1}).type("unrecorded\r")
    second = chat()
    second.type(UP + "\r")
    assert second.said() == ["two\nlines"]
    assert (silt.home / "history").stat().st_mode & 0o077 == 0


def test_history_keeps_nothing_of_a_forgotten_fact(chat, silt, parrot):
    plant(silt, parrot, ["The code of the safe is 4417.", "It is what it is.", "The cat is Marzipan."])
    terminal = chat()
    for line in ("Why is the sky blue?", "was it 4417?", "Well, it is what it is!", "who is MARZIPAN"):
        terminal.type(line + "\r")
    silt.run("forget", parrot, "f0", "f1", *CPU)
    terminal.type("/set\r")
    assert (silt.home / "history").read_text().split("\0") == ["Why is the sky blue?", "who is MARZIPAN", "/set", ""]
    terminal.type("/forget --all\r")
    assert not any(holds(silt.home, words) for words in ("4417", "MARZIPAN", "Marzipan"))
    terminal.type("/clear\r")
    terminal.type(UP * 3 + "\r")
    assert terminal.said() == ["Why is the sky blue?"]


def test_settings_and_the_system_prompt_act_as_their_options_do(silt, babbler):
    options = ["--system", "Be brief.", "--seed", 5, "--top-k", 50, "--temperature", 1.5, "-n", 6, "--no-think"]
    lines = "/system Be brief.\n/set seed 5\n/set top_k 50\n/set parameter temperature 1.5\n/set max-tokens 6\n"
    lines += "/set think off\n/set min-p 1\n/set min-p default\n"
    wrong = ["temperature nan", "temperature 101", "top-k 1.5", "seed -1", "think maybe", "temprature 1", "seed"]
    done = silt.run(
        "chat", babbler, *CPU, stdin=lines + "".join(f"/set {words}\n" for words in wrong) + "Hi\n/system\n"
    )
    assert done.stdout == silt.run("run", babbler, "Hi", *options, *CPU).stdout + "Be brief.\n"
    assert done.stderr.count("error:") == len(wrong) and "did you mean temperature?" in done.stderr


def test_retry_replaces_the_reply(silt, babbler, tmp_path):
    options = ["--no-think", "-n", 6, *CPU]
    lines = "/retry\nHi\n/retry\n/save a.json\n/set temperature 0\n/retry\n/retry\n"
    done = silt.run("chat", babbler, "--seed", 1, *options, stdin=lines, cwd=tmp_path)
    first, second = (silt.json("run", babbler, "Hi", "--seed", seed, *options)["text"] for seed in (1, 2))
    messages = json.loads((tmp_path / "a.json").read_text())["messages"]
    assert [message["content"] for message in messages] == ["Hi", second] and first != second
    assert "there is no reply" in done.stderr and done.stderr.count("the same reply") == 1


def test_a_saved_conversation_goes_on_and_replaces_no_other_file(silt, babbler, tmp_path):
    def talk(lines):
        return silt.run("chat", babbler, "--no-think", "--temperature", 0, "-n", 4, *CPU, stdin=lines, cwd=tmp_path)

    (tmp_path / "mine.json").write_text("mine")
    talk("/system Be brief.\nOne\n/save one.json\n/save one.md\nTwo\n/save two.json\n")
    done = talk("/load one.json\n/load mine.json\nTwo\n/save mine.json\n/save again.json\n/save again.json\n")
    assert (tmp_path / "again.json").read_text() == (tmp_path / "two.json").read_text()
    assert (tmp_path / "mine.json").read_text() == "mine" and done.stderr.count("error:") == 2
    assert (tmp_path / "one.md").read_text().startswith("## system\n\nBe brief.\n\n## user\n\nOne\n\n## assistant\n")
