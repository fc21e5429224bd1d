"""Where backlogs are kept: among a processor's records, so in the same commits as its alerts.

A record's key is "#notify VERSION TABLE KIND KEY". Version 1 named a table by its url and its
place among those with that url. Its values differ from version 2's only by fields that they lack.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from typing import Generic, TypeAlias, TypeVar

import msgspec

from unflapd.runtime.processor import Processor

Value = TypeVar("Value", bound=msgspec.Struct)
Contents: TypeAlias = defaultdict[str, dict[str, bytes]]  # of one table, by kind and key

_PREFIX = "#notify 2 "
_READABLE = ("#notify 1 ", _PREFIX)


class TableRecords:
    """One table's records in one store."""

    def __init__(self, processor: Processor, prefix: str) -> None:
        self._processor = processor
        self._prefix = prefix
        self.contents: Contents = defaultdict(dict)

    @classmethod
    def empty(cls, processor: Processor, table: str) -> "TableRecords":
        return cls(processor, f"{_PREFIX}{table} ")

    def put(self, kind: str, key: str, record: bytes) -> None:
        self.contents[kind][key] = record
        self._processor.keep(f"{self._prefix}{kind} {key}", record)

    def delete(self, kind: str, key: str) -> None:
        del self.contents[kind][key]
        self._processor.keep(f"{self._prefix}{kind} {key}", None)

    def clear(self) -> None:
        for kind, records in self.contents.items():
            for key in list(records):
                self.delete(kind, key)

    def read(self, kind: str, form: type[Value]) -> dict[str, Value]:
        records = sorted(self.contents[kind].items())
        return {key: msgspec.msgpack.decode(record, type=form) for key, record in records}

    async def wait_until_durable(self) -> None:
        """Wait until all changes so far are on the disk."""
        durable = asyncio.Event()
        self._processor.when_durable(durable.set)
        await durable.wait()


def restore_tables(processor: Processor, records: Mapping[str, bytes]) -> dict[str, TableRecords]:
    """By the key of their table."""
    by_table: dict[str, TableRecords] = {}
    for record_key, record in records.items():
        if record_key.startswith(_READABLE):
            mark, version, table, kind, key = record_key.split(" ", 4)
            if table not in by_table:
                by_table[table] = TableRecords(processor, f"{mark} {version} {table} ")
            by_table[table].contents[kind][key] = record
    return by_table


class StoredDict(Generic[Value]):
    """A dict whose changes join the next commit. A value that was changed must be `put` again."""

    def __init__(self, table_records: TableRecords, kind: str, form: type[Value]) -> None:
        self._table_records = table_records
        self.kind = kind
        self.form = form
        self.items = table_records.read(kind, form)

    def put(self, key: str, value: Value) -> None:
        self.items[key] = value
        self._table_records.put(self.kind, key, msgspec.msgpack.encode(value))

    def pop(self, key: str) -> Value | None:
        if key in self.items:
            self._table_records.delete(self.kind, key)
        return self.items.pop(key, None)

    def clear(self) -> None:
        for key in list(self.items):
            self.pop(key)
