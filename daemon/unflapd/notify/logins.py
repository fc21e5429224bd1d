"""Where Apprise keeps what it finds out, such as a login or a chat id: a folder for each url."""

import hashlib
import shutil
from collections.abc import Iterable
from pathlib import Path

LOGINS = "apprise"  # in the state folder


def folder_for(logins: Path, url: str) -> Path:
    """It stays the same when only the url's options change."""
    address = url.partition("?")[0]
    return logins / hashlib.sha256(address.encode()).hexdigest()[:16]


def keep_only(logins: Path, urls: Iterable[str]) -> None:
    """Delete the access tokens of urls that have left the config."""
    wanted = {folder_for(logins, url) for url in urls}
    for folder in set(logins.glob("*")) - wanted:
        shutil.rmtree(folder, ignore_errors=True)
