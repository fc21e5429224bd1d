"""Runs anything through the engine, and gives its trace.

tables       a recording's rows as items
playback     the history as items
sharing      a long replay on several cores
differences  which alerts come, go or move between two runs
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from unflap import Model
from unflapd.config import Config
from unflapd.engine import End, Engine, Item, Trace

_ITEMS_A_PIECE = 5000


def replay(
    config: Config,
    items: Iterable[Item],
    models: Sequence[Model] | None = None,
    trace: Trace | None = None,
) -> Trace:
    """What a new daemon would make of the items. An empty `trace` says what is to be kept."""
    trace = trace or Trace()
    for _ in _play(Engine(config, models, trace), items):
        pass
    return trace


def replay_in_pieces(config: Config, items: Iterable[Item]) -> Iterator[Trace]:
    """The same in little memory, however many items there are."""
    trace = Trace()
    for _ in _play(Engine(config, trace=trace), items):
        yield trace.cut()


def _play(engine: Engine, items: Iterable[Item]) -> Iterator[None]:
    remaining = chain(items, [End()])
    for first in remaining:
        engine.process(chain([first], islice(remaining, _ITEMS_A_PIECE)))
        yield
