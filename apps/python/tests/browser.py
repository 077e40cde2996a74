"""Headless Chromium, driven by the DevTools protocol: NUL-terminated JSON over a pipe."""

import json
import os
import subprocess


class Browser:
    def __init__(self, profile):
        child_stdin, self._commands = os.pipe()
        self._replies, child_stdout = os.pipe()
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe"]
        flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        # Chromium reads commands from descriptor 3, and writes replies to descriptor 4.
        script = 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'
        words = ["sh", "-c", script, "sh", *flags, f"--user-data-dir={profile}"]
        self._process = subprocess.Popen(words, stdin=child_stdin, stdout=child_stdout)
        os.close(child_stdin)
        os.close(child_stdout)
        self._unread = b""
        self._session = {}
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def close(self):
        os.close(self._commands)
        self._process.wait()
        os.close(self._replies)

    def _receive(self):
        while b"\0" not in self._unread:
            data = os.read(self._replies, 1 << 16)
            assert data, "Chromium has ended"
            self._unread += data
        text, self._unread = self._unread.split(b"\0", 1)
        self.events.append(json.loads(text))
        return self.events[-1]

    def call(self, method, **parameters):
        """Sends one command, and returns its result. A reply has an id, and an event has none."""
        message = {"id": 1, "method": method, "params": parameters, **self._session}
        os.write(self._commands, json.dumps(message).encode() + b"\0")
        while "id" not in (reply := self._receive()):
            pass
        return reply["result"]

    def open(self, path, width):
        """Loads a local file in a window `width` pixels wide, and waits until it has loaded."""
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **screen)
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.events_of("Page.loadEventFired"):
            self._receive()

    def events_of(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def evaluate(self, code):
        return self.call("Runtime.evaluate", expression=code, returnByValue=True)["result"]["value"]
