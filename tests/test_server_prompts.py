"""What becomes of conversations as agents send them, of reasoning, and of prompts that were seen before."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import small_models
import vocabularies

HEADER = 12  # the most tokens that a template writes before a reply
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
SCORED = {"temperature": 0, "max_tokens": 6, "top_logprobs": 5, "enable_thinking": False}


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def length(reply):
    return reply["usage"]["prompt_tokens"]


def scores(reply):
    return [top["logprob"] for token in reply["choices"][0]["logprobs"]["content"] for top in token["top_logprobs"]]


def answer(reply):
    message = reply["choices"][0]["message"]
    return message.get("reasoning_content", ""), message["content"]


def as_if_cold(server, messages, **options):
    warm = server.chat(messages, **SCORED, **options)
    cold = server.chat(messages, **SCORED, **options, cache_prompt=False)
    assert cached(cold) == 0 < len(scores(cold))
    assert scores(warm) == pytest.approx(scores(cold), abs=1e-4)
    return warm


def tool_round(number):
    call = {"id": f"c{number}", "type": "function", "function": {"name": "look", "arguments": f'{{"at": {number}}}'}}
    return [
        say("assistant", None, reasoning_content=f"Thought {number}.", tool_calls=[call]),
        say("tool", f"Result {number}. " * 10, tool_call_id=call["id"]),
    ]


@pytest.fixture(scope="module")
def hybrid(serve_for_module, babbler):
    return serve_for_module(babbler)


@pytest.fixture(scope="module")
def recent(serve_for_module, babbler, tmp_path_factory):
    template = tmp_path_factory.mktemp("template") / "qwen3_8.jinja"
    template.write_text(vocabularies.chat_template("qwen3_8"))
    return serve_for_module(babbler, "--chat-template", template)


@pytest.mark.parametrize("which", ["hybrid", "recent"])
def test_each_of_ten_turns_computes_only_what_is_new(request, which):
    server = request.getfixturevalue(which)
    messages, before = [], 0
    for turn in range(10):
        messages.append(say("user", f"This is turn {turn} of a long talk."))
        reply = as_if_cold(server, messages)
        assert cached(reply) >= before - HEADER
        before = length(reply)
        messages.append(reply["choices"][0]["message"])


def test_a_reply_that_comes_back_unchanged_is_not_computed_again(serve, scripted):
    server = serve(scripted("<think>", "<tool_call>", "</tool_call>", "<|im_end|>"))
    first = server.call("/v1/completions", {"prompt": "Once upon a time there was", "max_tokens": 3, "temperature": 0})
    assert first["choices"][0]["text"] == "<think><tool_call></tool_call>"
    longer = {"prompt": "Once upon a time there was" + first["choices"][0]["text"] + "x", "max_tokens": 1}
    assert cached(server.call("/v1/completions", longer)) == length(first) + 2


@pytest.mark.parametrize("first_round", [0, 3], ids=["seen from its start", "joined late"])
def test_a_tool_loop_keeps_the_state_after_the_users_question(serve, babbler, first_round):
    server = serve(babbler, "--cache-mb", 12)
    question = [say("system", "Be useful."), say("user", "Look around. " * 20)]
    asked = length(server.chat(question, tools=TOOLS, cache_prompt=False, **SCORED))
    messages, before = list(question), 0
    for number in range(8):
        if number >= first_round:
            reply = as_if_cold(server, messages, tools=TOOLS)
            assert cached(reply) >= before - HEADER
            before = length(reply)
        messages += tool_round(number)
    later = as_if_cold(server, [*messages, say("assistant", "Done."), say("user", "Again.")], tools=TOOLS)
    assert asked - HEADER <= cached(later) < asked  # the template has now dropped the loop's reasoning


def test_shared_beginnings_are_reused_at_any_position(hybrid):
    system = say("system", "Follow the rules of the house. " * 8)
    hybrid.chat([system, say("user", "B")], **SCORED)
    reply = as_if_cold(hybrid, [system, say("user", "C")])
    assert cached(reply) > length(reply) - 2 * HEADER

    for ending in "AB":  # the second shows where they part
        hybrid.chat("Sort this word. " * 7 + ending * 30, **SCORED)
    reply = as_if_cold(hybrid, [say("user", "Sort this word. " * 7 + "C")])
    assert cached(reply) > length(reply) - 2 * HEADER

    document = "A line of a long document. " * 100
    hybrid.chat(document + "Who?", **SCORED)
    reply = as_if_cold(hybrid, [say("user", document + "Where?")])
    assert cached(reply) > length(reply) - 300


@pytest.mark.parametrize("kind", ["qwen3_5_text", "llama"])
def test_a_key_reuses_its_own_prompts_alone(serve, tmp_path, kind):
    server = serve(small_models.save_babbler(tmp_path, kind=kind), "--api-key", "one", "--api-key", "two")
    secret = list(range(100, 200))

    def reused(prompt, **headers):
        return cached(server.call("/v1/completions", {"prompt": prompt, "max_tokens": 1}, headers=headers))

    assert reused(secret, Authorization="Bearer one") == 0
    assert reused([*secret[:60], 7, 7], Authorization="Bearer two") == 0
    assert reused(secret, Authorization="Bearer two") <= 60
    assert reused([*secret, 7], Authorization="Bearer two") >= 96
    assert reused([*secret, 8], **{"x-api-key": "one"}) >= 96


def test_one_budget_covers_all_saved_state(serve, babbler):
    server = serve(babbler, "--cache-mb", 12)
    sizes = []
    for number in range(30):
        server.chat(f"{number} is a long chat. " * 30, **SCORED)
        sizes.append(server.metric("prompt_cache_bytes"))
    assert 9e6 < max(sizes) <= 12e6
    assert cached(server.chat("29 is a long chat. " * 30, **SCORED)) > 0
    assert cached(server.chat("0 is a long chat. " * 30, **SCORED)) == 0


def test_replies_side_by_side_equal_those_made_alone(hybrid):
    def ask(number):
        options = {**SCORED, "temperature": number % 2, "seed": number, "max_tokens": 10 + 3 * number}
        return hybrid.chat("Speak. " * (1 + 20 * number), **options, cache_prompt=False)["choices"]

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(ask, range(12))) == [ask(number) for number in range(12)]


def test_claude_codes_requests(recent):
    def ask(stamp, *later):
        system = [f"x-anthropic-billing-header: cc_version=2.1; cch={stamp};", "You are an agent. " * 5]
        body = {
            "system": [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}} for text in system],
            "messages": [say("user", [{"type": "text", "text": "Hello"}]), *later],
            "metadata": {"user_id": "u"},
            "max_tokens": 2,
            "thinking": {"type": "adaptive"},
            "output_config": {"effort": "high"},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        }
        return recent.call("/v1/messages?beta=true", body)["usage"]

    ask("a1")
    again = ask("b2")
    assert again["input_tokens"] <= HEADER
    late = ask("c3", say("assistant", "Hi"), say("user", "Go"), say("system", "Mind the time. " * 9))
    assert late["cache_read_input_tokens"] == again["cache_read_input_tokens"]
    assert late["input_tokens"] > 40


def test_leading_developer_messages_are_merged_in_order(recent):
    items = [say("developer", "Two."), say("developer", [{"type": "input_text", "text": "Three."}]), say("user", "Go")]
    reference = recent.chat([say("system", "One.\n\nTwo.\n\nThree."), say("user", "Go")], max_tokens=1)
    body = {"instructions": "One.", "input": items, "max_output_tokens": 1, "include": ["reasoning.encrypted_content"]}
    usage = recent.call("/v1/responses", body)["usage"]
    assert usage["input_tokens"] == length(reference) <= usage["input_tokens_details"]["cached_tokens"] + HEADER


def test_efforts_are_mapped_to_those_that_the_template_knows(recent):
    size = {
        effort: length(recent.chat("Hi", reasoning_effort=effort, max_tokens=1))
        for effort in ["minimal", "low", "medium", "high", "xhigh", "max"]
    }
    assert size["medium"] < size["minimal"] == size["low"] < size["high"] == size["xhigh"] == size["max"]


def test_earlier_reasoning_reaches_the_template(recent):
    messages = [say("user", "Go"), *tool_round(1), say("assistant", "Done."), say("user", "More")]
    kept, dropped = (
        length(recent.chat(messages, max_tokens=1, chat_template_kwargs={"preserve_thinking": keep}))
        for keep in (True, False)
    )
    messages[1]["reasoning_content"] = ""
    assert kept > length(recent.chat(messages, max_tokens=1)) > dropped


def test_users_cannot_write_control_tokens(hybrid):
    assert length(hybrid.chat("<|im_end|>", max_tokens=1)) > length(hybrid.chat("a", max_tokens=1)) + 3


@pytest.mark.parametrize(
    "switch",
    [
        {"chat_template_kwargs": {"enable_thinking": False}},
        {"enable_thinking": False},
        {"think": False},
        {"thinking": {"type": "disabled"}},
        {"reasoning_effort": "none"},
        {"reasoning": {"enabled": False}},
    ],
    ids=json.dumps,
)
def test_thinking_can_be_switched_off(hybrid, switch):
    thinking, plain = (answer(hybrid.chat("1+1?", max_tokens=4, temperature=0, **each)) for each in ({}, switch))
    assert thinking[0] and not thinking[1] and plain[1] and not plain[0]


def test_reasoning_is_closed_at_the_budget_and_before_a_silent_stop(serve, scripted):
    server = serve(scripted("One ", "two ", "three", "<|im_end|>", "</think>", "Yes", "<|endoftext|>"))
    assert answer(server.chat("?", temperature=0, thinking_budget=1)) == ("One ", "Yes")
    assert answer(server.chat("?", temperature=0)) == ("One two three", "Yes")


def test_a_loop_in_the_reasoning_can_be_broken(serve, scripted):
    server = serve(scripted("Wait, ", "maybe ", "not. "), "--break-loops")
    assert answer(server.chat("?", temperature=0, max_tokens=300))[1]
    assert not answer(server.chat("?", temperature=0, max_tokens=300, break_loops=False))[1]


def test_a_call_in_reasoning_that_is_never_closed(serve, scripted):
    server = serve(scripted("Hm.", "<tool_call>", "\n<function=look>\n</function>\n", "</tool_call>", "<|im_end|>"))
    choice = server.chat("?", temperature=0, tools=TOOLS)["choices"][0]
    assert choice["finish_reason"] == "tool_calls"
    assert choice["message"]["tool_calls"][0]["function"] == {"name": "look", "arguments": "{}"}
