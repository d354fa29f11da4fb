"""Plots as addresses for an `img` tag, in which a browser runs no script."""

import base64
from collections.abc import Callable
from io import BytesIO

from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#1f5fa8", "#d9730d", "#8a919a"


def plot(draw: Callable[[Axes], object], *, x: str, y: str = "", size: tuple[float, float] = (4.4, 3.2)) -> str:
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    draw(axes)
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False, fontsize="small")
    figure.savefig(image := BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def diagonal(axes: Axes, label: str | None = None) -> None:
    axes.axline((0, 0), slope=1, color=GREY, linestyle=":", label=label)
