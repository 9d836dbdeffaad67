"""One self-contained HTML page for a model."""

import base64
import contextlib
import html
import os
from collections.abc import Callable, Iterator

from matplotlib.figure import Figure

from gasjax import plot
from gasjax.api.model import Model
from gasjax.api.summary import Summary, format_html_table
from gasjax.errors import InputError
from gasjax.files import atomic_write
from gasjax.plot.panels import render_png

PAGE_TEMPLATE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 64em; margin: 2em auto; padding: 0 1em }}
h1 {{ font-size: 1.5em }} h2 {{ font-size: 1.1em; margin: 1.8em 0 0.4em }}
section {{ overflow-x: auto }} img {{ max-width: 100% }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ padding: 0.2em 0.8em; text-align: right; white-space: nowrap; border-bottom: 1px solid #ddd }}
</style>
<h1>{title}</h1>
<ul>{notes}</ul>
{sections}
</html>
"""  # noqa: E501


def write_report(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a self-contained HTML page with a model's summary, limits and figures.

    A model that was saved without `include_rows=True` has no held-out rows, so its page omits the
    held-out figures and the rows that dominate the error.

    Args:
        model: The model to describe.
        path: The file to write. It is replaced atomically.

    Raises:
        InputError: If the file cannot be written.
    """
    summary = model.summary()
    tables = summary.sections()
    with contextlib.suppress(InputError):  # a custom calibrator may not support limits
        tables["Limits (α = β = 0.05, other gases absent)"] = model.limits()
    sections = [(heading, format_html_table(table)) for heading, table in tables.items()]
    sections[1:1] = _render_figures(model, summary)  # after the validation table
    page = PAGE_TEMPLATE.format(
        title=html.escape(summary.title),
        notes="".join(f"<li>{html.escape(note)}</li>" for note in summary.notes),
        sections="\n".join(
            f"<section><h2>{html.escape(heading)}</h2>{body}</section>"
            for heading, body in sections
        ),
    )
    with atomic_write(path) as stream:
        stream.write(page.encode())


def _render_figures(model: Model, summary: Summary) -> Iterator[tuple[str, str]]:
    """The heading and the HTML of each figure."""
    figure_factories: dict[str, Callable[[], Figure]] = {}
    if len(summary.known):
        held_out = summary.known, summary.held_out, model.targets
        figure_factories["Held-out estimates"] = lambda: plot.parity(*held_out)
        figure_factories["Held-out errors"] = lambda: plot.residuals(*held_out)
    figure_factories["Responses, with 95% bands"] = lambda: plot.response_curves(model)
    figure_factories["Principal components"] = lambda: plot.loadings(model)
    figure_factories["Search and training"] = lambda: plot.history(model)
    for heading, create_figure in figure_factories.items():
        with contextlib.suppress(InputError):  # the figure does not apply to this model
            data = base64.b64encode(render_png(create_figure())).decode()
            yield heading, f'<img alt="{heading}" src="data:image/png;base64,{data}">'
