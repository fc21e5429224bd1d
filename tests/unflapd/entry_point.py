"""Running the `unflap` command in this process, through its real entry point."""

import contextlib
import io
import json
import sys
from typing import NamedTuple
from unittest.mock import patch

import pytest

from unflapd.cli import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


def unflap(words, *more):
    """`words` are split at spaces, and `more` are passed as they are."""
    with (
        patch.object(sys, "argv", ["unflap", *words.split(), *map(str, more)]),
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as stop,
    ):
        main()
    return Ran(stop.value.code, out.getvalue(), err.getvalue())
