"""The tree that the page gets for a reply, beside markdown-it-py's HTML and Pygments' tokens."""

import json
import re
import subprocess
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from conftest import ROOT

SAMPLES = (ROOT / "tests/data/code-samples.md").read_text()
PROSE = """\
# Title *with `code`*
Some **bold _and nested_** text, ~~gone~~, a \\* star, &amp; &copy; and [a link](https://example.org/a?b=c).
The next line.

> Quoted
> 1. one
>
> 2. two

7. seven

   more

---
| Left | Right |
|---|--:|
| `a\\|b` | **2** |
| short |

    indented <b>
"""

# For the Python that the build took the rules from, since another release may have others.
COLOUR_EACH_CHARACTER = """
import json, sys
from export_lexers import FURTHER_NAMES, colour_of, get_lexer_by_name
samples = [(FURTHER_NAMES.get(name, name), code) for name, code in json.load(sys.stdin)]
lexed = [get_lexer_by_name(name).get_tokens_unprocessed(code) for name, code in samples]
print(json.dumps([[colour_of(token) for _, token, text in tokens for _ in text] for tokens in lexed]))
"""


@pytest.fixture(scope="module")
def server(serve_for_module, babbler):
    return serve_for_module(babbler)


def parse(server, text):
    return server.call("/page/markdown", {"text": text})["tree"]


def outline(nodes):
    return "".join(each if isinstance(each, str) else f"<{each[0]}>{outline(each[2:])}</>" for each in nodes)


def words(nodes):
    return "".join(each if isinstance(each, str) else words(each[2:]) for each in nodes)


class HtmlOutline(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text = ""
        self.feed(re.sub(r"</?t(head|body)>\n|(?<=<pre>)<code>|</code>(?=</pre>)", "", html).replace(">\n", ">"))

    def handle_starttag(self, tag, _):
        self.text += f"<{'del' if tag == 's' else tag}>"

    def handle_endtag(self, _):
        self.text += "</>"

    def handle_data(self, data):
        self.text += data if data != "\n" else ""


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_the_structure_is_that_of_another_parser(server, line_end):
    html = MarkdownIt("commonmark", {"breaks": True}).enable(["table", "strikethrough"]).render(PROSE)
    assert outline(parse(server, PROSE.replace("\n", line_end))) == HtmlOutline(html).text


def test_attributes(server):
    tasks, numbered, table = parse(server, "- [x] a\n- [ ] b\n\n3. c\n\n|d|e|f|\n|:-|:-:|-:|\n")
    assert [item[1] for item in tasks[2:]] == [{"checked": True}, {"checked": False}]
    assert numbered[1] == {"tight": True, "start": 3}
    assert [cell[1] for cell in table[2][2:]] == [{}, {"class": "center"}, {"class": "right"}]


@pytest.mark.parametrize(
    ("text", "node"),
    [
        ("<script>a()</script>", "<script>a()</script>"),
        ("[a](javascript:b)", ["span", {}, "a", " (javascript:b)"]),
        ("[a](JaVa&#115;cript:b)", ["span", {}, "a", " (JaVascript:b)"]),
        ("[a](/v1/slide/graph)", ["span", {}, "a", " (/v1/slide/graph)"]),
        ("![a](https://example.org/b.png)", ["a", {"href": "https://example.org/b.png"}, "a"]),
        ("![](data:image/png,b)", ["span", {}, "data:image/png,b"]),
        ("https://example.org", ["a", {"href": "https://example.org"}, "https://example.org"]),
    ],
)
def test_html_stays_text_and_only_web_links_are_links(server, text, node):
    ((_, _, *children),) = parse(server, text)
    assert [child for child in children if child] == [node]


def test_the_colours_are_those_of_pygments(server):
    blocks = [block for block in parse(server, SAMPLES) if block[0] == "pre"]
    samples = re.findall(r"```(\w+)\n(.*?)```", SAMPLES, re.DOTALL)
    assert [(block[1]["language"], words(block[2:])) for block in blocks] == samples
    python = [ROOT / "build/toolchain/bin/python3", "-B", "-c", COLOUR_EACH_CHARACTER]
    expected = json.loads(subprocess.check_output(python, input=json.dumps(samples).encode(), cwd=ROOT / "scripts"))
    for block, colours in zip(blocks, expected, strict=True):
        found = ["" if isinstance(run, str) else run[1]["class"] for run in block[2:] for _ in words([run])]
        assert found == colours and len(set(found)) > 2, block[1]
    assert ["span", {"class": "keyword"}, "def"] in blocks[0] and ["span", {"class": "name"}, "größe"] in blocks[0]


def test_unfinished_and_unknown_code_keeps_its_text(server):
    for language, code in [*re.findall(r"```(\w+)\n(.*?)```", SAMPLES, re.DOTALL), ("nothing", "a <b>\n")]:
        for cut in (code[: len(code) // 2], code[len(code) // 2 :]):
            assert words(parse(server, f"```{language}\n{cut}")) == cut.removesuffix("\n") + "\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a" * 250_001, "longer than"),
        ("a\r" + ">" * 200_000, "nest 100 deep"),
        ("*a **a " * 500 + "b" + " a** a*" * 500, "nest 100 deep"),
        ("|a" * 2000 + "\n" + "|-" * 2000 + "\n" + "a\n" * 2000, "cells"),
    ],
    ids=["long", "quotes", "emphasis", "table"],
)
def test_limits(server, text, cause):
    response, content = server.attempt("/page/markdown", {"text": text})
    assert response.status == 400 and cause in content["error"]["message"]
