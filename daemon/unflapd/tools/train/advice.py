"""What tuned settings would have done about the corrections in the history, and besides."""

from collections.abc import Iterable
from typing import NamedTuple

from unflapd.engine import Alert, Trace
from unflapd.replay.differences import Difference, difference
from unflapd.tools.replay.tracks import CorrectedSpan, Track
from unflapd.tools.train import pasting
from unflapd.tools.train.pasting import Pasted
from unflapd.tools.train.subject import Subject


class Effect(NamedTuple):
    span: CorrectedSpan
    was_mended: bool  # by the present settings
    is_mended: bool


class Advice(NamedTuple):
    effects: list[Effect]
    difference: Difference  # from the present settings' alerts, in every region of the sources

    @property
    def mended(self) -> set[CorrectedSpan]:
        return {effect.span for effect in self.effects if effect.is_mended}


def advice_for(subject: Subject, pasted: Pasted) -> tuple[Subject, Advice]:
    """With the subject's sources cut down to those that need the settings to mend as much."""
    advice = _try_out(subject, pasted)
    if not pasted:
        return subject, advice
    # A room clears after its longest off_after, so the source that has it is the last to go.
    for source in sorted(subject.sources, key=lambda source: source.off_after or 0):
        others = [other for other in subject.sources if other is not source]
        if not others:
            break
        narrowed = subject._replace(sources=others)
        narrowed_advice = _try_out(narrowed, pasted)
        if narrowed_advice.mended >= advice.mended:
            subject = narrowed
            advice = narrowed_advice
    return subject, advice


def _try_out(subject: Subject, pasted: Pasted) -> Advice:
    loader = subject.loader
    before = subject.reached_tracks
    after = before
    if pasted:
        after = _played_with(subject, pasted, before)
    was_mended = _mended(loader.tracks)
    is_mended = was_mended | _mended(after)
    effects = [Effect(span, was_mended[span], is_mended[span]) for span in subject.corrected_spans]
    return Advice(effects, difference(_alerts(before), _alerts(after), loader.start))


def _played_with(subject: Subject, pasted: Pasted, tracks: list[Track]) -> list[Track]:
    change = pasting.change_for(subject, pasted)
    regions = _regions(tracks)
    replayed: list[Track] = []
    for trace in _traces(tracks):
        replayed += subject.loader.recorded[trace].tracks_with(change, regions)
    return replayed


def _mended(tracks: Iterable[Track]) -> dict[CorrectedSpan, bool]:
    is_mended: dict[CorrectedSpan, bool] = {}
    for track in tracks:
        is_mended.update(track.mended())
    return is_mended


def _alerts(tracks: list[Track]) -> list[Alert]:
    regions = _regions(tracks)
    alerts = []
    for trace in _traces(tracks):
        for event in trace.events:
            if type(event) is Alert and event.region in regions:
                alerts.append(event)
    return alerts


def _regions(tracks: list[Track]) -> set[str]:
    return {track.run.region for track in tracks}


def _traces(tracks: list[Track]) -> list[Trace]:
    """Each only once, in order."""
    return list(dict.fromkeys(track.trace for track in tracks))
