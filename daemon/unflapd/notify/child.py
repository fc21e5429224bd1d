"""The program that calls Apprise. It answers each line of JSON on its input with a line of text.

Apprise runs apart from the daemon for three reasons. It takes about 30 MB, which the daemon gets
back when this process ends. A call that hangs can be killed, which a thread cannot. And what
Apprise and its libraries log can hold parts of the url, so none of it leaves this process:
an answer is always one of our own sentences, or empty for success.
"""

import logging
import os
import re
import sys
from logging.handlers import BufferingHandler
from typing import Any

import msgspec

PARTLY = "some of its recipients refused it"


class Request(msgspec.Struct, frozen=True):
    """Without a body, the url is only checked."""

    url: str
    title: str = ""
    body: str = ""
    picture: bytes | None = None


def answer(request: Request) -> str:
    import apprise
    from apprise.attachment.memory import AttachMemory

    asset = apprise.AppriseAsset(async_mode=False, app_id="unflap", app_desc="unflap")
    service: Any = apprise.Apprise.instantiate(request.url, asset)
    if service is None:
        return "Apprise does not accept its url; `apprise --dry-run -vv -b test URL` says why"
    if not request.body:
        return ""

    reached = _watch_recipients(service)
    log = BufferingHandler(capacity=1000)
    logging.getLogger("apprise").handlers = [log]
    picture = request.picture and AttachMemory(request.picture, "alert.png", "image/png")
    sent = apprise.Apprise(service).notify(
        request.body,
        request.title,
        body_format=apprise.NotifyFormat.TEXT,  # so that it is escaped for HTML and Markdown
        attach=picture if service.attachment_support else None,
    )
    if sent:
        return ""
    return PARTLY if reached else _cause("\n".join(each.getMessage() for each in log.buffer))


def _watch_recipients(service: Any) -> list[object]:
    """A list that grows with each recipient who has the message.

    Sending it all again would reach those again and again, for as long as one address is wrong.
    So the others get their further tries from Apprise, which leaves out those that it has reached.
    """
    reached: list[object] = []
    mark_delivered = service.mark_delivered

    def mark(key: object, per_message: bool = False) -> None:
        reached.append(key)
        mark_delivered(key, per_message)

    service.mark_delivered = mark
    if len(service) > 1:
        service.retry = max(service.retry, 2)
    return reached


def _cause(log: str) -> str:
    if status := re.search(r"error=([1-5]\d\d)\b", log):
        return f"it answered with HTTP status {status[1]}"
    if "connection error" in log.lower():
        return "the connection or the login failed"
    return "it was refused; `apprise -vv -b test URL` says why"


def main() -> None:
    # Some plugins print, and that must not pass for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin.buffer:
        print(answer(msgspec.json.decode(line, type=Request)), file=answers, flush=True)


if __name__ == "__main__":
    main()
