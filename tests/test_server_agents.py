"""What agents send and need: any history, calls as they are written, Codex's tools, and stored responses."""

import json

import anthropic
import openai
import pytest

import scripted_models
import vocabularies
from scripted_models import END, call
from served import read_events

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
PARAMETERS = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
SAVE = {"name": "save", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": SAVE}]
GO = {"role": "user", "content": "Go."}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
CUED = "{{ cue | default('') }}"
SCRIPTS = {
    "a": ["<tool_call>", "\n<function=save>\n<parameter=text>\n", 'one "', "two", "\n</parameter>\n</function>\n", END],
    "b": ["<tool_call>\n<function=patch>\n<parameter=input>\n", "+ é\n", '- "x"', "\n</parameter>\n</function>", END],
    "c": [call("read", text="1"), call("notes.save", text="2"), END],
    "d": ["<think>The tag `", "</", "think", ">` or `", "</think>", "`.\n</think>\n\n", "7", END],
    "e": ['{"name": "save", "parameters": ', '{"text": "x"}}', END],
    "f": ["Fine.", END],
    "g": ["Let me. ", "<function=save>\n<parameter=text>\nx", END],
    "h": ["Wait. ", "Wait. "],
    "i": ["<think>", "Wait. "],
}


def cue(letter, **options):
    return {"chat_template_kwargs": {"cue": letter}, "temperature": 0, "enable_thinking": False, **options}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    template = vocabularies.chat_template("qwen3_5_think") + CUED
    return scripted_models.save(tmp_path_factory.mktemp("scripts"), SCRIPTS, template)


@pytest.fixture(scope="module")
def server(serve_for_module, model):
    return serve_for_module(model, "--api-key", "other", key="own")


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=server.url + "/v1", api_key="own", max_retries=0, _strict_response_validation=True)


@pytest.fixture
def with_template(serve, model, tmp_path):
    def start(source):
        (tmp_path / "template").write_text(source + CUED)
        return serve(model, "--chat-template", tmp_path / "template")

    return start


def prompt_of(server, messages, **options):
    tokens = server.call("/tokenize", {"messages": messages, **options})["tokens"]
    return server.call("/detokenize", {"tokens": tokens})["content"]


def tool_round(arguments="{}", result="Saved", ids=("c",)):
    calls = [{"id": id, "type": "function", "function": {"name": "save", "arguments": arguments}} for id in ids]
    results = [{"role": "tool", "tool_call_id": id, "content": result} for id in ids]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *results]


def same_prompt(server, path, body, messages, **options):
    """Whether the request makes the prompt of these chat messages, as far as the cache and its length tell."""
    reference = server.chat(messages, **cue("f"), **options)["usage"]["prompt_tokens"]
    usage = server.call(path, {**body, **cue("f")})["usage"]
    cached = usage.get("cache_read_input_tokens") or usage["input_tokens_details"]["cached_tokens"]
    total = usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)
    return total == reference and cached >= reference - len("_assistant\n_\n\n_\n\nf")


@pytest.mark.parametrize(
    ("history", "shown"),
    [
        (tool_round(result="cut here \ud83d"), "cut here \ufffd"),
        (tool_round('{"text": "cut here \\ud83d"}'), "<parameter=text>\ncut here \ufffd"),
        (tool_round('{"text": "cut he'), '<parameter=invalid_json>\n{"text": "cut he'),
        (tool_round("{'text': 'Python'}"), "<parameter=text>\nPython"),
        (tool_round("[1]"), "<parameter=invalid_json>\n[1]"),
        (tool_round(result={"rows": 2}), '{"rows": 2}'),
        (tool_round(result=[{"type": "image_url", "image_url": {"url": "data:,"}}]), "[An image is left out"),
        ([*tool_round(), {"role": "user", "content": [{"type": "image_url"}]}], "[An image is left out"),
        ([{"role": "user", "content": [{"type": "image_url"}]}, GO], "[An image is left out"),
        ([{"role": "user", "content": [{"type": "file", "file": {}}]}], "'file' is left out"),
        ([{"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]}, GO], "assistant\nNo."),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nothing_in_a_history_is_refused(server, history, shown):
    assert shown in prompt_of(server, [GO, *history], tools=TOOLS)


def test_anthropics_blocks_become_text(server):
    document = {"type": "document", "title": "T", "source": {"type": "text", "data": "Body"}}
    result = [IMAGE, document, {"type": "tool_reference", "tool_name": "save"}]
    turns = [
        GO,
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "save", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": result}]},
    ]
    shown = "[An image is left out here: you cannot read it.]\nT\nBody\nTool: save"
    assert same_prompt(server, MESSAGES, {"messages": turns}, [GO, *tool_round(result=shown)])

    look = {"name": "look", "input_schema": PARAMETERS}
    tools = [look, {"name": "save", "input_schema": PARAMETERS, "defer_loading": True}, {"type": "web_search_20250305"}]
    listed = [{"type": "function", "function": {"name": "look", "parameters": PARAMETERS}}]
    loaded = [GO, *tool_round(result=f"{shown}\n{json.dumps(TOOLS[0])}")]
    assert same_prompt(server, MESSAGES, {"messages": turns, "tools": tools}, loaded, tools=listed)


@pytest.mark.parametrize("name", ["qwen3_5_think", "qwen3", "llama3_1", "smollm2", "mistral", "gemma", "glm4moe"])
def test_any_part_of_a_history_reaches_any_template(with_template, name):
    server = with_template(vocabularies.chat_template(name))
    whole = [GO, *tool_round('{"text": "ARG"}', "RESULT", "ab"), {"role": "assistant", "content": "SAID"}, GO, GO]
    for start in range(len(whole)):
        for end in range(start + 1, len(whole) + 1):
            part = [{"role": "system", "content": "RULES"}, *whole[start:end]]
            prompt = prompt_of(server, part, tools=TOOLS)
            for word in "RULES", "ARG", "RESULT", "SAID", "Go.":
                assert prompt.count(word) == json.dumps(part).count(word), (start, end, prompt)
            assert '"required"' in prompt


def test_llamas_format(with_template):
    server = with_template(vocabularies.chat_template("llama3_1"))
    for choice in "auto", "required":
        message = server.chat("Go.", tools=TOOLS, tool_choice=choice, **cue("e"), max_tokens=9)["choices"][0]["message"]
        assert message["tool_calls"][0]["function"] == {"name": "save", "arguments": '{"text": "x"}'}
    assert '{"name": "save", "parameters": {"text": "x"}}<|eot_id|>' in prompt_of(server, [GO, message, GO])
    assert "tool_calls" not in server.chat("Go.", tools=TOOLS, tool_choice="none", **cue("e"))["choices"][0]["message"]


def test_a_template_that_needs_tools_and_like_smollm3s_shows_no_calls(with_template):
    tools = "<tool_call>{% for tool in tools %}{{ tool | tojson }}{% endfor %}"
    server = with_template(tools + "{% for message in messages %}|{{ message.content }}{% endfor %}")
    assert prompt_of(server, [GO]) == "<tool_call>|Go."
    spelled = '<tool_call>\n{"name": "save", "arguments": {}}\n</tool_call>'
    expected = f"<tool_call>{json.dumps(TOOLS[0])}|Go.|{spelled}|Saved"
    assert prompt_of(server, [GO, *tool_round()], tools=TOOLS) == expected


def test_calls_stream_in_every_api(server, client):
    pieces = ['{"text": "', 'one \\"', "two", '"}']
    chunks = client.chat.completions.create(model="", messages=[GO], tools=TOOLS, stream=True, extra_body=cue("a"))
    deltas = [delta.function for chunk in chunks for delta in chunk.choices[0].delta.tool_calls or []]
    assert [(delta.name, delta.arguments) for delta in deltas] == [("save", ""), *((None, piece) for piece in pieces)]

    tool = {"type": "function", "strict": False, **SAVE}
    with client.responses.stream(model="", input="Go.", tools=[tool], extra_body=cue("a")) as stream:
        assert [e.delta for e in stream if e.type == "response.function_call_arguments.delta"] == pieces

    claude = anthropic.Anthropic(base_url=server.url, api_key="own")
    ask = {"model": "m", "messages": [GO], "tools": [{"name": "save", "input_schema": PARAMETERS}], "max_tokens": 9}
    with claude.messages.stream(**ask, extra_body=cue("a")) as stream:
        assert [e.partial_json for e in stream if e.type == "input_json"] == pieces
        assert stream.get_final_message().content[0].input == {"text": 'one "two'}


def test_a_call_that_is_cut_off_is_neither_text_nor_a_call(server, client):
    choice = server.chat("Go.", tools=TOOLS, **cue("a"), max_tokens=4)["choices"][0]
    assert (choice["message"], choice["finish_reason"]) == ({"role": "assistant", "content": ""}, "length")
    ask = {"model": "", "input": "Go.", "tools": [{"type": "custom", "name": "patch"}], "max_output_tokens": 3}
    events = list(client.responses.create(**ask, stream=True, extra_body=cue("b")))
    assert (events[-1].type, events[-1].response.output) == ("response.incomplete", [])
    assert not [event for event in events if event.type.endswith(".done")]


def test_hidden_reasoning_and_waiting_send_events(serve, model):
    server = serve(model, "--parallel", 1)
    body = {"messages": [GO], "stream": True, **cue("i")}
    reasoning = server.events(MESSAGES, {**body, "thinking": {"type": "adaptive", "display": "omitted"}})
    assert [next(reasoning)[0] for _ in range(2)] == ["message_start", "content_block_start"]
    with (
        server.send(MESSAGES, body) as messages,
        server.send(CHAT, body) as chat,
        server.send(RESPONSES, {"input": "Go.", "stream": True}) as responses,
    ):
        messages, chat, responses = (read_events(each.getresponse()) for each in (messages, chat, responses))
        assert next(reasoning)[1]["delta"] == {"type": "thinking_delta", "thinking": ""}
        assert [next(messages)[0] for _ in range(2)] == ["message_start", "message_delta"]
        assert [next(chat)[1]["choices"][0]["delta"] for _ in range(2)][1] == {}
        assert [next(responses)[0] for _ in range(3)][1:] == ["response.in_progress"] * 2


@pytest.mark.parametrize("options", [{}, {"response_format": {"type": "json_object", "schema": {"type": "integer"}}}])
def test_reasoning_may_quote_its_closing_tag(server, options):
    message = server.chat("Go.", **cue("d", enable_thinking=True), **options)["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ("The tag `</think>` or `</think>`.", "7")


def test_tool_choice_none_keeps_the_prompt_and_bars_calls(server):
    before = server.chat("None.", tools=TOOLS, **cue("a"))["usage"]["prompt_tokens"]
    reply = server.chat("None.", tools=TOOLS, tool_choice="none", **cue("a"))
    assert reply["usage"]["prompt_tokens"] == before < reply["usage"]["prompt_tokens_details"]["cached_tokens"] + 20
    assert reply["choices"][0]["message"] == {"role": "assistant", "content": "!"}  # the first of the other tokens
    untagged = server.chat("None.", tools=TOOLS, tool_choice="none", **cue("g"))["choices"][0]
    assert (untagged["message"], untagged["finish_reason"]) == ({"role": "assistant", "content": "Let me."}, "stop")


def test_custom_tools_take_one_text(server, client):
    tools = [{"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "G"}}]
    ask = {"model": "", "tools": [*tools, {"type": "web_search"}], "extra_body": cue("b")}
    with client.responses.stream(input="Go.", **ask) as stream:
        assert [e.delta for e in stream if e.type == "response.custom_tool_call_input.delta"] == ["+ é", '\n- "x"']
        (item,) = stream.get_final_response().output
    assert (item.type, item.name, item.input) == ("custom_tool_call", "patch", '+ é\n- "x"')
    result = {"type": "custom_tool_call_output", "call_id": item.call_id, "output": "Saved"}
    rendered = tool_round(json.dumps({"input": item.input}))
    rendered[0]["tool_calls"][0]["function"]["name"] = "patch"
    assert same_prompt(server, RESPONSES, {"input": [GO, item.to_dict(), result]}, [GO, *rendered])


def test_namespaces_are_flattened_and_named_again(server):
    save, read = ({"type": "function", "name": name, "parameters": PARAMETERS} for name in ("save", "read"))
    tools = [save, {"type": "namespace", "name": "notes", "description": "Notes", "tools": [save, read]}]
    output = server.call(RESPONSES, {"input": "Go.", "tools": tools, **cue("c")})["output"]
    assert [(item["namespace"], item["name"]) for item in output] == [("notes", "read"), ("notes", "save")]
    shown = [SAVE, {**SAVE, "name": "notes.save", "description": "(notes: Notes) "}]
    shown.append({**SAVE, "name": "read", "description": "(notes) "})
    calls = [{"function": {"name": "notes.save", "arguments": output[1]["arguments"]}}]
    history = [GO, {"role": "assistant", "tool_calls": calls}, GO]
    listed = [{"type": "function", "function": function} for function in shown]
    assert same_prompt(server, RESPONSES, {"input": [GO, output[1], GO], "tools": tools}, history, tools=listed)


def test_stored_responses_continue_a_conversation_for_their_key_alone(server, client):
    ask = {"model": "", "extra_body": cue("f")}
    first = client.responses.create(input="One.", instructions="Not carried over.", **ask)
    second = client.responses.create(input="Two.", previous_response_id=first.id, **ask)
    assert client.responses.retrieve(second.id) == second
    said = {"role": "assistant", "content": "Fine."}
    history = [{"role": "user", "content": "One."}, said, {"role": "user", "content": "Two."}, said, GO]
    assert same_prompt(server, RESPONSES, {"input": "Go.", "previous_response_id": second.id}, history)
    referring = {"input": [GO, {"type": "item_reference", "id": first.output[0].id}, GO]}
    assert same_prompt(server, RESPONSES, referring, [GO, said, GO])

    stranger = client.with_options(api_key="other")
    with pytest.raises(openai.NotFoundError):
        stranger.responses.retrieve(first.id)
    with pytest.raises(openai.NotFoundError):
        stranger.responses.delete(first.id)
    gone = [GO, {"type": "item_reference", "id": "msg_none"}, GO]
    lengths = {stranger.responses.create(input=each, **ask).usage.input_tokens for each in (referring["input"], gone)}
    assert len(lengths) == 1

    unstored = client.responses.create(input="One.", store=False, **ask)
    kept = client.responses.create(input="One.", **ask)
    client.responses.delete(first.id)
    for asker, previous in (stranger, kept), (client, unstored), (client, first), (client, second):
        with pytest.raises(openai.BadRequestError) as refusal:
            asker.responses.create(input="Go.", previous_response_id=previous.id, **ask)
        assert refusal.value.code == "previous_response_not_found"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_several_choices_equal_the_replies_made_alone(server, client):
    ask = {"model": "", "messages": [{"role": "user", "content": "Choose."}], "temperature": 50, "max_tokens": 5}
    ask["extra_body"] = {"enable_thinking": False, "top_k": 0}
    alone = [client.chat.completions.create(**ask, seed=seed) for seed in (7, 8, 9)]
    texts = [reply.choices[0].message.content for reply in alone]
    with client.chat.completions.stream(**ask, seed=7, n=3, stream_options={"include_usage": True}) as stream:
        streamed = stream.until_done().current_completion_snapshot
    for reply in client.chat.completions.create(**ask, seed=7, n=3), streamed:
        assert [choice.message.content for choice in reply.choices] == texts and len(set(texts)) == 3
        assert reply.usage.prompt_tokens == alone[0].usage.prompt_tokens
        assert reply.usage.completion_tokens == sum(each.usage.completion_tokens for each in alone)

    listed = client.completions.create(model="", prompt=["xf", "yh"], n=2, max_tokens=2, temperature=0)
    assert [choice.text for choice in listed.choices] == ["Fine."] * 2 + ["Wait. Wait. "] * 2
    assert listed.usage.prompt_tokens == 4


def test_logit_bias(server):
    (letter,) = server.call("/tokenize", {"content": "Z"})["tokens"]
    for bias, said in (100, "ZZ"), (10, "Fine."):
        reply = server.chat("Go.", **cue("f"), max_tokens=2, logit_bias={str(letter): bias})
        assert reply["choices"][0]["message"]["content"] == said


def test_tokens_and_properties(server):
    pieces = server.call("/tokenize", {"content": f"é{END}", "with_pieces": True})["tokens"]
    assert [each["piece"] for each in pieces] == [[0xC3], [0xA9], END]
    assert server.call("/tokenize", {"prompt": END, "parse_special": False})["count"] == len(END)
    properties = server.call("/props")
    assert (properties["default_generation_settings"]["n_ctx"], properties["total_slots"]) == (131072, 32)
    assert server.attempt("/props", headers={"Authorization": ""})[0].status == 401


def test_fields_that_change_nothing_are_accepted_and_unknown_ones_logged_once(serve, model):
    server = serve(model)
    neutral = {"keep_alive": "5m", "verbosity": "low", "truncation": "auto", "priority": 1, "store": True}
    neutral |= {"typical_p": 1.0, "mirostat": 0, "repeat_last_n": 64, "brand_new": 1, "reasoning": {"newer": 2}}
    for path, body in (CHAT, {"messages": [GO]}), (RESPONSES, {"input": "Go."}), (MESSAGES, {"messages": [GO]}):
        assert "Fine." in json.dumps(server.call(path, {**body, **neutral, **cue("f")}))
    server.process.terminate()
    server.reader.join()
    log = "".join(server.log)
    assert (log.count("'brand_new'"), log.count("'reasoning.newer'"), log.count("keep_alive")) == (1, 1, 0)


@pytest.mark.parametrize("origin", ["app://obsidian.md", "tauri://localhost", "vscode-file://vscode-app"])
def test_desktop_applications_may_call(server, origin):
    response, _ = server.attempt("/v1/models", headers={"Origin": origin})
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (200, origin)
