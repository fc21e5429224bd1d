"""The program that calls Apprise. It answers each line of JSON on its input with one of its own.

Apprise runs apart from the daemon for three reasons. It takes as much memory as the daemon, which
is given back when this process ends. A call that hangs for good can be killed, which a thread
cannot. And what Apprise and its libraries log can hold parts of the url, so none of it leaves this
process: a reason is always one of our own sentences.

Each request has a thread, so that no target waits for another.
"""

import hashlib
import logging
import os
import re
import smtplib
import socket
import ssl
import sys
import threading
from collections import defaultdict
from typing import Any, BinaryIO

import msgspec

from unflapd.notify.failures import DeliveryError, Failure, as_delivery_error, http_error

NO_ANSWER = "it did not answer"
_NOT_TAKEN = "it was refused; `apprise -vv -b test URL` says why"
_BAD_URL = "Apprise does not accept its url; `apprise --dry-run -vv -b test URL` says why"
_PLAIN_HTTP = "a webhook's url starts with json:// or jsons://, in place of http:// or https://"
_CAUSES = {
    ConnectionRefusedError: "it refused the connection",
    socket.gaierror: "its host name was not found",
    ssl.SSLCertVerificationError: "its certificate is not trusted, or is for another name",
    ssl.SSLError: "the TLS handshake failed",
    smtplib.SMTPAuthenticationError: "it refused the login",
    smtplib.SMTPSenderRefused: "it refused the sender's address",
    TimeoutError: "the connection timed out",
}
_ANSWER_TIME = 60.0  # Apprise's own 4 s are too few for a webhook that acts before it answers


class AppriseRequest(msgspec.Struct, frozen=True):
    """Without a body, the url is only checked."""

    url: str
    title: str = ""
    body: str = ""
    picture: bytes | None = None
    delivered: set[str] = set()  # by earlier tries
    storage: str | None = None  # the folder for its login


class AppriseAnswer(msgspec.Struct, frozen=True):
    failure: Failure | None = None
    reason: str = ""
    delivered: set[str] = set()
    partly: bool = False  # one of several recipients has the text


class _Services:
    """Apprise's objects, one for each url, or more while messages to it overlap."""

    def __init__(self) -> None:
        self._idle: defaultdict[str, list[Any]] = defaultdict(list)
        self._lock = threading.Lock()

    def take(self, url: str, storage: str | None) -> Any:
        import apprise

        with self._lock:
            if self._idle[url]:
                return self._idle[url].pop()
            asset = apprise.AppriseAsset(
                async_mode=False,
                app_id="unflap",
                app_desc="unflap",
                storage_path=storage,
                storage_mode=apprise.PersistentStoreMode.FLUSH,  # this process ends by being killed
                service_timeout=0,  # with one, all calls share a few threads
            )
            service = apprise.Apprise.instantiate(url, asset)
        if service is None:
            return None
        # A limit that the url sets is an attribute of the object, and is left alone.
        limits = vars(service)
        limits.setdefault("socket_read_timeout", _ANSWER_TIME)
        if hasattr(service, "smtp_host"):  # mail has this one limit for everything
            limits.setdefault("socket_connect_timeout", _ANSWER_TIME)
        return service

    def give_back(self, url: str, service: Any) -> None:
        with self._lock:
            self._idle[url].append(service)


class _DeliveredParts:
    """The parts of a message that have arrived: each recipient's text, picture and icon.

    Apprise skips those when it retries, but forgets them when its call ends. This stands in for
    its memory, so that a wrong address does not make the others hear the message again and again.
    """

    def __init__(self, service: Any, request: AppriseRequest) -> None:
        self._service = service
        self._url = request.url
        self.delivered = set(request.delivered)
        self.has_arrived = False  # anything but an icon
        service.is_delivered = self._is_delivered
        service.mark_delivered = self._mark_delivered

    def _is_delivered(self, key: object, per_message: bool = False) -> bool:
        is_delivered = self._part(key, per_message) in self.delivered
        if is_delivered and not per_message:
            self.has_arrived = True
        return is_delivered

    def _mark_delivered(self, key: object, per_message: bool = False) -> None:
        self.delivered.add(self._part(key, per_message))
        if not per_message:
            self.has_arrived = True

    def _part(self, key: object, per_message: bool) -> str:
        """A hash, since the key is a recipient's address. Only `_slot` knows a split's piece."""
        slot = self._service._slot(key, per_message)
        return hashlib.sha256(f"{self._url} {slot}".encode()).hexdigest()[:16]


def _answer(services: _Services, request: AppriseRequest) -> AppriseAnswer:
    import apprise
    from apprise.attachment.memory import AttachMemory

    service = services.take(request.url, request.storage)
    if service is None:
        reason = _PLAIN_HTTP if request.url.startswith("http") else _BAD_URL
        return AppriseAnswer(Failure.OUTAGE, reason)
    if not request.body:
        return AppriseAnswer()

    picture = None
    if request.picture and service.attachment_support:
        picture = AttachMemory(request.picture, "alert.png", "image/png")
    parts = _DeliveredParts(service, request)
    errors: list[DeliveryError] = []
    with apprise.Apprise(service).notify(
        request.body,
        request.title,
        body_format=apprise.NotifyFormat.TEXT,  # so that it is escaped for HTML and Markdown
        attach=picture,
        log_callback=lambda entry, _: errors.extend(_errors_behind(entry)),
        log_level=logging.DEBUG,
    ) as sent:
        if sent:
            services.give_back(request.url, service)
            return AppriseAnswer()

    if any(error.status == 401 for error in errors):
        service.store.clear()  # or a login that has been revoked would be used for ever
    # With a picture, what has arrived may be only that.
    partly = parts.has_arrived and picture is None and len(service) > 1
    error = _mildest(errors)
    failure = error.failure
    reason = str(error)
    if partly:
        reason = f"for some of its recipients, {reason}"
        if failure is Failure.OUTAGE:  # the others show that the target is there
            failure = Failure.UNCLEAR
    return AppriseAnswer(failure, reason, parts.delivered, partly)


def _errors_behind(entry: Any) -> list[DeliveryError]:
    """Apprise says only that a call failed. But it logs a status, or logs while it handles why."""
    status = re.search(r"error=([1-5]\d\d)\b", entry.message)
    if status and entry.level in ("WARNING", "ERROR"):
        return [http_error(int(status[1]))]
    exception = sys.exception()
    if isinstance(exception, OSError):
        return [_explain(exception)]
    return []


def _explain(exception: OSError) -> DeliveryError:
    import requests
    from urllib3.exceptions import MaxRetryError

    if isinstance(exception, smtplib.SMTPRecipientsRefused):
        return _mail_error(min(code for code, _ in exception.recipients.values()))
    if isinstance(exception, smtplib.SMTPDataError):
        return _mail_error(exception.smtp_code)
    if isinstance(exception, requests.ConnectionError):
        was_connected = not any(isinstance(cause, MaxRetryError) for cause in exception.args)
    else:
        was_connected = isinstance(
            exception, requests.RequestException | smtplib.SMTPServerDisconnected
        )
    if was_connected:
        return DeliveryError(NO_ANSWER, Failure.UNCLEAR)
    return DeliveryError(_why_unreachable(exception), Failure.OUTAGE)


def _why_unreachable(exception: BaseException | None) -> str:
    while exception is not None:
        for kind, reason in _CAUSES.items():
            if isinstance(exception, kind):
                return reason
        exception = exception.__context__
    return "the connection failed"


def _mail_error(code: int) -> DeliveryError:
    failure = Failure.REFUSAL if code >= 500 else Failure.UNCLEAR
    return DeliveryError(f"it answered with SMTP status {code}", failure)


def _mildest(errors: list[DeliveryError]) -> DeliveryError:
    """A call may make several requests. It was refused only if all that failed were."""
    for failure in (Failure.OUTAGE, Failure.UNCLEAR, Failure.REFUSAL):
        for error in errors:
            if error.failure is failure:
                return error
    return DeliveryError(_NOT_TAKEN, Failure.UNCLEAR)


def _serve(services: _Services, number: int, request: AppriseRequest, output: BinaryIO) -> None:
    try:
        answer = _answer(services, request)
    except Exception as error:
        answer = AppriseAnswer(Failure.UNCLEAR, str(as_delivery_error(error)))
    output.write(msgspec.json.encode((number, answer)) + b"\n")  # a buffered write is atomic
    output.flush()


def main() -> None:
    from unflapd.notify.tls import share_context

    # Some plugins print, and that must not pass for an answer.
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    os.umask(0o077)  # the storage holds access tokens
    logging.getLogger("apprise").setLevel(logging.DEBUG)
    share_context()
    services = _Services()
    for line in sys.stdin.buffer:
        number, request = msgspec.json.decode(line, type=tuple[int, AppriseRequest])
        threading.Thread(target=_serve, args=(services, number, request, output)).start()
    os._exit(0)  # the daemon has gone, and its successor sends again what is under way


if __name__ == "__main__":
    main()
