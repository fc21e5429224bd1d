import contextlib
import os
from pathlib import Path

import pytest
from hypothesis import settings

from unflap.compiled import compile_now, never_compile, reset_compiling
from unflapd.text.logs import configure_logs

pytest_plugins = ["tests.brokers", "tests.live"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

DECODER_TESTS = Path(__file__).parent / "unflap" / "decoding"


def pytest_generate_tests(metafunc):
    test = metafunc.definition
    if test.get_closest_marker("heavy"):
        return
    if test.get_closest_marker("both_forms") or test.path.is_relative_to(DECODER_TESTS):
        metafunc.parametrize("kernel_form", ["interpreted", "compiled"], indirect=True)


@pytest.fixture(autouse=True)
def kernel_form(request):
    """Each test starts as a house does, with kernels interpreted until compiling pays."""
    form = getattr(request, "param", None)
    reset_compiling()
    if form == "interpreted":
        never_compile()
    with compile_now() if form == "compiled" else contextlib.nullcontext():
        yield
    reset_compiling()


@pytest.fixture(autouse=True)
def default_logging():
    """A command that a test runs in this process sets the log's level."""
    yield
    configure_logs()


@pytest.fixture
def reference():
    """Finds a file among the reference data, which is not part of the project."""
    folder = Path(os.environ.get("UNFLAP_REFERENCE", Path(__file__).parents[2] / "shared"))

    def find(name):
        if not (folder / name).exists():
            pytest.skip(f"the reference data has no {name}")
        return folder / name

    return find
