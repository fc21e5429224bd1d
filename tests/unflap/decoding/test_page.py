import doctest
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs" / "decoder.md"


def test_the_examples_on_the_decoder_page_run_as_shown():
    failed, attempted = doctest.testfile(str(PAGE), module_relative=False, encoding="utf-8")
    assert attempted and not failed
