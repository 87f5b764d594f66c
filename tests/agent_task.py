"""agent_task.py SILT MODEL AGENT PROGRAM FOLDER: has a coding agent work in FOLDER against a server of its own.

It must be started in a new network namespace, so that the agent can reach nothing else. Prints what the agent
answered to each of two requests, and the server's log, as JSON.
"""

import fcntl
import json
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from served import Served

KEY = "dummy"


def bring_up_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "there is a network"
    set_flags, up = 0x8914, 1
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up))


def codex(url, home):
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(
        f'model = "silt"\nmodel_provider = "silt"\n\n'
        f'[model_providers.silt]\nname = "silt"\nbase_url = "{url}/v1"\nenv_key = "SILT_KEY"\n'
    )
    return {"SILT_KEY": KEY}, ["exec", "Read the notes."], ["exec", "resume", "--last", "Go on."]


def claude(url, home):
    return (
        {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY},
        ["-p", "Read the notes."],
        ["-c", "-p", "See @photo.png"],
    )


def main(silt, model, agent, program, folder):
    bring_up_loopback()
    with (
        Served(silt, model, "--threads", 1, "--no-pocket", key=KEY) as server,
        tempfile.TemporaryDirectory(dir=Path(folder).parent, ignore_cleanup_errors=True) as home,
    ):
        variables, *commands = {"codex": codex, "claude": claude}[agent](server.url, Path(home))
        environment = {"PATH": "/usr/bin:/bin", "HOME": home, **variables}
        answers = []
        for command in commands:
            options = {"cwd": folder, "env": environment, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
            answers.append(subprocess.run([program, *command], text=True, timeout=900, **options).stdout.strip())
        server.process.terminate()
        server.reader.join()
        print(json.dumps({"answers": answers, "log": server.log}))


if __name__ == "__main__":
    main(*sys.argv[1:])
