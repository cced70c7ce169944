"""Draws a `Chart` as SVG."""

import base64
import io

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxsec.report.blocks import Chart

_STYLES = (
    ("#7a7f87", "s"),
    ("#1f77b4", "^"),
    ("#c8401e", "o"),
    ("#6a3d9a", "D"),
    ("#1b8a5a", "v"),
    ("#b8860b", "P"),
    ("#d0569b", "X"),
    ("#17a2b8", "*"),
)
_SETTINGS = {
    "svg.fonttype": "none",
    "svg.hashsalt": "jaxsec",
    "text.parse_math": False,
    "font.size": 11,
}


def draw(chart: Chart) -> str:
    """The chart as an SVG file in base 64."""
    with matplotlib.rc_context(_SETTINGS):  # type: ignore[arg-type]
        figure = Figure(figsize=(6.4, 3.8))
        longest = max((len(series.name) for series in chart.series), default=0)
        columns = 3 if longest <= 22 and len(chart.series) != 4 else 2 if longest <= 36 else 1
        legend = 0.27 * -(-len(chart.series) // columns)  # in inches
        figure.set_figheight(height := 3.5 + legend)
        axes = figure.add_axes((0.13, 0.53 / height, 0.84, 2.8 / height))
        for index, series in enumerate(chart.series):
            colour, marker = _STYLES[index % len(_STYLES)]
            if chart.style == "lines":
                axes.plot(series.x, series.y, marker=marker, color=colour, label=series.name)
            elif chart.style == "trace":
                axes.plot(series.x, series.y, color=colour, label=series.name)
            else:
                axes.plot(
                    series.x, series.y, marker, color=colour, label=series.name, alpha=0.6, ms=5
                )
            if series.low and series.high:
                axes.fill_between(series.x, series.low, series.high, color=colour, alpha=0.12, lw=0)
        if chart.style == "agreement" and chart.series:
            least = np.min([series.y[0] for series in chart.series])
            axes.axline((least, least), slope=1, color="black", linestyle="--", linewidth=0.8)
        whole = chart.style != "agreement" and all(x == int(x) for s in chart.series for x in s.x)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=whole, steps=[1, 2, 5, 10]))
        axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
        axes.spines[["top", "right"]].set_visible(False)
        if chart.series:
            figure.legend(
                loc="upper center",
                ncols=columns,
                frameon=False,
                columnspacing=1.0,
            )
        file = io.BytesIO()
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return base64.b64encode(file.getvalue()).decode()
