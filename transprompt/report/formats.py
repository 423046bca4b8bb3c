"""A report as one HTML file that needs nothing else, or its tables as Markdown."""

import base64
import io
import re
import warnings
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from transprompt.report.blocks import Chart, Section, Table

# Text stays text: a "$" starts no formula, and the browser finds the glyphs.
_STYLE: Any = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "fixed"}


def as_html(title: str, sections: Sequence[Section]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(title=title, sections=sections, drawn=_drawn)


def as_markdown(title: str, sections: Sequence[Section]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(map(_escaped, cells)) + " |"

    parts = [f"# {_escaped(title)}"]
    for section in sections:
        parts += [f"## {_escaped(section.title)}", _escaped(section.lead)]
        for table in (block for block in section.filled if isinstance(block, Table)):
            rule = "|---" * table.text_columns + "|--:" * (len(table.header) - table.text_columns) + "|"
            parts += [f"### {_escaped(table.title)}", "\n".join([line(table.header), rule, *map(line, table.rows)])]
    return "\n\n".join(parts) + "\n"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&]", r"\\\g<0>", " ".join(text.split()))


def _drawn(chart: Chart) -> str:
    """As an image's address."""
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, svg = Figure((4.6, 3), layout="constrained"), io.BytesIO()
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        axes.set(xlabel=chart.x_title, ylabel=chart.y_title)
        look: Any = {"drawstyle": "steps-mid"} if chart.stepped else {"marker": "."}
        lines = [axes.plot(chart.xs, values, **look)[0] for values in chart.lines.values()]
        if chart.logarithmic:
            axes.set_xscale("log")
            axes.set_xticks(chart.xs, [f"{x:g}" for x in chart.xs])
            axes.minorticks_off()
        elif isinstance(chart.xs, range):
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        if len(lines) > 1:
            axes.legend(lines, list(chart.lines), frameon=False)
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
