"""Draws the benchmark's main results."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib.figure
import numpy as np

# By system, and then by model. None is a failure, and has no bar.
Series = Mapping[str, list[float | None]]


def draw(names: list[str], panels: Mapping[str, Series], path: Path) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "kiln"})
    figure = matplotlib.figure.Figure((10, 5), layout="constrained")
    colours: dict[str, str] = {}
    panes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, series) in zip(panes, panels.items(), strict=True):
        height = 0.8 / len(series)
        for place, (system, values) in enumerate(series.items()):
            axes.barh(
                np.arange(len(names)) + (place + 0.5) * height - 0.4,
                [value or np.nan for value in values],
                height,
                label=system,
                color=colours.setdefault(system, f"C{len(colours)}"),
            )
        axes.set(title=title, xscale="log", yticks=range(len(names)), yticklabels=names)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.07), ncols=4, frameon=False)
    panes[0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None, "Creator": None})
