import contextlib
import sqlite3

import pytest

from unflapd.history import schema


@pytest.mark.parametrize("count", [0, 1, 49, 50, 51, 175])
def test_rows_are_inserted_whole_and_in_order_however_they_fill_the_batches(count):
    rows = [(number, f"row {number}") for number in range(count)]
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE rows (number, text)")
        schema.insert(connection, "rows", rows)
        assert connection.execute("SELECT * FROM rows").fetchall() == rows
