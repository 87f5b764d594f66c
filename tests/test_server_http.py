"""The transport: framing, keep-alive, and the limits on headers and connections."""

import contextlib
import http.client
import json
import resource
import shutil
import socket
import subprocess

import pytest

from conftest import BINARY
from served import Served

BODY = json.dumps({"prompt": "On", "max_tokens": 3, "ignore_eos": True, "stream": True}).encode()
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
POST = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n"


@pytest.fixture(scope="module")
def server(serve_for_module, babbler):
    return serve_for_module(babbler)


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=60)


def all_replies(server, data):
    with connect(server) as connection:
        connection.sendall(data)
        return connection.makefile("rb").read()


def response_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def test_pipelined_requests_are_answered_in_order(server):
    head = HEALTH.replace(b"GET", b"HEAD")
    stream = POST + b"Content-Length: %d\r\n\r\n" % len(BODY) + BODY
    last = b"GET /h%65alth?x=%zz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    before, *replies = all_replies(server, head + stream + last).split(b"HTTP/1.1 200 OK\r\n")
    assert before == b"" and len(replies) == 3
    assert replies[0].endswith(b"\r\n\r\n") and b"Content-Length: 15\r\n" in replies[0]
    assert replies[1].endswith(b"data: [DONE]\n\n\r\n0\r\n\r\n")
    assert replies[2].endswith(b'{"status":"ok"}')


def test_a_stream_to_an_old_proxy_is_not_chunked(server):
    reply = all_replies(server, POST.replace(b"1.1", b"1.0") + b"Content-Length: %d\r\n\r\n" % len(BODY) + BODY)
    assert reply.split(b"\r\n\r\n")[1].startswith(b"data: ") and reply.endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize(("length", "first"), [(len(BODY), b"HTTP/1.1 100"), (10**9, b"HTTP/1.1 413")])
def test_a_body_is_asked_for_only_if_it_is_wanted(server, length, first):
    with connect(server) as connection:
        connection.sendall(POST + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % length)
        assert connection.recv(12, socket.MSG_WAITALL) == first


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"\x16\x03\x01 is TLS\r\n\r\n", 400),
        (HEALTH.replace(b"GET", b"SECRET"), 400),
        (POST + b"X: " + b"x" * 64_000 + b"\r\n\r\n", 431),
        (POST + b"X: x\r\n" * 100_000 + b"\r\n", 431),
        (POST + b"Content-Length: -1\r\n\r\n", 400),
        (POST + b"Content-Length: 2\r\nContent-Length: 3\r\n\r\n{}", 400),
        (POST + b"Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
        (POST + b"Transfer-Encoding: gzip\r\n\r\n", 400),
        (POST + b"Content-Encoding: gzip\r\nContent-Length: 2\r\n\r\n{}", 400),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n" + b"f" * 17 + b"\r\n", 400),
        (POST + b"Transfer-Encoding: chunked\r\n\r\nffffffff\r\n", 413),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n1;" + b"x" * 200_000, 400),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n0\r\n" + b"X: x\r\n" * 100_000, 400),
        (POST.replace(b"v1", b"v9") + b"Content-Length: %d\r\n\r\n" % len(HEALTH), 404),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_what_follows_a_bad_or_unread_request_is_no_request(server, data, status):
    head, _, body = all_replies(server, data + HEALTH).partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 %d" % status) and b"Connection: close" in head
    assert json.loads(body)["error"]["message"]


@pytest.mark.skipif(not shutil.which("prlimit"), reason="needs prlimit")
def test_one_connection_too_many_gets_503(silt, babbler, tmp_path):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    starter = tmp_path / "silt"
    starter.write_text(f'#!/bin/sh\nexec prlimit --nofile=256: "{BINARY}" "$@"\n')
    starter.chmod(0o755)
    with Served(starter, babbler, "--threads", 1, env=silt.environment()) as server, contextlib.ExitStack() as stack:
        held = [stack.enter_context(connect(server)) for _ in range(1024)]
        response, content = server.attempt("/v1/completions", BODY)
        assert (response.status, response.headers["Retry-After"]) == (503, "1")
        assert content["error"]["type"] == "overloaded_error"
        held[-1].sendall(HEALTH)
        assert response_on(held[-1]).status == 200
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_idle_connections_do_not_delay_the_end(serve, babbler):
    server = serve(babbler)
    with connect(server) as idle, connect(server) as halfway:
        halfway.sendall(POST)
        idle.sendall(HEALTH)
        assert response_on(idle).status == 200
        server.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.process.wait(9)  # less than the silence that ends them anyway
        assert server.process.returncode == 0
