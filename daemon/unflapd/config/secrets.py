"""Reading passwords, tokens and keys from the files that the config names."""

import os
from pathlib import Path

from unflap import InputError

_CREDENTIALS = Path("/run/credentials")
_ORIGINALS = Path("/etc/unflap")


def locate(path: Path) -> Path:
    """The file itself or, for a systemd credential outside its service, the one it is made from."""
    if path.is_relative_to(_CREDENTIALS) and not os.access(path, os.R_OK):
        original = _ORIGINALS / path.name
        if os.access(original, os.F_OK):
            return original
    return path


def read_secret(path: Path, setting: str) -> str:
    path = locate(path)
    try:
        return path.read_text("utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise InputError(f"cannot read {setting} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{setting} {path} is not UTF-8 text") from None
