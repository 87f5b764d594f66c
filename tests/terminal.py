"""Runs a program on a pseudo-terminal, and types into it."""

import os
import pty
import re
import select
import subprocess
import termios
import time

PATIENCE = 60  # seconds


class Terminal:
    """Leaving the `with` block kills the program."""

    def __init__(self, *command, env, cwd=None, columns=100):
        self.screen, self.device = pty.openpty()
        self.resize(columns)
        self.process = subprocess.Popen(
            list(map(str, command)), env=env | {"TERM": "xterm"}, cwd=cwd, preexec_fn=lambda: os.login_tty(self.device)
        )
        self.unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *unused):
        self.process.kill()
        self.process.wait()
        os.close(self.screen)
        os.close(self.device)

    def resize(self, columns):
        termios.tcsetwinsize(self.device, (40, columns))

    def send(self, keys):
        data = keys.encode()
        while data:
            data = data[os.write(self.screen, data[:1000]) :]

    def expect(self, pattern):
        """Returns what was shown up to the end of the match."""
        deadline = time.monotonic() + PATIENCE
        while not (found := re.search(pattern.encode(), self.unread, re.DOTALL)):
            has_ended = self.process.poll() is not None
            if select.select([self.screen], [], [], 0.05)[0]:
                self.unread += os.read(self.screen, 65536)
            else:
                assert not has_ended and time.monotonic() < deadline, f"no {pattern!r} in {self.unread!r}"
        shown, self.unread = self.unread[: found.end()], self.unread[found.end() :]
        return shown.decode(errors="replace")
