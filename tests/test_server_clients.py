"""The official OpenAI and Anthropic clients, which here also check every reply against their own types."""

import json
import math
from typing import Literal

import anthropic
import openai
import pydantic
import pytest

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
COUNT = [{"role": "user", "content": "Count from 1 to 9, with commas."}]
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["city"],
}
FUNCTION = {"name": "weather", "description": "The forecast", "parameters": PARAMETERS}
TOOLS = {
    "chat": [{"type": "function", "function": FUNCTION}],
    "responses": [{"type": "function", "strict": False, **FUNCTION}],
    "messages": [{"name": "weather", "description": "The forecast", "input_schema": PARAMETERS}],
}
CALLS = [{"days": 2, "city": "Zürich"}, {"city": "123"}]


class Capital(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]
    is_large: bool


def clients(server):
    options = {"api_key": server.key or "none", "max_retries": 0, "_strict_response_validation": True}
    return openai.OpenAI(base_url=server.url + "/v1", **options), anthropic.Anthropic(base_url=server.url, **options)


@pytest.fixture(scope="module")
def trained(serve_for_module, smollm):
    return clients(serve_for_module(smollm, "--alias", "smol", key="secret"))


@pytest.fixture(scope="module")
def caller(serve_for_module, scripted):
    """Reasons, speaks, and calls a tool twice."""
    first = "\n<function=weather>\n<parameter=days>\n2\n</parameter>\n<parameter=city>\nZürich\n</parameter>\n"
    second = "\n<tool_call>\n<function=weather>\n<parameter=city>\n123\n</parameter>\n</function>\n</tool_call>"
    pieces = ["Hm.\n", "</think>", "\n\nLooking.\n\n", "<tool_call>", first, "</function>\n", "</tool_call>", second]
    return clients(serve_for_module(scripted(*pieces, "<|im_end|>")))


def test_chat_is_the_same_streamed_and_whole(trained):
    client, _ = trained
    assert [model.id for model in client.models.list()] == ["smol"]
    ask = {
        "model": "any",
        "messages": QUESTION,
        "temperature": 0,
        "max_tokens": 40,
        "logprobs": True,
        "top_logprobs": 2,
    }
    whole = client.chat.completions.create(**ask)
    choice = whole.choices[0]
    assert "Paris" in choice.message.content and choice.finish_reason == "stop"
    scores = choice.logprobs.content
    assert "".join(score.token for score in scores) == choice.message.content
    assert all(score.logprob == score.top_logprobs[0].logprob > score.top_logprobs[1].logprob for score in scores)
    assert all(0.1 < sum(math.exp(top.logprob) for top in score.top_logprobs) < 1.0001 for score in scores)
    assert whole.usage.completion_tokens == len(scores) + 1

    with client.chat.completions.stream(**ask, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    assert streamed.choices[0].message.content == choice.message.content
    assert [score.token for score in streamed.choices[0].logprobs.content] == [score.token for score in scores]
    assert streamed.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions(trained):
    client, _ = trained
    ask = {"model": "", "prompt": "1, 2, 3,", "temperature": 0}
    choice = client.completions.create(**ask, max_tokens=3, logprobs=1).choices[0]
    assert (choice.text, choice.finish_reason, choice.logprobs.tokens) == (" 4,", "length", [" ", "4", ","])
    lenient = client.with_options()
    lenient._strict_response_validation = False  # its type lacks the null finish_reason that OpenAI itself streams
    chunks = list(lenient.completions.create(**ask, stop=[", 6"], stream=True))
    assert ("".join(chunk.choices[0].text for chunk in chunks), chunks[-1].choices[0].finish_reason) == (
        " 4, 5",
        "stop",
    )


def test_responses(trained):
    client, _ = trained
    ask = {"model": "", "input": QUESTION[0]["content"], "temperature": 0}
    whole = client.responses.create(**ask)
    assert "Paris" in whole.output_text and whole.status == "completed"
    with client.responses.stream(**ask) as stream:
        assert "".join(e.delta for e in stream if e.type == "response.output_text.delta") == whole.output_text
        assert stream.get_final_response().usage.output_tokens == whole.usage.output_tokens
    assert client.responses.create(**ask, max_output_tokens=2).incomplete_details.reason == "max_output_tokens"


def test_messages(trained):
    _, client = trained
    ask = {"model": "m", "messages": QUESTION, "system": "Be brief."}
    greedy = {"max_tokens": 40, "extra_body": {"temperature": 0}}
    whole = client.messages.create(**ask, **greedy)
    assert "Paris" in whole.content[0].text and whole.stop_reason == "end_turn"
    counted = client.messages.count_tokens(**ask).input_tokens
    assert counted == whole.usage.input_tokens + whole.usage.cache_read_input_tokens
    with client.messages.stream(**ask, **greedy) as stream:
        assert "".join(stream.text_stream) == whole.content[0].text

    begun = [*COUNT, {"role": "assistant", "content": "1, 2, 3,"}]
    rest = client.messages.create(model="m", messages=begun, stop_sequences=["6"], **greedy)
    assert (rest.content[0].text, rest.stop_reason, rest.stop_sequence) == (" 4, 5, ", "stop_sequence", "6")


def test_structured_output(trained):
    client, claude = trained
    greedy = {"model": "m", "extra_body": {"temperature": 0}}
    parsed = [
        client.chat.completions.parse(messages=QUESTION, response_format=Capital, **greedy).choices[0].message.parsed,
        client.responses.parse(input=QUESTION, text_format=Capital, **greedy).output_parsed,
    ]
    assert [each.city for each in parsed] == ["Paris", "Paris"]
    schema = {"format": {"type": "json_schema", "schema": Capital.model_json_schema()}}
    message = claude.messages.create(messages=QUESTION, output_config=schema, max_tokens=50, **greedy)
    assert Capital.model_validate_json(message.content[0].text).city == "Paris"
    asked = [{"role": "user", "content": 'Repeat: {"city": "Paris"}'}]
    free = client.chat.completions.create(
        messages=asked, response_format={"type": "json_object"}, max_tokens=60, **greedy
    )
    assert json.loads(free.choices[0].message.content) == {"city": "Paris"}


def test_a_forced_call_on_a_model_whose_template_has_no_tools(trained):
    client, _ = trained
    tools = [openai.pydantic_function_tool(Capital)]
    reply = client.chat.completions.parse(
        model="", messages=QUESTION, tools=tools, tool_choice="required", parallel_tool_calls=False, temperature=0
    )
    assert reply.choices[0].message.tool_calls[0].function.parsed_arguments.city == "Paris"


def test_errors_are_the_clients_own(trained):
    client, claude = trained
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="secre").models.list()
    with pytest.raises(anthropic.AuthenticationError):
        claude.with_options(api_key="secrets").messages.count_tokens(model="m", messages=QUESTION)
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        claude.messages.create(model="m", max_tokens=1, messages=[{"role": "user", "content": "1" * 9000}])


def test_tool_calls_in_chat(caller):
    client, _ = caller
    ask = {"model": "", "messages": QUESTION, "tools": TOOLS["chat"], "temperature": 0}
    with client.chat.completions.stream(**ask) as stream:
        streamed = stream.get_final_completion()
    for reply in client.chat.completions.create(**ask), streamed:
        message = reply.choices[0].message
        assert (message.reasoning_content, message.content) == ("Hm.", "Looking.")
        assert [json.loads(call.function.arguments) for call in message.tool_calls] == CALLS
        assert reply.choices[0].finish_reason == "tool_calls"
        assert len({call.id for call in message.tool_calls}) == 2
    assert len(client.chat.completions.create(**ask, parallel_tool_calls=False).choices[0].message.tool_calls) == 1
    barred = client.chat.completions.create(**ask, tool_choice="none", max_tokens=20)
    assert barred.choices[0].message.tool_calls is None


def test_every_api_makes_the_same_prompt_of_a_tool_round(caller):
    """The results are sent in the wrong order, too. The second and third prompt are found in the cache."""
    client, claude = caller
    greedy = {"model": "m", "extra_body": {"temperature": 0}}

    message = client.chat.completions.create(messages=QUESTION, tools=TOOLS["chat"], **greedy).choices[0].message
    results = [{"role": "tool", "tool_call_id": c.id, "content": f"r{n}"} for n, c in enumerate(message.tool_calls)]
    usage = client.chat.completions.create(messages=[*QUESTION, message, *results], tools=TOOLS["chat"], **greedy).usage
    header = len("assistant\n\n") + 2

    with client.responses.stream(input=QUESTION, tools=TOOLS["responses"], **greedy) as stream:
        assert [e.delta for e in stream if e.type == "response.reasoning_text.delta"] == ["Hm."]
        output = stream.get_final_response().output
    assert [item.type for item in output] == ["reasoning", "message", "function_call", "function_call"]
    assert [json.loads(call.arguments) for call in output[2:]] == CALLS
    results = [
        {"type": "function_call_output", "call_id": c.call_id, "output": f"r{n}"} for n, c in enumerate(output[2:])
    ]
    again = client.responses.create(
        input=[*QUESTION, *output, *results[::-1]], tools=TOOLS["responses"], **greedy
    ).usage
    assert again.input_tokens == usage.prompt_tokens == again.input_tokens_details.cached_tokens + header

    for display, shown in ("summarized", "Hm."), ("omitted", ""):
        ask = {
            "tools": TOOLS["messages"],
            "max_tokens": 50,
            "thinking": {"type": "adaptive", "display": display},
            **greedy,
        }
        with claude.messages.stream(messages=QUESTION, **ask) as stream:
            reply = stream.get_final_message()
        thought, text, *calls = reply.content
        assert (thought.thinking, text.text, reply.stop_reason) == (shown, "Looking.", "tool_use")
        assert [call.input for call in calls] == CALLS
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": f"r{n}"} for n, c in enumerate(calls)]
        turns = [*QUESTION, {"role": "assistant", "content": reply.content}, {"role": "user", "content": results[::-1]}]
        again = claude.messages.create(messages=turns, **ask).usage
        assert (again.input_tokens, again.cache_read_input_tokens) == (header, usage.prompt_tokens - header)
