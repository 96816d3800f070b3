"""Draws a check's plots, in a terminal or in a file."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path

from intents.errors import InputError, WeftError
from mininet_labs.classroom.report import Plot

_FILE_KINDS = (".png", ".svg", ".pdf")
_MARKERS = "●○■△×+"
_HEIGHT = 18


def as_text(plot: Plot, width: int) -> str:
    top = max((y for points in plot.series.values() for _, y in points), default=0) or 1
    return _text_bars(plot, width, top) if plot.has_bars else _text_lines(plot, width, top)


def check_path(path: Path) -> None:
    """Asked before a lab is spent on a plot that could not be saved."""
    if path.suffix.lower() not in _FILE_KINDS:
        raise InputError(f"a plot's name ends in one of {', '.join(_FILE_KINDS)}", file=str(path))
    if not path.parent.is_dir():
        raise InputError("its folder does not exist", file=str(path))


def save(plots: Sequence[Plot], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(8, 3.6 * len(plots)), layout="constrained")
        for plot, axes in zip(plots, figure.subplots(len(plots), squeeze=False)[:, 0], strict=True):
            names, step = _categories(plot), 0.8 / len(plot.series)
            for index, (label, points) in enumerate(plot.series.items()):
                heights = [y for _, y in points]
                if plot.has_bars:
                    places = [names.index(str(x)) - 0.4 + (index + 0.5) * step for x, _ in points]
                    axes.bar(places, heights, step, label=label)
                    axes.set_xticks(range(len(names)), names)
                else:
                    axes.plot([x for x, _ in points], heights, marker=".", label=label)
            axes.set(title=plot.title, xlabel=plot.x_label, ylabel=plot.y_label, ylim=(0, None))
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
        try:
            figure.savefig(path)
        except OSError as error:
            raise WeftError(f"cannot write {path}: {error.strerror}") from None


def _categories(plot: Plot) -> list[str]:
    return list(dict.fromkeys(str(x) for points in plot.series.values() for x, _ in points))


def _text_bars(plot: Plot, width: int, top: float) -> str:
    rows = [
        (name, label, y)
        for name in _categories(plot)
        for label, points in plot.series.items()
        for x, y in points
        if str(x) == name
    ]
    name_width, label_width = (max(len(str(row[column])) for row in rows) for column in (0, 1))
    room, places = max(width - name_width - label_width - 14, 10), 0 if top > 99 else 2
    lines = [
        f"{name:<{name_width}}  {label:<{label_width}}  {'█' * round(room * y / top)} {y:,.{places}f}"
        for name, label, y in rows
    ]
    return "\n".join([f"{plot.title} ({plot.y_label})", *lines])


def _text_lines(plot: Plot, width: int, top: float) -> str:
    import plotext
    from matplotlib.ticker import MaxNLocator

    figure = plotext.figure
    figure.clear()
    plotext.terminal.limit(False, False)
    figure.plot_size(width, _HEIGHT)
    key = list(zip(itertools.cycle(_MARKERS), plot.series))
    for marker, label in key:
        if points := plot.series[label]:
            figure.draw(figure.signal(*map(list, zip(*points, strict=True)), marker=marker).lines())
    right = max((float(x) for points in plot.series.values() for x, _ in points), default=0) or 1
    for axis, highest in (("x", right), ("y", top)):
        ticks = list(map(float, MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, highest)))
        figure.ruler(axis).lim(0, ticks[-1]).ticks(ticks, [f"{tick:,.10g}" for tick in ticks])
    figure.label(plot.x_label, "x")
    drawing = plotext.uncolorize(figure.build().string()).rstrip()
    return "\n".join([f"{plot.title} ({plot.y_label})", drawing, "   ".join(map(" ".join, key))])
