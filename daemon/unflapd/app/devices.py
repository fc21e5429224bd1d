"""`inspect`, unattended: it writes the first config, and later adds what is new.

It runs in a process of its own. Looking through a house takes much memory and some seconds of CPU,
and the daemon should spend neither.
"""

import sys
from asyncio.subprocess import PIPE
from pathlib import Path

import msgspec

from unflap import InputError
from unflapd.app.settings import NO_BROKER, AppSettings, Login
from unflapd.config import load_config
from unflapd.runtime.loop import run_loop, run_process

_FIRST_LINES = """\
# Written by unflap's app, which adds new devices at the end and keeps what you change.
# It supplies the broker and Home Assistant itself. After an edit, restart the app.
# To start afresh, delete this file.

home_assistant = true  # announces each region to Home Assistant
"""


class _InspectRequest(msgspec.Struct):
    login: Login
    seconds: float


class Findings(msgspec.Struct):
    regions: list[str]  # that have gained a source
    remarks: list[str]  # lines on what was left out, and why


async def add_devices(settings: AppSettings, login: Login, seconds: float) -> Findings:
    """It listens to the broker for so many seconds."""
    command = (sys.executable, "-m", "unflapd.app", "inspect")
    request = msgspec.json.encode(_InspectRequest(login, seconds))
    process = await run_process(command, request, stderr=PIPE)
    if process.returncode:
        reason = process.stderr.decode(errors="replace").strip()
        raise InputError(reason or f"inspect ended with status {process.returncode}")
    return msgspec.json.decode(process.stdout, type=Findings)


def answer_request(settings: AppSettings) -> None:
    """The other process."""
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=_InspectRequest)
    path = settings.config_file
    if path.exists():
        findings = _add_to(path, settings, request)
    else:
        # The file appears only once it is whole, so that a start that fails is tried again.
        draft = path.with_name(f".{path.name}")
        draft.write_text(_FIRST_LINES)
        findings = _add_to(draft, settings, request)
        draft.replace(path)
    sys.stdout.buffer.write(msgspec.json.encode(findings))


def _add_to(path: Path, settings: AppSettings, request: _InspectRequest) -> Findings:
    from unflapd.tools.inspect import listening, proposal, writing
    from unflapd.tools.inspect.makes import home_assistant

    traffic = listening.Heard()
    if request.login != NO_BROKER:
        traffic = listening.listen(settings.load(path, request.login).broker, request.seconds)
    inventory = run_loop(home_assistant.fetch(settings.hass))

    config = load_config(path)  # as it is now, and without the addresses
    offered = writing.offered_in(path)
    result = proposal.propose(traffic, None, {}, config.prefix, config.sources, offered, inventory)
    if result.regions:
        writing.add_to(path, result, config)
    return Findings(list(result.regions), [*result.warnings, *writing.left_out_lines(result)])
