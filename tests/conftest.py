import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings

from unflap.compiled import compile_now
from unflapd.text import log

pytest_plugins = ["tests.brokers", "tests.live"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def compiled_kernels():
    """Which form of a kernel a test gets must not depend on the tests before it."""
    with compile_now():
        yield


@pytest.fixture(autouse=True)
def default_logging():
    """A command that a test runs in this process sets the log's level."""
    yield
    log.show_only(logging.INFO)


@pytest.fixture
def reference():
    """Finds a file among the reference data, which is not part of the project."""
    folder = Path(os.environ.get("UNFLAP_REFERENCE", Path(__file__).parents[2] / "shared"))

    def find(name):
        if not (folder / name).exists():
            pytest.skip(f"the reference data has no {name}")
        return folder / name

    return find
