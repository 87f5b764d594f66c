"""Drives the web page in Firefox."""

import base64
import contextlib
import mimetypes
import os
from pathlib import Path

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException, TimeoutException
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

BROWSER = Path(__file__).resolve().parent.parent / "build/browser"


@contextlib.contextmanager
def firefox(**preferences):
    options = webdriver.FirefoxOptions()
    options.binary_location = str(BROWSER / "bin/FirefoxApp/firefox")
    options.add_argument("-headless")
    options.enable_bidi = True
    options.set_preference("network.dns.disabled", True)  # so that Firefox itself calls nobody
    options.set_preference("services.settings.server", "data:,#remote-settings-dummy/v1")
    options.set_preference("ui.primaryPointerCapabilities", 6)  # a mouse, which a headless Firefox lacks
    for name, value in preferences.items():
        options.set_preference(name, value)
    environment = {**os.environ, "LD_LIBRARY_PATH": str(BROWSER / "lib"), "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
    service = webdriver.FirefoxService(str(BROWSER / "bin/geckodriver"), env=environment)
    with webdriver.Firefox(options, service) as browser:
        yield browser


def resize(browser, width, height):
    """The viewport, which can be narrower than a window."""
    size = {"width": width, "height": height}
    browser.browsing_context.set_viewport(context=browser.current_window_handle, viewport=size)


def printed_address(server):
    return next(line for line in server.log if "#key=" in line).split()[-1]


class Page:
    def __init__(self, browser, address, key="", patience=60):
        self.browser, self.patience = browser, patience
        browser.get(address)
        if key:
            self.type("#key", key, Keys.ENTER)
        self.wait(lambda: self.texts("#model option"))

    def run(self, script, *arguments):
        return self.browser.execute_script(script, *arguments)

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)", selector)

    def wait(self, condition):
        wait = WebDriverWait(self.browser, self.patience, 0.1, [StaleElementReferenceException])
        return wait.until(lambda _: condition())

    def expect(self, selector, *texts):
        with contextlib.suppress(TimeoutException):
            self.wait(lambda: self.texts(selector) == list(texts))
        assert self.texts(selector) == list(texts)

    def shows(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].some((node) => node.checkVisibility())"
        return self.run(script, selector)

    def find(self, selector):
        """The first, once it is shown."""
        self.wait(lambda: self.shows(selector))
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def click(self, selector, hover=None):
        """`hover` is the element that shows it under the mouse."""
        if hover:
            ActionChains(self.browser, duration=0).move_to_element(self.find(hover)).perform()
        self.wait(lambda: self.find(selector).is_enabled() and not self.find(selector).click())

    def type(self, selector, *keys):
        self.find(selector).clear()
        self.find(selector).send_keys(*keys)

    def choose(self, selector, label):
        Select(self.find(selector)).select_by_visible_text(label)

    def settle(self):
        self.wait(lambda: self.shows("#send") and not self.shows("[aria-busy=true]"))

    def ask(self, question):
        self.type("#question", question, Keys.ENTER)
        self.settle()

    def hand_over(self, files, script):
        """The script has the files in `transfer`."""
        self.run(
            """const transfer = new DataTransfer();
            for (const [name, type, data] of arguments[0]) {
              transfer.items.add(new File([Uint8Array.from(atob(data), (it) => it.charCodeAt())], name, { type }));
            }"""
            + script,
            [(name, mimetypes.guess_type(name)[0] or "", base64.b64encode(it).decode()) for name, it in files.items()],
        )

    def drop(self, **files):
        self.find("#teach")
        event = 'new DragEvent("drop", { dataTransfer: transfer, bubbles: true, cancelable: true })'
        self.hand_over(files, f"document.body.dispatchEvent({event});")

    def paste(self, **files):
        """The event is made up, as a headless Firefox's clipboard holds only text."""
        event = 'Object.assign(new Event("paste"), { clipboardData: transfer })'
        self.hand_over(files, f'document.getElementById("question").dispatchEvent({event});')

    def pasted(self):
        self.type("#question", Keys.CONTROL, "v")
        return self.find("#question").get_property("value")

    def record_requests(self):
        self.run(
            """const send = window.fetch;
            window.sent = [];
            window.fetch = (path, options) => {
              if (path === "v1/chat/completions") window.sent.push(JSON.parse(options.body));
              return send(path, options);
            };"""
        )

    def last_request(self):
        return self.run("return window.sent.at(-1)")

    @contextlib.contextmanager
    def other_tab(self, address):
        first = self.browser.current_window_handle
        self.browser.switch_to.new_window("tab")
        try:
            yield Page(self.browser, address)
        finally:
            self.browser.close()
            self.browser.switch_to.window(first)
