"""Takes the picture of the web page for the docs, after ./test --browser has installed Firefox.

./silt teach MODEL tests/data/documents/team.md --pocket team.safetensors
PYTHONPATH=bench build/test-tools/bin/python tests/page_picture.py MODEL team.safetensors docs/page.png
"""

import sys

from selenium.webdriver.common.keys import Keys

from conftest import BINARY
from page_driver import Page, firefox, printed_address, resize
from served import Served

model, pocket, picture = sys.argv[1:]
with Served(BINARY, model, "--pocket", pocket) as server, firefox() as browser:
    resize(browser, 1360, 780)
    page = Page(browser, printed_address(server), patience=600)
    page.click("#open-settings")
    page.type("[name=max_tokens]", "40")
    page.type("[name=temperature]", "0", Keys.ENTER)
    for question in "What time is standup?", "Write a haiku about rain.":
        page.ask(question)
        page.click("#new-chat")
    page.click("#compare")
    for question in "Who is the release manager?", "What is the wifi password?":
        page.ask(question)
        page.find(".turn:last-child .fired")
    browser.save_screenshot(picture)
