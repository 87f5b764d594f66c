"""Ollama's chat and generate routes, through its official client."""

import json

import ollama
import pytest

from scripted_models import call

HELLO = [{"role": "user", "content": "Hi"}]
PLAIN = {"temperature": 0, "num_predict": 12}


def weather(city: str, days: int) -> str:
    """The forecast"""


def client_of(server):
    return ollama.Client(server.url, trust_env=False)


@pytest.fixture(scope="module")
def server(serve_for_module, babbler):
    return serve_for_module(babbler, "--alias", "m", "--context", 512)


def test_reasoning_text_and_calls_come_apart_streamed_or_not(serve, scripted):
    calls = [call("weather", city="Zürich", days=2), "\n" + call("weather", city="123", days=1)]
    client = client_of(serve(scripted("Hm.\n", "</think>", "\n\nLooking.\n\n", *calls, "<|im_end|>")))
    whole = client.chat("any", HELLO, tools=[weather], think="high")
    parts = list(client.chat("any", HELLO, tools=[weather], think=True, stream=True))
    for messages in ([whole.message], [part.message for part in parts]):
        assert "".join(each.thinking or "" for each in messages) == "Hm."
        assert "".join(each.content for each in messages).strip() == "Looking."
        arguments = [made.function.arguments for each in messages for made in each.tool_calls or ()]
        assert arguments == [{"city": "Zürich", "days": 2}, {"city": "123", "days": 1}]
    assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
    assert whole.done_reason == parts[-1].done_reason == "stop" and whole.eval_count == parts[-1].eval_count == 6
    assert 0 < whole.prompt_eval_duration + whole.eval_duration < whole.total_duration


def test_a_history_and_options_mean_what_they_do_in_the_openai_route(server):
    def history(arguments, **reasoning):
        made = {"function": {"name": "weather", "arguments": arguments}}
        called = {"role": "assistant", "content": "", "tool_calls": [made], **reasoning}
        return [*HELLO, called, {"role": "tool", "content": "Rain", "tool_name": "weather"}]

    sampling = {"temperature": 1.5, "top_k": 30, "top_p": 0.9, "repeat_penalty": 1.2, "seed": 7}
    options = {**sampling, "num_predict": 12, "num_ctx": 4096}
    reply = client_of(server).chat("m", history({"city": "Rome"}, thinking="Hm."), think=False, options=options)
    same = server.chat(history('{"city": "Rome"}', reasoning_content="Hm."), think=False, max_tokens=12, **sampling)
    assert reply.message.content == same["choices"][0]["message"]["content"] != ""
    assert (reply.prompt_eval_count, reply.done_reason) == (same["usage"]["prompt_tokens"], "length")


def test_generate_is_a_chat_of_one_turn_or_raw_text(server):
    client = client_of(server)
    chat = client.chat("m", [{"role": "system", "content": "Be brief."}, *HELLO], think=False, options=PLAIN)
    parts = client.generate("m", "Hi", system="Be brief.", think=False, options=PLAIN, stream=True)
    assert "".join(part.response for part in parts) == chat.message.content
    raw = client.generate("m", "Once", raw=True, options=PLAIN, logprobs=True, top_logprobs=2)
    [same] = server.call("/v1/completions", {"prompt": "Once", "temperature": 0, "max_tokens": 12, "logprobs": 2})[
        "choices"
    ]
    assert raw.response == same["text"] and len(raw.logprobs[0].top_logprobs) == 2
    assert [each.logprob for each in raw.logprobs] == same["logprobs"]["token_logprobs"]


def test_format_is_enforced(server):
    client = client_of(server)
    schema = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
    reply = client.chat("m", HELLO, think=False, format={**schema, "additionalProperties": False})
    assert json.loads(reply.message.content) in ({"city": "Paris"}, {"city": "Rome"})
    assert client.generate("m", "Hi", think=False, format="json", options=PLAIN).response.lstrip().startswith("{")


def test_the_model_is_described_and_a_stream_is_the_default(server):
    shown = client_of(server).show("m")
    assert shown.capabilities == ["completion", "tools", "thinking"] and "<think>" in shown.template
    assert shown.modelinfo[f"{shown.modelinfo['general.architecture']}.context_length"] == 512
    with server.send("/api/chat", {"model": "m", "messages": HELLO, "options": PLAIN}) as connection:
        response = connection.getresponse()
        assert response.headers["Content-Type"] == "application/x-ndjson"
        assert [json.loads(line)["done"] for line in response][-2:] == [False, True]


@pytest.mark.parametrize(
    "given, cause",
    [
        ({"options": {"mirostat": 2}}, "'options.mirostat' is not supported"),
        ({"options": {"temperature": -1}}, "'options.temperature' must be from"),
        ({"images": [b"picture"]}, "image"),
        ({"suffix": "end"}, "'suffix' is not supported"),
        ({"context": [1]}, "'context' is not supported"),
        ({"system": "word " * 600}, "too long"),
    ],
)
def test_what_would_change_the_reply_is_refused_by_name(server, given, cause):
    with pytest.raises(ollama.ResponseError) as caught:
        client_of(server).generate("m", "Hi", **given)
    assert caught.value.status_code == 400 and cause in caught.value.error
