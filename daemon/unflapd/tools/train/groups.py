"""Which regions `tune` takes together: those that are labelled, and have the same settings now."""

from collections import defaultdict

from unflap import InputError
from unflap.evidence import NO_LABEL
from unflap.judging.timing import Timing
from unflapd.config.source import CYCLE
from unflapd.engine import INSTANT
from unflapd.text import terminal
from unflapd.tools.replay import labelling
from unflapd.tools.replay.loading import Loader
from unflapd.tools.replay.tracks import Track

NOTHING_TO_TUNE = 'model = "cycle" learns its own delays, so there is nothing to tune'


def groups_of(loader: Loader, region: str | None, from_history: bool) -> list[list[Track]]:
    """The labelled tracks, in groups that one set of settings can suit."""
    if from_history:
        _label_by_own_decisions(loader)
    groups = defaultdict(list)
    for track in _labelled_tracks(loader, region):
        settings = (track.model.to_json(), timing_of(track))
        groups[settings].append(track)
    return list(groups.values())


def is_tunable(tracks: list[Track]) -> bool:
    return not any(feed.source.model == CYCLE for track in tracks for feed in track.voters)


def region_names(tracks: list[Track]) -> str:
    """The first few, for a message."""
    return terminal.some(track.run.region for track in tracks)


def timing_of(track: Track) -> Timing | None:
    """None for a region that counts frames.

    Of several inputs, the quickest turns the region on and the slowest lets it go.
    """
    if not track.timed:
        return None
    feed = track.feed
    source = feed.source
    on_after = _as_written(min(voter.on_after for voter in track.voters))
    off_after: float | None = _as_written(max(voter.off_after for voter in track.voters))
    if not feed.binary and (source.off_after is None or feed.idle == NO_LABEL):
        off_after = None  # it follows on_after
    return Timing(
        on_after=on_after,
        off_after=off_after,
        hysteresis=source.hysteresis or 0.0,
        samples=feed.reports == "samples",
        graded=source.scale is not None,
        triggers=all(voter.pulses for voter in track.voters),
    )


def _as_written(delay: float) -> float:
    if delay == INSTANT:
        return 0.0
    return delay


def _label_by_own_decisions(loader: Loader) -> None:
    """What was published may have come from settings that were given up for good reason."""
    for trace, recorded in loader.recorded.items():
        tracks = [track for track in loader.tracks if track.trace is trace]
        recorded.label = labelling.by_own_decisions(tracks, loader.names, loader.start)
        for track in tracks:
            track.truth = None
            recorded.label(track)


def _labelled_tracks(loader: Loader, region: str | None) -> list[Track]:
    tracks = [track for track in loader.tracks if region in (None, track.run.region)]
    if not tracks:
        raise InputError(f"no region is named {region!r}; there are {region_names(loader.tracks)}")
    labelled = [track for track in tracks if track.is_labelled]
    if not labelled:
        raise InputError(
            "tuning needs labelled frames, and there are none: give a label column or --intervals, "
            "or mark wrong and missed alerts on the page"
        )
    return labelled
