"""Bad requests, access, queues, signals and what operators see."""

import contextlib
import json
import random
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
from prometheus_client.parser import text_string_to_metric_families

import small_models
from served import read_events

CHAT = "/v1/chat/completions"
HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2}
ENDLESS = {"prompt": "On", "max_tokens": 10**6, "ignore_eos": True, "stream": True}
IMAGE = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}


@pytest.fixture(scope="module")
def server(serve_for_module, babbler):
    return serve_for_module(babbler, "--context", 300, "--allow-origin", "https://app.example")


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    return small_models.save_babbler(tmp_path_factory.mktemp("roomy"), max_position_embeddings=10**6)


def status(server, path, body=None, **options):
    return server.attempt(path, body, **options)[0].status


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        (CHAT, b"{", "not valid JSON"),
        (CHAT, b"[]", "must be a JSON object"),
        (CHAT, b'{"messages": "\xff"}', "not valid JSON"),
        (CHAT, b"[" * 100_000, "64 deep"),
        (CHAT, b"[" + b"0," * 1_000_001 + b"0]", "more than 1000000 JSON values"),
        (CHAT, {}, "no messages"),
        (CHAT, {**HELLO, "mirostat": 2}, "'mirostat' is not supported"),
        (CHAT, {**HELLO, "n": 129}, "'n' must be from 1 to 128"),
        (CHAT, {**HELLO, "logit_bias": {"99999": 5}}, "'logit_bias' has the token 99999"),
        (CHAT, {**HELLO, "logit_bias": {"a": 5}}, "'logit_bias.a' is not a token id"),
        (CHAT, {**HELLO, "guided_regex": "a"}, "'guided_regex' is not supported"),
        (CHAT, {**HELLO, "repeat_penalty": 1.1, "repeat_last_n": 64}, "'repeat_last_n' is not supported"),
        (CHAT, {**HELLO, "temperature": "hot"}, "'temperature' must be of type number"),
        (CHAT, {**HELLO, "top_p": 2}, "'top_p' must be from 0 to 1"),
        (CHAT, {**HELLO, "reasoning_effort": "heroic"}, "'heroic', which is not supported"),
        (CHAT, {**HELLO, "tool_choice": "required"}, "'tool_choice'"),
        (CHAT, {**HELLO, "response_format": {"type": "json_object", "schema": {"$ref": "a"}}}, "$ref"),
        (CHAT, {"messages": [IMAGE]}, "'messages[0].content[0].type' is 'image_url'"),
        (CHAT, {"messages": [{"role": "user", "content": "1" * 300}]}, "> 300 maximum context length"),
        ("/v1/completions", {"prompt": ["a", 1]}, "'prompt' must be a text"),
        ("/v1/completions", {"prompt": ["a"] * 65, "n": 2}, "more than 128 completions"),
        ("/detokenize", {"tokens": [-1]}, "outside the model's vocabulary"),
        ("/v1/completions", {"prompt": [1, 99999]}, "outside the model's vocabulary"),
        ("/v1/responses", {"input": "a", "previous_response_id": "r"}, "'previous_response_id'"),
        ("/v1/responses", {"input": "a", "tool_choice": {"type": "web_search"}}, "'web_search'"),
        ("/v1/responses", {"input": "a", "n": 2}, "'n' is not supported"),
        ("/v1/responses", {"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "'input_image'"),
        ("/v1/messages", {"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "'image'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests_are_refused_by_name(server, path, body, cause):
    response, content = server.attempt(path, body)
    assert (response.status, content["error"]["type"]) == (400, "invalid_request_error")
    assert cause in content["error"]["message"]


def test_damaged_requests_are_answered_or_refused(server):
    call = {"id": "c", "function": {"name": "f", "arguments": "{}"}}
    schema = {"type": "object", "properties": {"a": {"type": "array", "items": {"$ref": "#"}, "maxItems": 2}}}
    body = {
        "messages": [*HELLO["messages"], {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "r"}],
        "response_format": {"type": "json_schema", "json_schema": {"schema": schema}},
        "stop": ["a"],
        "reasoning": {"effort": "low", "max_tokens": 0},
        "seed": 1,
        "top_k": 5,
    }
    rng = random.Random(1)

    def damage(value):
        if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
            return rng.choice([None, True, -1, 0.5, 1e300, "", "#", [], {}, [[]], {"type": {}}])
        copy = value.copy()
        place = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        copy[place] = damage(value[place])
        return copy

    damaged = [damage(body) for _ in range(300)]
    statuses = [status(server, CHAT, {**each, "max_tokens": 5}) for each in damaged if isinstance(each, dict)]
    assert set(statuses) - {422} == {200, 400}  # the stop sequence may cut the JSON short


def test_a_prompt_far_too_long_is_refused_before_it_is_all_tokenized(server):
    word = "1" * 200_000
    user, assistant = ({"role": role, "content": word} for role in ("user", "assistant"))
    for path, body in [
        (CHAT, {"messages": [user]}),
        (CHAT, {"messages": [*HELLO["messages"], assistant]}),
        ("/v1/completions", {"prompt": "q" * 200_000}),
    ]:
        response, content = server.attempt(path, body)
        assert (response.status, content["error"]["code"]) == (400, "context_length_exceeded")
        assert content["error"]["message"].startswith("prompt is too long: at least 66136 tokens > 300")
    assert server.call("/v1/messages/count_tokens", {"messages": [user]})["input_tokens"] > len(word)


def test_other_failures_have_their_status(server):
    assert status(server, "/v1/moderations", {}) == 404
    assert status(server, CHAT) == 405
    assert status(server, "/v1/slide/learn", {"text": "a"}) == 501
    assert status(server, CHAT, b"", headers={"Content-Length": "32000001"}) == 413
    assert status(server, CHAT, iter([b" " * 1_000_000] * 33)) == 413


def test_bodies_may_be_chunked_or_of_any_type(server):
    data = json.dumps(HELLO).encode()
    assert status(server, CHAT, iter([data[:9], data[9:]])) == 200
    for kind in "application/x-www-form-urlencoded", "multipart/form-data":
        assert status(server, CHAT, data + b" " * 9000, headers={"Content-Type": kind}) == 200


def test_a_bad_chunk_size_ends_the_connection(server):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
        connection.sendall(head.encode() + b"-2\r\n{}")
        connection.shutdown(socket.SHUT_WR)
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 400")


def test_a_client_that_falls_silent_is_dropped_and_holds_up_nobody(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{{".encode())
        assert status(server, CHAT, HELLO) == 200
        assert b"came too slowly" in connection.makefile("rb").read()


def test_other_sites_cannot_use_the_server(server):
    own = f"localhost:{server.port}"
    assert status(server, CHAT, HELLO, headers={"Host": own, "Origin": f"http://{own}"}) == 200
    for origin in "https://evil.example", "null", "http://localhost:1":
        assert status(server, CHAT, HELLO, headers={"Host": own, "Origin": origin}) == 403
    for host in "evil.example", "localhost.evil.example:80", "127.0.0.1.evil.example":
        assert status(server, CHAT, HELLO, headers={"Host": host, "Origin": f"http://{host}"}) == 403
    response, _ = server.attempt(CHAT, method="OPTIONS", headers={"Origin": "https://app.example"})
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (200, "https://app.example")


def test_keys(serve, silt, babbler, tmp_path):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfone\r\n\r\n two \r\n")
    server = serve(babbler, "--api-key-file", tmp_path / "keys")
    for key, expected in ("one", 200), ("two", 200), ("", 401), ("on", 401), ("oneone", 401):
        assert status(server, "/v1/models", headers={"Authorization": f"bearer {key}"}) == expected
    assert status(server, "/health") == status(server, "/") == 200
    assert "Address already in use" in silt.error("serve", babbler, "--port", server.port)
    (tmp_path / "keys").write_text("\n")
    assert "holds no key" in silt.error("serve", babbler, "--port", 0, "--api-key-file", tmp_path / "keys")
    assert silt.attempt("serve", babbler, "--port", 0, "--slide").returncode == 2


def test_a_full_queue_is_refused_and_a_hang_up_frees_its_place(serve, roomy):
    server = serve(roomy, "--parallel", 1, "--queue", 1)
    for stream in True, False:
        with server.send("/v1/completions", {**ENDLESS, "stream": stream}):
            server.wait_for("replies_running", 1)
            with server.send("/v1/completions", ENDLESS):
                server.wait_for("replies_waiting", 1)
                response, _ = server.attempt(CHAT, HELLO)
                assert (response.status, response.headers["Retry-After"]) == (503, "1")
            server.wait_for("replies_waiting", 0)
        server.wait_for("replies_running", 0)
    assert status(server, CHAT, HELLO) == 200


def test_a_long_prompt_holds_up_nobody(serve, roomy):
    server = serve(roomy)
    with server.send("/v1/completions", {"prompt": [5] * 500_000}):
        server.wait_for("replies_running", 1)
        assert server.call(CHAT, HELLO)["usage"]["completion_tokens"] == 2
        assert server.metric("generated_tokens_total") == 2
    server.wait_for("replies_running", 0)


def test_a_crowd_changes_no_reply(serve, roomy, fast):
    """Its prompts are cut into other chunks than alone, and share their steps with each other and with replies."""
    server = serve(roomy, "--device", fast)

    def scores(length):
        body = {"prompt": random.Random(length).choices(range(1000), k=length), "max_tokens": 12, "temperature": 0}
        reply = server.call("/v1/completions", {**body, "logprobs": 0, "ignore_eos": True, "cache_prompt": False})
        return reply["choices"][0]["logprobs"]["token_logprobs"]

    lengths = [1, 3, 40, 130, 256, 257, 483, 700]
    alone = [scores(length) for length in lengths]
    with server.send("/v1/completions", ENDLESS) as running, ThreadPoolExecutor(len(lengths)) as clients:
        next(read_events(response := running.getresponse()))
        assert list(clients.map(scores, lengths)) == alone
        response.close()


def test_a_signal_lets_running_replies_end(serve, roomy):
    server = serve(roomy)
    with contextlib.ExitStack() as stack:
        bodies = {**ENDLESS, "max_tokens": 1500}, ENDLESS
        short, endless = (stack.enter_context(server.send("/v1/completions", body)).getresponse() for body in bodies)
        server.process.send_signal(signal.SIGTERM)
        while status(server, "/health") == 200:
            time.sleep(0.01)
        assert status(server, CHAT, HELLO) == 503
        assert list(read_events(short))[-1][1]["usage"]["completion_tokens"] == 1500
        server.process.send_signal(signal.SIGTERM)
        assert b"shutting down" in endless.read()[-200:]
    assert server.process.wait(60) == 0


def test_bad_numbers_fail_one_request_alone(serve, babbler, tmp_path):
    model = shutil.copytree(babbler, tmp_path / "model")
    tensors = safetensors.torch.load_file(model / "model.safetensors")
    next(tensor for name, tensor in tensors.items() if "embed_tokens" in name)[1999] = float("nan")
    safetensors.torch.save_file(tensors, model / "model.safetensors")
    server = serve(model, "--parallel", 1)
    sound = {"prompt": [7] * 40, "temperature": 0, "logprobs": 3}
    before = server.call("/v1/completions", sound)["choices"]
    response, content = server.attempt("/v1/completions", {"prompt": [7] * 3 + [1999] + [7] * 40})
    assert (response.status, content["error"]["message"]) == (500, "the model gave logits that are not numbers")
    after = server.call("/v1/completions", sound)
    assert (after["choices"], after["usage"]["prompt_tokens_details"]["cached_tokens"]) == (before, 0)


def test_metrics_and_the_log_count_without_quoting(serve, babbler):
    server = serve(babbler, key="hush")
    usage = server.chat("hush", max_tokens=3, ignore_eos=True)["usage"]
    assert status(server, CHAT, {"hush": 1}) == 400 and status(server, "/hush?hush") == 404
    families = text_string_to_metric_families(server.call("/metrics"))
    samples = {sample.name: sample.value for family in families for sample in family.samples}
    assert samples["silt_prompt_tokens_total"] == usage["prompt_tokens"]
    assert (samples["silt_generated_tokens_total"], samples["silt_first_token_seconds_count"]) == (3, 1)
    server.process.terminate()
    assert server.process.wait(60) == 0
    server.reader.join()
    assert sum(line.startswith(("silt: GET", "silt: POST")) for line in server.log) == 4
    assert "cached=0 generated=3" in "".join(server.log) and "hush" not in "".join(server.log)
