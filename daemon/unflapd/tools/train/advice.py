"""What tuned settings would have done about the corrections in the history, and besides."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from unflapd.engine import Alert
from unflapd.replay.differences import Difference, difference
from unflapd.tools.replay.tracks import MarkedSpan, Track
from unflapd.tools.train import pasting
from unflapd.tools.train.subject import Subject, sources_of


class Effect(NamedTuple):
    mark: MarkedSpan
    was_mended: bool  # by the present settings
    is_mended: bool


class Advice(NamedTuple):
    effects: list[Effect]
    difference: Difference  # from the present settings' alerts, in every region of the sources


def advice_for(subject: Subject, pasted: dict[str, Any]) -> tuple[Subject, Advice]:
    """With the subject's sources cut down to those in which the settings mend something."""
    advice = _try_out(subject, pasted)
    helped = {mark.region for mark, was, is_now in advice.effects if is_now and not was}
    sources = sources_of(track for track in subject.reached_tracks if track.run.region in helped)
    if not 0 < len(sources) < len(subject.sources):
        return subject, advice
    narrowed = subject._replace(sources=sources)
    return narrowed, _try_out(narrowed, pasted)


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


def _mended(tracks: Iterable[Track]) -> dict[MarkedSpan, bool]:
    return {mark: is_mended for track in tracks for mark, is_mended in track.mended()}


def _alerts(tracks: list[Track]) -> list[Alert]:
    regions = {track.run.region for track in tracks}
    traces = dict.fromkeys(track.trace for track in tracks)
    events = (event for trace in traces for event in trace.events)
    return [event for event in events if type(event) is Alert and event.region in regions]
