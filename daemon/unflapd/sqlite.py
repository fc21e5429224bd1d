"""What the state store and the history share of SQLite. Neither may import the other."""

import sqlite3
from pathlib import Path


def connect_read_only(path: Path, timeout: float = 5.0) -> sqlite3.Connection:
    """It never creates the file, and makes no checkpoint when it is closed."""
    uri = f"{path.absolute().as_uri()}?mode=ro"
    return sqlite3.connect(uri, uri=True, isolation_level=None, timeout=timeout)
