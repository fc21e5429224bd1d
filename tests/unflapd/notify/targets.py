"""Things to notify, on loopback: a webhook, a mail server and a real Alertmanager."""

import email
import email.policy
import json
import re
import shutil
import subprocess
import threading
import urllib.request
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from tests.brokers import require, wait_for_port
from tests.ports import free_port

HANG_UP = "hang up"
AT_ONCE = {"group_by": ["..."], "group_wait": "0s", "group_interval": "1s"}


class Webhook:
    """Keeps the JSON that it is sent. `status` is its answer, and with None it gives none."""

    def __init__(self, tls=None):
        self._tls = tls
        self.port, self.status = free_port(), 200
        self.url = f"json://127.0.0.1:{self.port}/hook"
        self.taken, self.failed = [], []
        self._server = None

    def answer(self, document):
        return self.status

    def start(self):
        hook, closing = self, threading.Event()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(length := int(self.headers["Content-Length"]))
                if len(body) < length:
                    return
                status = hook.answer(document := json.loads(body))
                (hook.taken if status == 200 else hook.failed).append(document)
                if status is None:
                    closing.wait()
                elif status != HANG_UP:
                    self.wfile.write(b"HTTP/1.0 %d -\r\nContent-Length: 0\r\n\r\n" % status)

            def log_message(self, *_):
                pass

        self._server, self._closing = (
            ThreadingHTTPServer(("127.0.0.1", self.port), Handler),
            closing,
        )
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=[0.01]).start()
        return self

    def stop(self):
        if self._server:
            self._closing.set()
            self._server.shutdown()
            self._server.server_close()
            self._server = None

    @property
    def titles(self):
        return [each["title"] for each in self.taken]

    @property
    def texts(self):
        return [(each["title"], each["message"]) for each in self.taken]


class MailServer:
    """Takes mail for anyone but `nobody`."""

    def __init__(self):
        self.port, self.taken = free_port(), []
        self.put_off = set()
        self.url = f"mailto://127.0.0.1:{self.port}?from=unflap@example.org&to=you@example.org"
        self._server = None

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody@"):
            return "550 no such user"
        if address in self.put_off:
            return "450 try later"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.taken.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def start(self):
        self._server = Controller(self, "127.0.0.1", self.port, ready_timeout=30)
        self._server.start()
        return self

    def stop(self):
        if self._server:
            self._server.stop()
            self._server = None

    @property
    def texts(self):
        bodies = (each.get_body(["plain"]).get_content() for each in self.taken)
        return [
            (each["Subject"], body.strip()) for each, body in zip(self.taken, bodies, strict=False)
        ]


class Homeserver:
    """As much of Matrix as it takes to send. Like Synapse, it allows five logins."""

    def __init__(self):
        self.port = free_port()
        self.url = f"matrix://unflap:password@127.0.0.1:{self.port}/!room:home"
        self.token = "first"
        self.logins = 0
        self.fails_texts = False
        self.events = []

    def sent(self, kind):
        return [event for event in self.events if event["msgtype"] == kind]

    def answer(self, path, authorization, body):
        if path.endswith("/login"):
            self.logins += 1
            session = {"access_token": self.token, "user_id": "@unflap:home", "device_id": "a"}
            return (200, session) if self.logins <= 5 else (429, {"errcode": "M_LIMIT_EXCEEDED"})
        if authorization != f"Bearer {self.token}":
            return 401, {"errcode": "M_UNKNOWN_TOKEN"}
        if "/send/" in path:
            event = json.loads(body)
            if self.fails_texts and event["msgtype"] == "m.text":
                return 500, {}
            self.events.append(event)
        return 200, {"room_id": "!room:home", "content_uri": "mxc://home/a", "event_id": "$a"}

    def start(self):
        homeserver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                status, reply = homeserver.answer(self.path, self.headers["Authorization"], body)
                self.wfile.write(b"HTTP/1.0 %d -\r\n\r\n%s" % (status, json.dumps(reply).encode()))

            def do_GET(self):
                self.do_POST()

            def do_PUT(self):
                self.do_POST()

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.01]).start()
        return self

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


class Alertmanager:
    """It forgets everything when it stops. By default it passes each alert on at once."""

    def __init__(self, folder, receiver, route=AT_ONCE):
        names = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")
        self.program, self.folder = require(names, "Alertmanager"), folder
        self.port, self.receiver, self.process = free_port(), receiver, None
        self.url = f"http://127.0.0.1:{self.port}"
        route = {"receiver": "hook", **route}
        hook = {"name": "hook", "webhook_configs": [{"url": f"http://127.0.0.1:{receiver.port}"}]}
        (folder / "am.yml").write_text(json.dumps({"route": route, "receivers": [hook]}))

    def start(self):
        options = {
            "config.file": self.folder / "am.yml",
            "storage.path": self.folder / "am",
            "web.listen-address": f"127.0.0.1:{self.port}",
            "cluster.listen-address": "",
            "log.level": "debug",
        }
        command = [self.program, *(f"--{key}={value}" for key, value in options.items())]
        with (self.folder / "am.log").open("a") as log:
            self.process = subprocess.Popen(command, stderr=log)
        wait_for_port(self.port, self.process)
        return self

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def firing(self):
        with urllib.request.urlopen(f"{self.url}/api/v2/alerts") as response:
            return json.load(response)

    def heard(self):
        """The fingerprints of all that it has seen fire, however briefly."""
        log = (self.folder / "am.log").read_text()
        return set(re.findall(r'"Received alert".*\[(\w+)\]\[active\]', log))

    def passed_on(self, status):
        """The labels of the alerts that its receiver has seen with this status."""
        alerts = (alert for each in list(self.receiver.taken) for alert in each["alerts"])
        return [alert["labels"] for alert in alerts if alert["status"] == status]


def fingerprint(**labels):
    """As Alertmanager logs it: the start of the FNV-1a hash of the sorted labels."""
    digest = 0xCBF29CE484222325
    for byte in b"".join(
        text.encode() + b"\xff" for pair in sorted(labels.items()) for text in pair
    ):
        digest = (digest ^ byte) * 0x100000001B3 % 2**64
    return f"{digest:016x}"[:7]


def reworded(texts):
    """The ids that came with more than one (title, body). A repeat must be word for word."""
    times = Counter(_id_of(body) for _, body in set(texts))
    return [identity for identity, count in times.items() if count > 1]


def _id_of(body):
    return body.rpartition(", id ")[2]


def count_alerts(texts):
    """How many alerts these (title, body) tell of."""
    assert not reworded(texts)
    titles = {_id_of(body).partition("~")[0]: title for title, body in texts}
    summaries = (re.fullmatch(r"Summary of ([\d,]+) alerts", title) for title in titles.values())
    return sum(int(each[1].replace(",", "")) if each else 1 for each in summaries)
