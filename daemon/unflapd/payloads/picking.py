"""Which part of a JSON value is the observation, and what to tell the user if none is."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from unflapd.config import Source
from unflapd.payloads import documents
from unflapd.payloads.documents import ABSENT
from unflapd.payloads.messages import Refusal
from unflapd.payloads.refusals import MAX_LISTED, first_few, quote
from unflapd.payloads.words import MISSING

OBSERVATION_KEYS = ("pixels", "score", "values", "data")


class Picker:
    """Follows `field` or `select`. In an object, it then tries labels, columns and usual keys."""

    def __init__(
        self, source: Source, labels: tuple[str, ...], columns: tuple[str, ...] | None
    ) -> None:
        self._labels = labels
        self._columns = columns
        self._field = source.field
        if source.entity and not (source.field or source.select):
            self._field = "state"
        self._expression = source.select
        self._select: Callable[[Any], Any] | None = None
        if source.select is not None:
            from unflapd.payloads.selection import selector

            self._select = selector(source.select)
        self.has_path = bool(self._field or source.select)

    def pick(self, document: Any) -> Any:
        """The observation, or ABSENT."""
        value = document
        if self._field:
            value = documents.find(document, self._field)
        elif self._select:
            # A word such as "unavailable" is not the document that the expression was made for.
            if isinstance(document, str) and _is_missing(document):
                return ABSENT
            value = self._select(document)
        if not isinstance(value, dict):
            return value

        if self._labels:
            row = _values_at(value, self._labels)
            if row.count(ABSENT) < len(row):  # a classifier may list only its best classes
                return [None if score is ABSENT else score for score in row]
        if self._columns:
            row = _values_at(value, self._columns)
            if ABSENT not in row:
                return row
        for key in OBSERVATION_KEYS:
            observation = documents.get(value, key)
            if observation is not ABSENT and not isinstance(observation, dict):
                return observation
        return ABSENT

    def check_says_no_reading(self, document: Any) -> None:
        """Refuse a document with nothing to pick, unless all that it says is "no reading"."""
        leaves = list(islice(documents.leaves(document), MAX_LISTED + 1))
        if len(leaves) == 1:
            path, value = leaves[0]
            is_another_key = self.has_path and path
            if _is_missing(value) and not is_another_key:
                return
        paths = [quote(path) for path, _ in leaves if path]
        if paths:
            arrived = f"the JSON has {first_few(paths)}"
        else:
            arrived = f"the payload is {quote(document)}"
        raise Refusal("field", self._explain_absence(document, arrived))

    def _explain_absence(self, document: Any, arrived: str) -> str:
        if self._select and self._select(document) is ABSENT:
            return (
                f"select {self._expression!r} gives null: {arrived}; "
                "end it with || `0` if that means off"
            )
        if self._field:
            document = documents.find(document, self._field)
            if document is ABSENT:
                return f"field {self._field!r} is not there: {arrived}"
        if self._labels:
            return f"found none of labels: {arrived}; set field to the one to read"
        for column in self._columns or ():
            if documents.find(document, column) is ABSENT:
                return f"the model's column {quote(column)} is not there: {arrived}"
        return f"found no pixels, score or values: {arrived}; set field to the one to read"


def _values_at(document: dict[str, Any], paths: tuple[str, ...]) -> list[Any]:
    return [documents.find(document, path) for path in paths]


def _is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in MISSING
    return value is None
