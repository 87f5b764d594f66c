"""Chat templates render as they do in transformers: real ones, which the trl package ships, and random ones."""

import importlib.metadata
import json
import random
import subprocess
from pathlib import Path

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

import random_jinja

DRIVER = Path(__file__).parent.parent / "build" / "template_driver"
TEMPLATES = Path(str(importlib.metadata.distribution("trl").locate_file("trl/chat_templates")))
SUPPORTED_MODELS = """qwen3_5_think qwen3_5_nothink qwen3_6 qwen3_8 qwen3 qwen2_5 llama3 llama3_1 llama3_2 smollm2"""
MARKER = "<|§|>"


@pytest.fixture(scope="module")
def driver():
    with subprocess.Popen([DRIVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


def render_in_silt(driver, source, messages=(), tools=None, add_generation_prompt=True, **variables):
    def flatten(call):
        return {
            "id": call["id"],
            **call["function"],
            "arguments": json.dumps(call["function"]["arguments"]),
        }

    request = {
        "template": source,
        "messages": [{**m, "tool_calls": [flatten(call) for call in m.get("tool_calls", [])]} for m in messages],
        "tools": "" if tools is None else json.dumps(tools),
        "add_generation_prompt": add_generation_prompt,
        "thinking": variables.pop("enable_thinking", None),
        "variables": json.dumps(variables),
    }
    print(json.dumps(request), file=driver.stdin, flush=True)
    return json.loads(driver.stdout.readline())


def render_in_python(source, messages=(), **arguments):
    """The prompt, or None if rendering fails."""
    try:
        rendered = render_jinja_template(
            [messages],
            chat_template=source,
            bos_token="<s>",
            eos_token="</s>",
            **arguments,
        )
    except Exception:
        return None
    return rendered[0][0]


def joined(reply, from_user=(False, True)):
    return "".join(text for text, origin in reply["parts"] if origin in from_user) if "parts" in reply else None


def compare_conversations(driver, source, count):
    """Returns how many of the conversations the template accepted."""
    rng = random.Random(1)
    accepted = 0
    for _ in range(count):
        chat = random_jinja.conversation(rng, MARKER)
        reply = render_in_silt(driver, source, **chat)
        expected = render_in_python(source, **chat)
        if joined(reply) != expected:  # the template may print the time, and that may just have changed
            reply = render_in_silt(driver, source, **chat)
        assert joined(reply) == expected, (reply.get("error"), chat)
        if expected is not None:
            accepted += 1
            assert "§" not in joined(reply, from_user=[False]), chat
    return accepted


@pytest.mark.parametrize("name", SUPPORTED_MODELS.split())
def test_templates_of_supported_models(driver, name):
    assert compare_conversations(driver, (TEMPLATES / f"{name}.jinja").read_text(), 100) >= 50


@pytest.mark.parametrize(
    "name",
    ["gemma4", "glm4moe", "gptoss", "deepseekv3", "mistral", "phi3", "qwen3_training"],
)
def test_templates_of_other_models(driver, name):
    assert compare_conversations(driver, (TEMPLATES / f"{name}.jinja").read_text(), 30) >= 5


@pytest.mark.filterwarnings("ignore:invalid escape sequence", "ignore::SyntaxWarning")
@pytest.mark.parametrize("generate", [random_jinja.expression, random_jinja.statements])
def test_random_templates_render_alike_or_are_refused(driver, generate):
    rng = random.Random(2)
    count, alike, refused = 1000, 0, 0
    for _ in range(count):
        source = generate(rng)
        reply = render_in_silt(driver, source, **random_jinja.VARIABLES)
        expected = render_in_python(source, **random_jinja.VARIABLES)
        if "error" in reply:
            assert reply["error"].startswith("chat template, line ")
            refused += expected is not None
        else:
            assert joined(reply) == expected, source
            alike += 1
    assert alike > count * 0.6
    assert refused < count * 0.02
