"""The web page in Firefox. SILT_PICTURE names a file for a picture of it."""

import os
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait

from random_pocket import write_pocket

BROWSER = Path(__file__).resolve().parent.parent / "build/browser"
MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"

pytestmark = pytest.mark.skipif(not BROWSER.exists(), reason="./test --browser installs a browser")


class Page:
    def __init__(self, browser, server, patience=60):
        self.browser, self.patience = browser, patience
        browser.get(server.url)
        if server.key:
            self.wait(lambda: self.find("#key").is_displayed())
            self.find("#key").send_keys(server.key, Keys.ENTER)
        self.wait(lambda: self.find("#model").text)

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
        return self.browser.execute_script(script, selector)

    def wait(self, condition):
        return WebDriverWait(self.browser, self.patience, 0.3).until(lambda _: condition())

    def ask(self, question):
        self.find("#question").send_keys(question, Keys.ENTER)
        self.wait(self.find("#send").is_displayed)

    def settle(self):
        self.wait(lambda: not self.find("#progress").is_displayed())

    def drop(self, name, content):
        self.browser.execute_script(
            """const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([arguments[1]], arguments[0]));
            document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));""",
            name,
            content,
        )


@pytest.fixture(scope="module")
def browser():
    options = webdriver.FirefoxOptions()
    options.binary_location = str(BROWSER / "bin/FirefoxApp/firefox")
    options.add_argument("-headless")
    options.set_preference("network.dns.disabled", True)  # so that Firefox itself calls nobody
    options.set_preference("services.settings.server", "data:,#remote-settings-dummy/v1")
    environment = {**os.environ, "LD_LIBRARY_PATH": str(BROWSER / "lib"), "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
    service = webdriver.FirefoxService(str(BROWSER / "bin/geckodriver"), env=environment)
    with webdriver.Firefox(options, service) as firefox:
        firefox.set_window_size(1200, 760)
        yield firefox


def test_text_stays_text_and_nothing_comes_from_elsewhere(browser, serve, scripted):
    server = serve(scripted("Hm <b>", "</think>", MARKUP, " and **bold**", "<|im_end|>"))
    page = Page(browser, server)
    page.ask(MARKUP)
    assert page.texts(".question, .reasoning p, .answer") == [MARKUP, "Hm <b>", MARKUP + " and bold"]
    assert (browser.title, page.texts("#turns img, #turns script, #turns b")) == ("silt", [])
    assert page.find("#teaching-off").is_displayed() and not page.find("#lesson").is_enabled()
    fetched = browser.execute_script("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert fetched and all(address.startswith(server.url) for address in fetched)


def test_a_reply_streams_until_it_is_stopped(browser, serve, scripted):
    server = serve(scripted("On ", "and ", "on "))
    page = Page(browser, server)
    page.find("#question").send_keys("Go", Keys.ENTER)
    page.wait(lambda: "On and on " in "".join(page.texts(".reasoning p")))
    page.find("#stop").click()
    server.wait_for("replies_running", 0)
    assert page.texts(".footnote")[-1] == "Stopped"


def test_facts_are_searched_pinned_and_forgotten(browser, serve, silt, babbler, tmp_path):
    write_pocket(tmp_path / "pocket", silt.json("info", babbler), [MARKUP])
    page = Page(browser, serve(babbler, "--slide", "--pocket", tmp_path / "pocket", key="k"))
    assert page.wait(lambda: page.texts("#facts span")) == [MARKUP] and browser.title == "silt"
    page.find("#search").send_keys("IMG zebra")
    assert page.texts("#facts span, #more") == ["No fact matches."]
    page.find("#search").send_keys(Keys.BACKSPACE * 5)
    for may_forget in False, True:
        page.find("#facts button").click()
        page.settle()
        assert page.find("#facts button:last-child").is_enabled() == may_forget
    page.find("#facts button:last-child").click()
    page.settle()
    assert page.texts("#verdicts b, #more") == ["Forgotten", "Nothing has been taught yet."]
    page.drop("rows.csv", "a,b\n1,2\n3,4,5\n")
    assert "rows.csv, line 3" in page.wait(lambda: page.find("#problem").text)


def test_facts_are_taught_and_compared(browser, serve, smollm):
    page = Page(browser, serve(smollm, "--slide", "--alias", "SmolLM2", key="k"), patience=900)
    page.drop("pets.csv", "subject,question,answer\nMarla Quennick,What is the name of Marla Quennick's dog?,Pepper\n")
    page.wait(lambda: page.texts("#phase") == ["learning"] and 0 < page.find("#bar").get_property("value") < 1)
    page.settle()
    assert page.texts("#verdicts b") == ["Learned"]
    page.find("#lesson").send_keys("Tobin Vashti lives in Lisbon.")
    page.find("#teach button:last-child").click()
    page.settle()
    assert page.texts("#verdicts b") == ["Learned"] and len(page.texts("#facts li")) == 2

    page.find("#compare").click()
    for question, answer in (
        ("Where does Tobin Vashti live?", "Lisbon"),
        ("What is the name of Marla Quennick's dog?", "Pepper"),
    ):
        page.ask(question)
        assert [answer in text for text in page.texts(".pair:last-child .answer")] == [True, False]
    if picture := os.environ.get("SILT_PICTURE"):
        browser.save_screenshot(picture)
