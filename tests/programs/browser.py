"""Chromium, driven by the WebDriver protocol, and JupyterLab in one of its windows."""

import json
from http import HTTPStatus

from tests.e2e.harness.waiting import eventually

PORT = 9515
DRIVER = ["chromedriver", f"--port={PORT}", "--allowed-ips=", "--allowed-origins=*"]
SHIFT_ENTER = "\ue008\ue007"
_CLICK = [{"type": motion, "button": 0} for motion in ("pointerDown", "pointerUp")]
_FLAGS = (
    *("--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--window-size=1200,1600"),
    *("--disable-background-networking", "--disable-component-update", "--disable-quic", "--no-first-run"),
)


class Browser:
    """One user's browser, with cookies of its own. It finds every host of `domain` at `address`, and no other."""

    def __init__(self, request, domain, address):
        self._request, self._session = request, "/session"
        options = {"args": [*_FLAGS, f"--host-resolver-rules=MAP *.{domain} {address}, MAP * ~NOTFOUND"]}
        wanted = {"acceptInsecureCerts": True, "goog:chromeOptions": options}
        self._session += "/" + self._call("POST", "", capabilities={"alwaysMatch": wanted})["sessionId"]

    def _call(self, method, path, **body):
        status, text = self._request(method, self._session + path, json.dumps(body) if body else None)
        assert status == HTTPStatus.OK, text
        return json.loads(text)["value"]

    def visit(self, url):
        """Return the HTTP status of the page."""
        self._call("POST", "/url", url=url)
        return self.evaluate("performance.getEntriesByType('navigation')[0].responseStatus")

    def evaluate(self, expression, *arguments):
        return self._call("POST", "/execute/sync", script=f"return {expression}", args=arguments)

    def status_of(self, url):
        """Fetch a URL from the open page, which stays."""
        return self.evaluate("fetch(arguments[0]).then(answer => answer.status)", url)

    def texts(self, selector):
        return self.evaluate("[...document.querySelectorAll(arguments[0])].map(e => e.innerText)", selector)

    def click(self, selector):
        visible = "[...document.querySelectorAll(arguments[0])].find(e => e.checkVisibility())"
        element = eventually(selector, lambda: self.evaluate(visible, selector))
        self._act({"type": "pointerMove", "origin": element, "x": 0, "y": 0}, *_CLICK, device="pointer")

    def press(self, keys):
        """Press these keys in turn, but hold a Shift until the end."""
        actions = [
            {"type": motion, "value": key}
            for key in keys
            for motion in ("keyDown", "keyUp")
            if (key, motion) != (SHIFT_ENTER[0], "keyUp")
        ]
        self._act(*actions, {"type": "keyUp", "value": SHIFT_ENTER[0]}, device="key")

    def _act(self, *actions, device):
        self._call("POST", "/actions", actions=[{"type": device, "id": device, "actions": actions}])


class Notebook:
    """A new notebook in the JupyterLab that a browser shows."""

    def __init__(self, browser):
        self._browser, self._count = browser, 0
        browser.click(".jp-LauncherCard[data-category=Notebook]")
        eventually("the kernel", lambda: browser.texts("#jp-main-statusbar")[0], lambda bar: "| Idle" in bar)

    def type(self, code):
        """Type a line into the last cell."""
        self._browser.click(f".jp-CodeCell[data-windowed-list-index='{self._count}'] .cm-content")
        self._browser.press(code)

    def start(self):
        self._browser.press(SHIFT_ENTER)
        self._count += 1

    def upload(self, name):
        """Put an empty file beside the notebook, as the page's own upload does."""
        put = """fetch(`/api/contents/${arguments[0]}`, {
            method: "PUT",
            headers: {"X-XSRFToken": document.cookie.match(/_xsrf=([^;]*)/)[1]},
            body: JSON.stringify({type: "file", format: "text", content: ""}),
        }).then(answer => answer.status)"""
        assert self._browser.evaluate(put, name) == HTTPStatus.CREATED

    def result(self):
        """Wait for the cell that was started last, and return its output."""
        cell = f".jp-CodeCell[data-windowed-list-index='{self._count - 1}']"
        eventually(
            "the cell to finish",
            lambda: self._browser.texts(f"{cell} .jp-InputPrompt") + self._browser.texts(".jp-Dialog"),
            lambda seen: seen == [f"[{self._count}]:"],
        )
        return "".join(self._browser.texts(f"{cell} .jp-OutputArea-output")).strip()

    def run(self, code):
        self.type(code)
        self.start()
        return self.result()
