"""Three replicas behind the smg router, as docs/replicas.md sets them up. Skipped unless ./test --router runs them."""

import json
import os
import random
import string
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

from other_servers import free_port, running

pytestmark = pytest.mark.skipif("SILT_ROUTER" not in os.environ, reason="run ./test --router")

QUESTION = "Where does Ivo Lund live?"


def ask(client, messages, **options):
    listed = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    options = {
        "temperature": 0,
        "max_tokens": 12,
        "extra_body": {"chat_template_kwargs": {"enable_thinking": False}},
    } | options
    return client.chat.completions.create(model="m", messages=listed, **options)


@pytest.fixture
def replicas(serve, learner, tmp_path):
    (tmp_path / "keys").write_text("ivo @ivo\neva @eva\n")
    return [
        serve(learner, "--alias", "m", "--slide", "--api-key-file", tmp_path / "keys", key="owner") for _ in range(3)
    ]


@pytest.fixture
def router(replicas, tmp_path):
    """router(key) is a client."""
    port = free_port()
    command = [Path(os.environ["SILT_ROUTER"]) / "bin/smg", "launch", "--host", "127.0.0.1", "--port", port]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port(), "--disable-tokenizer-autoload"]
    command += ["--policy", "cache_aware", "--control-plane-api-keys", "admin:admin:admin:secret"]
    url = f"http://127.0.0.1:{port}"

    def workers(body=None):
        headers = {"Authorization": "Bearer secret", "Content-Type": "application/json"}
        request = urllib.request.Request(f"{url}/workers", body and json.dumps(body).encode(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)

    with running(command, tmp_path) as wait_until:
        wait_until(workers)
        for replica in replicas:
            workers({"url": replica.url, "runtime_type": "generic", "models": [{"id": "m"}]})
        wait_until(lambda: [worker["is_healthy"] for worker in workers()["workers"]] == [True] * 3)
        yield lambda key: openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)


def words(count):
    return " ".join("".join(random.choices(string.ascii_lowercase, k=5)) for _ in range(count))


def test_a_fact_taught_on_one_replica_is_answered_by_all_and_to_its_key_alone(replicas, router):
    rows = {"text": f"subject,question,answer\nIvo Lund,{QUESTION},@@@@", "source": "a.csv"}
    assert dict(replicas[0].events("/v1/slide/learn", rows, headers={"Authorization": "Bearer ivo"}))["saved"]["saved"]
    for replica in replicas:
        reply = replica.chat(QUESTION, model="m@ivo", temperature=0, max_tokens=12, think=False)
        assert "@@@@" in reply["choices"][0]["message"]["content"]
    assert "@@@@" in ask(router("ivo"), QUESTION).choices[0].message.content
    assert "@@@@" not in ask(router("eva"), QUESTION).choices[0].message.content
    for headers in ({}, {"Authorization": openai.omit}):
        with pytest.raises(openai.AuthenticationError):
            ask(router("wrong"), QUESTION, extra_headers=headers)
    assert router("ivo").responses.create(model="m", input="Hi", max_output_tokens=16).usage.output_tokens > 0


def test_later_turns_reuse_their_prompt(replicas, router):
    def converse(_):
        client, messages, reused, before = router("owner"), [], [], 0
        for _ in range(5):
            messages.append({"role": "user", "content": words(20)})
            reply = ask(client, messages)
            messages.append({"role": "assistant", "content": reply.choices[0].message.content})
            reused.append(reply.usage.prompt_tokens_details.cached_tokens >= before - 16)  # all but the reply's opening
            before = reply.usage.prompt_tokens
        return reused[1:]

    with ThreadPoolExecutor(6) as clients:
        turns = sum(clients.map(converse, range(24)), [])
    print(
        f"{sum(turns)} of {len(turns)} later turns; tokens", [each.metric("prompt_tokens_total") for each in replicas]
    )
    assert sum(turns) >= 0.9 * len(turns)
    assert all(replica.metric("prompt_tokens_total") > 2000 for replica in replicas)


def test_a_replica_is_killed_under_load_and_no_request_is_lost(replicas, router):
    client = router("owner")
    long = {"max_tokens": 200, "extra_body": {"ignore_eos": True}}
    with ThreadPoolExecutor(12) as clients:
        replies = [clients.submit(ask, client, words(10), **long) for _ in range(48)]
        while replicas[1].metric("replies_running") == 0:
            assert not all(reply.done() for reply in replies)
        replicas[1].process.kill()
    assert [reply.result().usage.completion_tokens for reply in replies] == [200] * 48
