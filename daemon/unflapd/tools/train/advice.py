"""What tuned settings would have done about the corrections in the history, and besides."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from unflapd.engine import Alert
from unflapd.replay.differences import Difference, difference
from unflapd.tools.replay.tracks import CorrectedSpan, Track
from unflapd.tools.train import pasting
from unflapd.tools.train.subject import Subject


class Effect(NamedTuple):
    mark: CorrectedSpan
    was_mended: bool  # by the present settings
    is_mended: bool


class Advice(NamedTuple):
    effects: list[Effect]
    difference: Difference  # from the present settings' alerts, in every region of the sources

    @property
    def mended(self) -> set[CorrectedSpan]:
        return {effect.mark for effect in self.effects if effect.is_mended}


def advice_for(subject: Subject, pasted: dict[str, Any]) -> tuple[Subject, Advice]:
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


def _try_out(subject: Subject, pasted: dict[str, Any]) -> Advice:
    loader = subject.loader
    before = subject.reached_tracks
    after = before
    if pasted:
        regions = {track.run.region for track in before}
        change = pasting.change_for(subject, pasted)
        recordings = dict.fromkeys(loader.recorded[track.trace] for track in before)
        after = [track for played in recordings for track in played.tracks_with(change, regions)]
    was_mended = _mended(loader.tracks)
    is_mended = was_mended | _mended(after)
    effects = [Effect(mark, was_mended[mark], is_mended[mark]) for mark in subject.marks]
    return Advice(effects, difference(_alerts(before), _alerts(after), loader.start))


def _mended(tracks: Iterable[Track]) -> dict[CorrectedSpan, bool]:
    return {mark: is_mended for track in tracks for mark, is_mended in track.mended()}


def _alerts(tracks: list[Track]) -> list[Alert]:
    regions = {track.run.region for track in tracks}
    traces = dict.fromkeys(track.trace for track in tracks)
    events = (event for trace in traces for event in trace.events)
    return [event for event in events if type(event) is Alert and event.region in regions]
