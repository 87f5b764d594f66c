"""A Hugging Face hub on the loopback interface, with one repository and faults to order."""

import functools
import hashlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REPOSITORY = "maker/model"
FILES_PER_PAGE = 3


@dataclass
class Download:
    name: str
    offset: int
    authorization: str | None
    length: int


@dataclass
class Refusal:
    status: int
    headers: dict


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.token = None  # that it demands
        self.storage = None  # another MockHub, to which it redirects large files
        self.honours_ranges = True
        self.faults = []  # for the next downloads of large files: a Refusal, or a function of the bytes to send
        self.refusals = []  # for the next requests of any kind; None lets one pass
        self.requests = 0
        self.downloads = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *unused):
        self.shutdown()
        self.server_close()

    @property
    def commit(self):
        return hashlib.sha1("".join(listed(*file)["oid"] for file in self.files.items()).encode()).hexdigest()

    def offsets(self, name):
        return [download.offset for download in self.downloads if download.name == name]


def is_large(name):
    return name.endswith((".safetensors", ".gguf"))


@functools.lru_cache(32)
def listed(name, content):
    git_object = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    entry = {"type": "file", "path": name, "size": len(content), "oid": git_object}
    return entry | {"lfs": {"oid": hashlib.sha256(content).hexdigest()}} if is_large(name) else entry


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *unused):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        hub.requests += 1
        folder = f"/{REPOSITORY}/resolve/{hub.commit}/"
        if hub.refusals and (refusal := hub.refusals.pop(0)):
            self.reply(refusal.status, **refusal.headers)
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.reply(401)
        elif self.command == "HEAD":
            self.name_commit(unquote(url.path.removeprefix(f"/{REPOSITORY}/resolve/main/")))
        elif url.path.removeprefix(f"/api/models/{REPOSITORY}/tree/") in ("main", hub.commit):
            self.list_files(url.path, int(parse_qs(url.query).get("cursor", [0])[0]))
        elif url.path.startswith(folder):
            self.send_file(unquote(url.path.removeprefix(folder)))
        else:
            self.reply(404)

    def name_commit(self, name):
        hub = self.server
        if name not in hub.files:
            self.reply(404)
        elif hub.storage and is_large(name):
            self.reply(302, Location=f"{hub.storage.url}/elsewhere", X_Repo_Commit=hub.commit)
        else:
            self.reply(200, X_Repo_Commit=hub.commit)

    def list_files(self, path, first):
        hub, end = self.server, first + FILES_PER_PAGE
        entries = [listed(name, content) for name, content in list(hub.files.items())[first:end]]
        more = {"Link": f'<{hub.url}{path}?cursor={end}>; rel="next"'} if end < len(hub.files) else {}
        self.reply(200, json.dumps(entries).encode(), **more)

    def send_file(self, name):
        hub, content = self.server, self.server.files[name]
        if hub.storage and is_large(name):
            return self.reply(302, Location=hub.storage.url + self.path)
        asked = self.headers["Range"] if hub.honours_ranges else None
        first, last = (asked or "bytes=0-")[6:].split("-")
        offset, end = int(first), int(last) + 1 if last else len(content)
        hub.downloads.append(Download(name, offset, self.headers["Authorization"], end - offset))
        fault = hub.faults.pop(0) if hub.faults and is_large(name) else bytes
        if isinstance(fault, Refusal):
            return self.reply(fault.status, **fault.headers)
        part = {"Content_Range": f"bytes {offset}-{end - 1}/{len(content)}"} if asked else {}
        try:
            self.reply(206 if asked else 200, fault(content[offset:end]), Content_Length=end - offset, **part)
        except ConnectionError:  # the client has refused it
            return
