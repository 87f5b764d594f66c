"""Runs another project's server on loopback, for as long as a test needs it."""

import contextlib
import socket
import subprocess
import time


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def running(command, folder, env=None, patience=60):
    """Gives a function that waits until a condition holds. A refused connection counts as not yet."""
    log = folder / "server.log"
    with log.open("w") as out:
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=out, cwd=folder, env=env)

    def wait_until(condition):
        deadline = time.monotonic() + patience
        while True:
            with contextlib.suppress(OSError):
                if condition():
                    return
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
            time.sleep(0.2)

    try:
        yield wait_until
    finally:
        process.kill()
        process.wait()
