"""What the tables of a config have in common."""

from typing import Annotated

import msgspec

Positive = Annotated[int, msgspec.Meta(gt=0)]


class Table(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Secret:
    """A setting that no `repr` or encoder can give away, because it is not text until asked."""

    def __init__(self, text: object) -> None:
        if not isinstance(text, str):
            raise TypeError("expected text in quotes")
        self._text = text

    def reveal(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and other._text == self._text

    def __hash__(self) -> int:
        return hash(self._text)
