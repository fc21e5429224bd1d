"""The trade-off between delay and quality, as a picture."""

from importlib.util import find_spec
from pathlib import Path

from unflap import InputError
from unflap.judging.tuning import Tuning

FORMATS = (".png", ".svg", ".pdf")


def check(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"--plot takes a file that ends in {', '.join(FORMATS)}, found {path}")
    if not find_spec("matplotlib"):
        raise InputError("--plot needs the extra unflap[plot]: pip install matplotlib")


def save(tuning: Tuning, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.2), layout="constrained")
    figure.suptitle("Held-out results when tuned for each limit on the delay; stars are the choice")
    delay, unit = ("seconds", "seconds") if tuning.in_seconds else ("delay", "frames")
    panels = figure.subplots(1, 2, sharex=True)
    for axes, (figure_name, title) in zip(
        panels, {"event_f1": "Event F1", "accuracy": "Accuracy"}.items(), strict=True
    ):
        for (method, choice), marker in zip(tuning.choices.items(), "os^", strict=False):
            limited = [choices[method] for choices in tuning.trade_off.values()]
            outcomes = [one.held_out for one in limited if one.in_time] + [choice.held_out]
            points = [
                (getattr(one, delay) or 0, getattr(one.measures, figure_name)) for one in outcomes
            ]
            (line,) = axes.plot(*zip(*sorted(points), strict=True), marker=marker, label=method)
            axes.plot(*points[-1], "*", markersize=16, color=line.get_color())
        alone = getattr(tuning.alone.measures, figure_name)
        axes.axhline(alone, color="grey", linestyle=":", label="frames alone")
        axes.set(xlabel=f"Mean {unit} from onset to alert", ylabel=title)
        axes.grid(alpha=0.25)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=130)
