"""The trade-off between delay and quality, as a picture."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from unflap import InputError
from unflap.judging.tuning import Tuning

FORMATS = (".png", ".svg", ".pdf")
_MARKERS = "os^"  # one for each method


def check(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"--plot takes a file that ends in {', '.join(FORMATS)}, found {path}")
    if not find_spec("matplotlib"):
        raise InputError("--plot needs the extra unflap[plot]: pip install matplotlib")


def save(tuning: Tuning, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.2), layout="constrained")
    figure.suptitle("Held-out results when tuned for each limit on the delay; stars are the choice")
    left, right = figure.subplots(1, 2, sharex=True)
    _draw(left, tuning, "event_f1", "Event F1")
    _draw(right, tuning, "accuracy", "Accuracy")
    figure.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=130)


def _draw(axes: Any, tuning: Tuning, measure: str, title: str) -> None:
    """`measure` names a field of `Measures`."""
    for method, marker in zip(tuning.choices, _MARKERS, strict=False):
        points = _points(tuning, method, measure)
        delays, values = zip(*sorted(points), strict=True)
        (line,) = axes.plot(delays, values, marker=marker, label=method)
        axes.plot(*points[-1], "*", markersize=16, color=line.get_color())
    alone = getattr(tuning.alone.measures, measure)
    axes.axhline(alone, color="grey", linestyle=":", label="frames alone")
    unit = "seconds" if tuning.in_seconds else "frames"
    axes.set(xlabel=f"Mean {unit} from onset to alert", ylabel=title)
    axes.grid(alpha=0.25)


def _points(tuning: Tuning, method: str, measure: str) -> list[tuple[float, float]]:
    """The delay and the measure under each limit that the method met, and last for its choice."""
    outcomes = []
    for choices in tuning.trade_off.values():
        if choices[method].in_time:
            outcomes.append(choices[method].held_out)
    outcomes.append(tuning.choices[method].held_out)

    points = []
    for outcome in outcomes:
        delay = outcome.seconds if tuning.in_seconds else outcome.delay
        points.append((delay or 0, getattr(outcome.measures, measure)))
    return points
