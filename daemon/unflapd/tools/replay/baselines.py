"""The alerts that a replay's are compared with."""

from unflapd.replay.differences import difference
from unflapd.tools.replay.comparison import compare
from unflapd.tools.replay.loading import Loader
from unflapd.tools.replay.result import Baseline, Result


def of_daemon(loader: Loader) -> Baseline:
    """Those that were published in the history which the loader has replayed."""
    differing = difference(loader.published, loader.alerts, loader.start)
    return Baseline(None, loader.published, differing)


def of_other_config(loader: Loader, other: Loader, config_name: str) -> Baseline:
    """`other` has replayed the same recordings with that config."""
    for region in sorted(other.left_out - loader.left_out):
        loader.note(f"{region} is not compared: its grids were not scored as in {config_name}")
    left_out = other.left_out | loader.left_out
    before = [alert for alert in other.alerts if alert.region not in left_out]
    after = [alert for alert in loader.alerts if alert.region not in left_out]
    result = None
    if not other.covered and any(track.is_labelled for track in other.tracks):
        result = Result(compare(other), other.alerts, other.refusals)
    return Baseline(config_name, before, difference(before, after, loader.start), result)
