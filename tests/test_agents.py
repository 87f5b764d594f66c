"""Real agents against the server. They are skipped unless ./test --agents runs them."""

import base64
import json
import os
import random
import re
import string
import subprocess
import sys
from pathlib import Path

import pytest

import scripted_models
import vocabularies
from conftest import BINARY, ROOT
from scripted_models import END, call

INSTALLED = Path(os.environ.get("SILT_AGENTS", ""))
PROGRAMS = {"codex": "codex_cli_bin/bin/codex", "claude": "claude_agent_sdk/_bundled/claude"}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
NOTES = 30
SENTENCE = "the value of each item is read from a list and then added to this total before we return it"
CUES = string.ascii_letters

pytestmark = pytest.mark.skipif("SILT_AGENTS" not in os.environ, reason="run ./test --agents")

# The model's replies depend on its prompt's last character alone, so the template chooses the turn's script, and does
# so only if the last result holds what it should.
CHOOSE_CUE = """
{%- set turn = messages | selectattr('role', 'eq', 'assistant') | list | length %}
{%- set results = messages | selectattr('role', 'eq', 'tool') | map(attribute='content') | list %}
{%- set expected = EXPECTED %}
{%- if add_generation_prompt %}
    {{- 'CUES'[turn] if turn < expected | length and expected[turn] in (results[-1] if results else '') else '?' }}
{%- endif %}"""


def make_project(folder):
    rng = random.Random(1)
    folder.mkdir()
    for number in range(NOTES):
        lines = [" ".join(rng.choices(SENTENCE.split(), k=10)) for _ in range(20)]
        (folder / f"note{number}.txt").write_text("\n".join([*lines, f"End of note {number} 😀\n"]))
    for name in "pixel.png", "photo.png":
        (folder / name).write_bytes(base64.b64decode(PIXEL))
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    return folder


def steps_of(agent, project):
    """What the model says in each turn, and what the result must hold. It is asked twice, and answers twice."""
    image = project / "pixel.png"
    if agent == "codex":
        reads = [call("exec_command", cmd=f"cat note{number}.txt") for number in range(NOTES)]
        others = [
            (call("view_image", path=image), "An image is left out"),
            (call("close_agent", target="nobody"), "invalid agent id"),  # of a namespace
        ]
    else:
        reads = [
            call("Read", file_path=project / f"note{number}.txt")
            if number % 2
            else call("Bash", command=f"cat note{number}.txt")
            for number in range(NOTES)
        ]
        others = [
            (call("Read", file_path=image), "An image is left out"),
            (call("ToolSearch", query="select:NotebookEdit", max_results=1), '"notebook_path"'),
        ]
    reads[3] = reads[3].replace("</parameter>\n", "")
    reads[4] = reads[4].removeprefix("<tool_call>\n")
    reads[5] += "\n</tool_call>"
    steps = [(said, f"End of note {number} 😀") for number, said in enumerate(reads)]
    return [*steps[:8], *others, *steps[8:15], ("Half is read.", ""), *steps[15:], ("All is read.", "")]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a network namespace")
@pytest.mark.parametrize("agent", PROGRAMS)
def test_a_coding_agent_completes_a_long_task(agent, tmp_path):
    project = make_project(tmp_path / "project")
    steps = steps_of(agent, project)
    scripts = {"?": ["The last result was wrong.", END]}
    for turn, (said, _) in enumerate(steps):
        scripts[CUES[turn]] = [f"<think>\nThis is turn {turn}.\n</think>\n\n", said, END]
    expected = json.dumps(["", *(result for _, result in steps[:-1])], ensure_ascii=False)
    template = vocabularies.chat_template("qwen3_5_think").replace("{{- '<think>\\n' }}", "")  # the script opens it
    template += CHOOSE_CUE.replace("CUES", CUES).replace("EXPECTED", expected)
    model = scripted_models.save(tmp_path / "model", scripts, template, tokens=32000)

    program = next(INSTALLED.glob(f"lib/python3.*/site-packages/{PROGRAMS[agent]}"))
    command = [sys.executable, ROOT / "tests/agent_task.py", BINARY, model, agent, program, project]
    done = subprocess.run(
        ["unshare", "--map-root-user", "--net", *command],
        env={**os.environ, "PYTHONPATH": str(ROOT / "bench")},
        stdout=subprocess.PIPE,
        check=True,
    )
    report = json.loads(done.stdout)
    log = "".join(report["log"])
    assert report["answers"] == ["Half is read.", "All is read."], log
    refusals = [status for status in re.findall(r"POST \S+ (\d+)", log) if status != "200"]
    assert refusals == (["400"] if agent == "claude" else []), log  # the photo that its user attaches
    turns = [(int(prompt), int(cached)) for prompt, cached in re.findall(r"prompt=(\d+) cached=(\d+)", log)]
    assert len(turns) == len(steps), log
    reused = sum(cached for _, cached in turns[1:]) / sum(prompt for prompt, _ in turns[1:])
    print(f"\n{agent}: {len(turns)} turns, prompts of {turns[0][0]} to {turns[-1][0]} tokens, {reused:.1%} reused")
    assert reused >= 0.95, log


LIBRARIES = {
    "pydantic-ai": """
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
for model in OpenAIChatModel, OpenAIResponsesModel:
    print(Agent(model("silt"), output_type=Capital, model_settings={"temperature": 0}).run_sync(QUESTION).output.city)
""",
    "langchain": """
from langchain_openai import ChatOpenAI
for responses in False, True:
    model = ChatOpenAI(model="silt", temperature=0, use_responses_api=responses)
    print(model.with_structured_output(Capital, method="function_calling").invoke(QUESTION).city)
""",
}
PREAMBLE = """
import pydantic
QUESTION = "What is the capital of France?"
class Capital(pydantic.BaseModel):
    city: str
"""


@pytest.mark.parametrize("library", LIBRARIES)
def test_libraries_call_tools_on_a_model_whose_template_has_none(library, serve, smollm, tmp_path):
    server = serve(smollm)
    environment = {"HOME": str(tmp_path), "OPENAI_BASE_URL": server.url + "/v1", "OPENAI_API_KEY": "dummy"}
    command = [INSTALLED / "bin/python", "-c", PREAMBLE + LIBRARIES[library]]
    cities = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert cities.splitlines() == ["Paris", "Paris"]
