"""Headless Chromium, driven as an operator would: by the words on the page."""

import contextlib
import re
import tempfile
from pathlib import Path
from urllib.parse import quote

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.support.select import Select

from support.nodes import HOST
from support.waiting import wait_until

FLAGS = [
    "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--window-size=1000,750",
    # Chromium can reach nothing but the test's own servers.
    "--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-pings",
    "--no-proxy-server", f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
]
# While a dialog is open, only it can be used.
FIND = """
    const [selector, text] = arguments, scope = document.querySelector("dialog[open]") ?? document;
    const words = element => (element.ariaLabel ?? element.textContent).trim();
    return [...scope.querySelectorAll(selector)].filter(element => text === null || words(element) === text);
"""
ROWS = """
    const scope = document.querySelector(arguments[0]);
    return [...scope?.querySelectorAll("tbody tr") ?? []].map(row => [...row.cells].map(cell => cell.textContent));
"""


class Browser:
    def __init__(self):
        self._dir = tempfile.TemporaryDirectory(prefix="warren-browser-")
        self.downloads = Path(self._dir.name)
        options = webdriver.ChromeOptions()
        for flag in FLAGS:
            options.add_argument(flag)
        options.ignore_local_proxy_environment_variables()
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        options.add_experimental_option("prefs", {"download.default_directory": self._dir.name})
        self.driver = webdriver.Chrome(service=Service("chromedriver"), options=options)
        self.base = None

    def close(self):
        with self._dir:
            self.driver.quit()

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def open(self, node):
        self.base = f"http://{HOST}:{node.http_port}/"
        self.driver.get(self.base)

    def log_in(self, node, user="guest", password="guest"):
        self.open(node)
        self.fill(username=user, password=password)
        self.press("Log in")
        self.find("h1", "Cluster")

    def visit(self, *segments, query=""):
        self.run("location.hash = arguments[0]", "#/" + "/".join(quote(name, safe="") for name in segments) + query)

    def refresh(self):
        """What the page does by itself every few seconds, without the wait."""
        self.run("dispatchEvent(new Event('refresh'))")

    def all(self, selector, text=None):
        return self.run(FIND, selector, text)

    def find(self, selector, text=None):
        """Waits for an element; of several, the last."""
        return wait_until(lambda: self.all(selector, text), f"{selector} {text or ''}")[-1]

    def press(self, label):
        def clicked():
            with contextlib.suppress(StaleElementReferenceException):
                self.find("button, a", label).click()
                return True
        wait_until(clicked, label)

    def submit(self, label):
        """Presses a dialog's button, and waits until that has succeeded."""
        self.press(label)
        wait_until(lambda: not self.all("form") or not self.text("dialog") or self.text("dialog .outcome"), label)
        assert self.text("dialog .outcome") == ""

    def fill(self, **values):
        for name, value in values.items():
            control = self.find(f"[name='{name}']")
            if control.tag_name == "select":
                Select(control).select_by_value(value)
            else:
                control.clear()
                control.send_keys(value)

    def add_entry(self, table, key, value):
        """Uses one of a table's suggested keys."""
        self.press(f"+ {key}")
        self.fill(**{f"{table}.value": value})

    def type(self, *keys):
        self.driver.switch_to.active_element.send_keys(*keys)

    def text(self, selector="main"):
        return self.run("return [...document.querySelectorAll(arguments[0])].map(e => e.textContent).join('\\n')",
                        selector)

    def await_text(self, text, selector="main"):
        wait_until(lambda: text in self.text(selector), f"{text!r} in {selector}")

    def rows(self, card=None):
        """The cells of a table, as text."""
        return self.run(ROWS, f"[data-key='{card}']" if card else "main")

    def complaints(self):
        """The errors and warnings on the console since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["level"] in ("SEVERE", "WARNING")]

    @contextlib.contextmanager
    def failing_requests(self, cause):
        """The block must make requests fail, which Chromium logs, and only for causes that match this pattern."""
        assert self.complaints() == []
        yield
        logged = self.complaints()
        assert logged and all(re.search(cause, message) for message in logged), logged
