from functools import partial

import pytest

from tests.unflapd.inspect.commands import Inspected


@pytest.fixture
def inspect(tmp_path):
    return partial(Inspected, tmp_path / "unflap.toml")
