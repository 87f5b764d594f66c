"""The web page in Firefox."""

import base64
import io
import shutil
import time

import pytest
from PIL import Image
from selenium.webdriver.common.keys import Keys

from page_driver import BROWSER, Page, firefox, printed_address, resize
from pictures import data_url, encoded, picture
from random_pocket import named_pocket, write_pocket
from test_keeping import revise
from test_learning import BOAT, CITY
from test_server_lessons import locked, rows, text_of
from vision_models import QwenSeer

MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"
HELLO = ("Hm.", "</think>", "Hello", "<|im_end|>")
LAST = ".turn:last-child"

pytestmark = pytest.mark.skipif(not BROWSER.exists(), reason="./test --browser installs a browser")


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def running_browser(downloads):
    with firefox(**{"browser.download.folderList": 2, "browser.download.dir": str(downloads)}) as browser:
        yield browser


@pytest.fixture
def browser(running_browser):
    resize(running_browser, 1300, 800)
    yield running_browser
    running_browser.get("about:blank")


def test_text_stays_text_and_nothing_comes_from_elsewhere(browser, serve, scripted):
    links = "\n\n![picture](http://example.invalid/a.png) [run](javascript:alert(1)) **bold**"
    server = serve(scripted("Hm <b>", "</think>", MARKUP, links, "<|im_end|>"))
    page = Page(browser, server.url)
    page.ask(MARKUP)
    page.expect(
        ".question, .reasoning p, .answer p", MARKUP, "Hm <b>", MARKUP, "picture run (javascript:alert(1)) bold"
    )
    page.expect("#chats a, .answer a", MARKUP[:80], "picture")
    assert browser.title != "run" and page.texts("body img, body script, #turns b") == []
    fetched = page.run("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert fetched and all(address.startswith(server.url) for address in fetched)


def test_markdown_is_shown_and_copied(browser, serve, scripted):
    code = "def f():\n    return '<b>'"
    pieces = ["## Plan\n\n| a | b |\n|-|-:|\n", "| 1 | 2 |\n\n- [x] done\n\n", "```python\n", code, "\n```"]
    page = Page(browser, serve(scripted("</think>", *pieces, "<|im_end|>")).url)
    page.ask("Go")
    page.expect(".answer :is(h2, th, td.right, li:has(:checked))", "Plan", "a", "b", "2", "done")
    page.expect("pre :is(.keyword, .string)", "def", "return", "'<b>'")
    assert len({page.find(f"pre {kind}").value_of_css_property("color") for kind in (".keyword", ".string", "")}) == 3
    page.click(".code .copy")
    assert page.pasted() == code
    page.run("Object.defineProperty(navigator, 'clipboard', { value: undefined })")  # as over HTTP from elsewhere
    page.click(".reply > .tools .copy")
    assert page.pasted() == "".join(pieces)


def test_images_are_dropped_pasted_and_chosen_and_stay_in_the_chat(browser, serve, scripted, tmp_path):
    def sent():
        return [part["image_url"]["url"] for part in page.last_request()["messages"][0]["content"][:-1]]

    small = encoded(picture((60, 40)))
    (tmp_path / "photo.jpg").write_bytes(encoded(picture((3000, 2000)), "JPEG", 6, quality=98))
    server = serve(QwenSeer().save(tmp_path / "seer"), "--context", 256, "--image-tokens", 16)
    page = Page(browser, printed_address(server))
    page.drop(**{"a.png": small, "b.png": b"not one", "c.png": small})
    page.expect("#notice, #attachments li", "b.png is not an image that this browser can read.", "", "")
    page.click("#attachments li:last-child .close")
    page.paste(**{"d.png": small})
    page.expect("#attachments li", "", "")
    browser.find_element("id", "image-file").send_keys(str(tmp_path / "photo.jpg"))
    page.record_requests()
    page.type("#question", "What?", Keys.ENTER)
    page.expect(".question .thumbnail, #attachments li", "", "", "")
    page.wait(lambda: page.texts(".footnote") != [""] and page.shows("#send"))
    images = sent()
    assert images[0] == data_url(small) and page.texts(".reply .error") == [""]
    assert Image.open(io.BytesIO(base64.b64decode(images[2].partition(",")[2]))).size == (1673, 2509)

    browser.refresh()
    page.expect(".question .thumbnail", "", "", "")
    page.record_requests()
    page.click(".again")
    assert page.wait(page.last_request) and sent() == images

    page = Page(browser, printed_address(serve(scripted(*HELLO))))
    page.drop(**{"a.png": small})
    page.expect("#notice, #attachments li", "This model takes text only.")
    assert not page.shows("#attach")


def test_a_reply_streams_until_it_is_stopped_and_outlives_a_reload(browser, serve, scripted):
    server = serve(scripted("</think>", "On ", "and ", "on "))
    page = Page(browser, server.url)
    for leave, note in (lambda: page.click("#stop"), "Stopped"), (browser.refresh, "Unfinished"):
        page.type("#question", "Go", Keys.ENTER)
        page.wait(lambda: page.shows("#stop") and "On and on " in page.texts(f"{LAST} .answer")[0])
        time.sleep(2)  # it is saved once a second
        leave()
        server.wait_for("replies_running", 0)
        page.expect(f"{LAST} .footnote", note)
    assert ["On and on " in text for text in page.texts(".answer")] == [True, True]


def test_chats_are_saved_searched_renamed_and_deleted(browser, serve, scripted, downloads):
    server = serve(scripted(*HELLO), "--alias", "m")
    page = Page(browser, server.url)
    page.ask("First")
    page.ask("About zebras")
    page.click("#new-chat")
    page.ask("Second")
    browser.refresh()
    page.expect("#chats a, .question, .answer", "Second", "First", "Second", "Hello")
    page.type("#chat-search", "ZEBRA")
    page.expect("#chats a", "First")
    page.click("#chats a")
    page.expect(".question", "First", "About zebras")
    with page.other_tab(browser.current_url) as other:
        other.expect(".question", "First", "About zebras")
        other.ask("From elsewhere")
    page.expect(".question", "First", "About zebras", "From elsewhere")

    page.click("#chats .edit", hover="#chats a")
    page.type("#ask-input", "Animals", Keys.ENTER)
    page.expect("#chats a", "Animals")
    page.click("#chats .download", hover="#chats a")
    saved = downloads / "Animals.md"
    assert page.wait(lambda: saved.exists() and saved.read_text()).startswith(
        "# Animals\n\n## You\n\nFirst\n\n## m\n\nHello"
    )
    page.click("#chats .delete", hover="#chats a")
    page.click("#ask-yes")
    page.expect("#chats a, .question")
    browser.refresh()
    page.expect("#chats a", "Second")


def test_editing_and_regenerating_keep_the_other_versions(browser, serve, scripted):
    page = Page(browser, serve(scripted(*HELLO)).url)
    page.record_requests()
    for question in "One", "Two", "Three":
        page.ask(question)
    page.click(".turn:nth-child(2) .edit")
    page.type(".editor textarea", "Deux", Keys.ENTER)
    for place in "2/2", "3/3":
        page.expect(f".question, {LAST} .pager", "One", "Deux", place)
        page.settle()
        assert [message["content"].strip() for message in page.last_request()["messages"]] == ["One", "Hello", "Deux"]
        if place == "2/2":
            page.click(f"{LAST} .again")
    browser.refresh()
    for _ in range(2):
        page.click(f"{LAST} .previous")
    page.expect(".question", "One", "Two", "Three")


def test_settings_reach_the_model_and_stay_with_their_chat(browser, serve, scripted):
    page = Page(browser, serve(scripted("A", "B", "C", "D", "<|im_end|>"), "--alias", "m").url)

    def change(**fields):
        page.click("#open-settings")
        for name, value in fields.items():
            page.type(f"[name={name}]", value)
        page.choose("[name=thinking]", "Off")
        page.click("#settings [type=submit]")

    page.record_requests()
    change(system="Be brief.", temperature="0", top_k="3", max_tokens="2")
    page.ask("Short")
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Short"}]
    sampling = {"temperature": 0, "top_k": 3, "max_tokens": 2, "enable_thinking": False}
    assert page.last_request() == {"model": "m", "messages": messages, "stream": True, **sampling}
    assert page.texts(".answer") == ["AB"] and page.texts(".footnote")[0].startswith("Cut off · 2 tokens")
    page.click("#new-chat")
    change(max_tokens="3")
    page.ask("Longer")
    page.expect(".answer", "ABC")
    browser.back()
    page.expect(".question", "Short")
    page.ask("Again")
    page.expect(".answer", "AB", "AB")


def test_models_and_pockets_are_chosen(browser, serve, silt, scripted, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    models = {"one": scripted(*HELLO), "two": scripted("</think>", "Bonjour", "<|im_end|>")}
    for name, folder in models.items():
        shutil.copytree(folder, tmp_path / f"models--org--{name}/snapshots" / ("a" * 40))
        (tmp_path / f"models--org--{name}/refs").mkdir()
        (tmp_path / f"models--org--{name}/refs/main").write_text("a" * 40)
    info = silt.json("info", models["two"])
    write_pocket(named_pocket(silt.home, "team", info), info, ["Of the team."], shut=True)
    server = serve(None)
    page = Page(browser, printed_address(server))
    page.record_requests()
    page.expect("#model option, #facts button", "one", "two", "Load the model to list its facts")
    assert server.call("/api/ps")["models"] == []
    page.ask("Hi")
    page.expect(".answer, #more", "Hello", "Nothing has been taught yet.")
    page.choose("#model", "two")
    page.choose("#pocket", "team")
    page.ask("Hi")
    page.expect(".answer, #facts span", "Hello", "Bonjour", "Of the team.")
    assert page.last_request()["model"] == "org/two@team"
    page.wait(lambda: "no taught passage fired" in page.texts(".footnote")[-1])
    page.choose("#pocket", "New pocket…")
    page.type("#ask-input", "Alice", Keys.ENTER)
    page.expect("#pocket :checked, #facts span", "alice")
    page.ask("Hi")
    browser.refresh()
    page.expect("header :checked, .answer", "two", "alice", "Hello", "Bonjour", "Bonjour")


def test_only_the_printed_address_can_teach(browser, serve, babbler):
    server = serve(babbler)
    page = Page(browser, server.url + "/#key=wrong")
    assert page.shows("#needs-key") and not page.shows("#teach")
    browser.get(printed_address(server))
    page.find("#teach")
    assert "key" not in browser.current_url
    with page.other_tab(server.url) as other:
        other.find("#teach")

    # A link must not put its reader into the sender's pocket.
    server = serve(babbler, "--slide", key="k")
    browser.get(server.url + "/#key=k")
    page.type("#key", "wrong", Keys.ENTER)
    page.expect("#key-problem", "That key was not accepted.")
    page.type("#key", "k", Keys.ENTER)
    page.find("#teach")


def test_facts_are_searched_pinned_and_forgotten(browser, serve, silt, babbler, tmp_path):
    write_pocket(tmp_path / "pocket", silt.json("info", babbler), [MARKUP])
    page = Page(browser, serve(babbler, "--slide", "--pocket", tmp_path / "pocket", key="k").url, key="k")
    page.expect("#facts span", MARKUP)
    page.type("#search", "IMG zebra")
    page.expect("#facts span, #more", "No fact matches.")
    page.type("#search", "IMG")
    for state in ":disabled", ":enabled":
        page.click("#facts .pin")
        page.find(f"#facts .delete{state}")
    page.click("#facts .delete")
    page.expect("#ask-detail", MARKUP)
    page.click("#ask-yes")
    page.expect("#facts span, #more", "Nothing has been taught yet.")
    page.drop(**{"rows.csv": b"a,b\n1,2\n3,4,5\n", "<b>.md": b"A fact.\n\n~~Not this.~~"})
    page.expect(".lesson h3, .passage span, .skipped small", "<b>.md", "A fact.", "struck out", "3")
    assert "rows.csv, line 3" in page.texts("#problem")[0] and browser.title == "silt"


def test_a_file_is_taught_fired_compared_replaced_and_carried(browser, serve, silt, learner, tmp_path):
    model = shutil.copytree(learner, tmp_path / "model")
    pocket = silt.home / "pockets" / f"{silt.json('info', model)['fingerprint']}.safetensors"
    pocket.parent.mkdir(exist_ok=True)
    server = serve(model)
    page = Page(browser, printed_address(server), patience=300)
    left_out, moved = CITY | {"subject": "Odo", "question": "Who is Odo?"}, CITY | {"answer": "@@@"}
    page.drop(**{"notes.jsonl": rows(CITY, BOAT, left_out)})
    page.expect(".passage span", *map(text_of, [CITY, BOAT, left_out]))
    page.click(".passage:last-child input")
    page.expect(".start", "Teach 2 passages")
    with locked(pocket):
        page.click(".start")
        page.click(".running .cancel")
        page.click(".cancelled .start")
        page.find(".running")
        browser.refresh()
        page.expect(".running :is(h3, .status)", "notes.jsonl", "waiting for another writer of the pocket file")
        with page.other_tab(server.url) as other:
            other.expect(".running h3", "notes.jsonl")
    page.expect(".learned b, #facts span", "Learned", "Learned", text_of(CITY), text_of(BOAT))

    page.click("#open-settings")
    page.type("[name=max_tokens]", "12", Keys.ENTER)
    page.click("#compare")
    page.ask(CITY["question"])
    assert [CITY["answer"] in text for text in page.texts(".pair .answer")] == [True, False]
    page.expect(".fired li", text_of(CITY) + "notes.jsonl:1")

    for name, content, kind, gone in ("news.jsonl", moved, "outdated", CITY), ("notes.jsonl", moved, "departed", BOAT):
        page.drop(**{name: rows(content)})
        page.click(".start")
        page.expect(f".{kind} li", text_of(gone))
        assert text_of(gone) in page.texts("#facts span")
        if kind == "outdated":
            assert not page.find(".outdated button").is_enabled()
            page.click(".outdated input")
        page.click(f".{kind} button")
        page.click("#ask-yes")
        page.expect(".offer")
    page.expect("#facts span", text_of(moved))

    server.process.kill()
    page = Page(browser, printed_address(serve(revise(model))), patience=300)
    page.expect("#facts .waiting span", text_of(moved))
    page.click("#carry")
    page.expect("#facts .learned span", text_of(moved))
    page.type("#lesson", "user user user")
    page.click("#teach [type=submit]")
    page.expect(".lesson .learned", "Learneduser user user")
    assert page.find("#lesson").get_property("value") == ""


def test_a_phone_has_drawers_and_nothing_sticks_out(browser, serve, scripted):
    wide = ["| a " * 30 + "|\n" + "|-" * 30 + "|\n\n", "```\n" + "code " * 50 + "\n```\n", "word" * 50]
    resize(browser, 360, 740)
    page = Page(browser, printed_address(serve(scripted("</think>", *wide, "<|im_end|>"), "--alias", "long" * 20)))
    page.ask("word" * 50)
    assert page.run(
        "return [...document.querySelectorAll('header, #scroller')].every((n) => n.scrollWidth <= innerWidth)"
    )
    assert not page.shows("nav, aside")
    page.click("#toggle-memory")
    page.find("#teach")
    page.click("#close-memory")
    page.click("#toggle-chats")
    page.click("#new-chat")
    assert not page.shows("nav, aside, .turn")
