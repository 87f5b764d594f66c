"""A running `silt serve`, and a plain HTTP client for it. The benchmark and the tests share it."""

import contextlib
import http.client
import json
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

Event = tuple[str, Any]


class Served:
    """Listens on a free port of loopback. Leaving the `with` block kills it."""

    def __init__(
        self,
        silt: Path,
        model: Path | str | None,
        *options: object,
        key: str = "",
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.key = key
        command = [
            silt,
            "serve",
            *([model] if model else []),
            "--port",
            0,
            *(["--api-key", key] if key else []),
            *options,
        ]
        self.process = subprocess.Popen([str(word) for word in command], stderr=subprocess.PIPE, text=True, env=env)
        self.log: list[str] = []
        lines = iter(self.process.stderr or ())
        for line in lines:
            self.log.append(line)
            if "listening on " in line:
                break
        else:
            raise RuntimeError("".join(self.log))
        self.url = self.log[-1].split()[-1]
        self.port = int(self.url.rpartition(":")[2])
        self.reader = threading.Thread(target=self.log.extend, args=(lines,), daemon=True)
        self.reader.start()

    def __enter__(self) -> "Served":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    @contextlib.contextmanager
    def send(
        self, path: str, body: Any = None, method: str = "", headers: Mapping[str, str] | None = None
    ) -> Iterator[http.client.HTTPConnection]:
        """A body that is no dict is sent as it is. Leaving the block hangs up."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=900)) as connection:
            data = json.dumps(body).encode() if isinstance(body, dict) else body
            merged = {"Authorization": f"Bearer {self.key}", **(headers or {})}
            connection.request(method or ("GET" if body is None else "POST"), path, data, merged)
            yield connection

    def attempt(self, path: str, body: Any = None, **options: Any) -> tuple[http.client.HTTPResponse, Any]:
        with self.send(path, body, **options) as connection:
            response = connection.getresponse()
            content = response.read().decode()
            return response, json.loads(content) if content.startswith("{") else content

    def call(self, path: str, body: Any = None, **options: Any) -> Any:
        response, content = self.attempt(path, body, **options)
        if response.status != 200:
            raise RuntimeError(f"{path} gave {response.status}: {content}")
        return content

    def chat(self, messages: str | list[Any], **options: Any) -> Any:
        listed = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        return self.call("/v1/chat/completions", {"messages": listed, **options})

    def events(self, path: str, body: Any = None, **options: Any) -> Iterator[Event]:
        with self.send(path, body, **options) as connection:
            yield from read_events(connection.getresponse())

    def metric(self, name: str) -> float:
        lines = self.call("/metrics").splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"silt_{name} "))

    def wait_for(self, name: str, value: float) -> None:
        deadline = time.monotonic() + 60
        while self.metric(name) != value:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{name} never became {value}")
            time.sleep(0.01)


def read_events(response: http.client.HTTPResponse) -> Iterator[Event]:
    """Until [DONE], which must come."""
    if response.status != 200:
        raise RuntimeError(f"{response.status}: {response.read().decode()}")
    name = ""
    for line in response:
        field, _, value = line.decode().rstrip("\n").partition(": ")
        if value == "[DONE]":
            return
        if field == "data":
            yield name, json.loads(value)
        name = value if field == "event" else ""
    raise RuntimeError("the stream broke off")
