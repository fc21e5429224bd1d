"""`python -m unflapd.app`: the app itself, or with `backup` or `inspect` one of its tasks."""

import sys

from unflap import InputError
from unflapd.app import backups, devices, running
from unflapd.app.settings import AppSettings
from unflapd.runtime.loop import run_loop


def main(arguments: list[str]) -> None:
    settings = AppSettings.from_environment()
    match arguments:
        case []:
            with backups.working_state(settings):
                run_loop(running.run(settings))
        case ["backup"]:
            backups.save_while_running(settings)
        case ["inspect"]:
            devices.answer_request(settings)
        case _:
            raise InputError("the app takes no arguments but `backup` or `inspect`")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (InputError, OSError) as error:
        sys.exit(str(error))
