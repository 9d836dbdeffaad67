"""Figure construction and text handling that all plots share."""

import io
import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure


class Drawing(Figure):
    """A figure that a notebook displays without pyplot."""

    def _repr_png_(self) -> bytes:
        return render_png(self)


def render_png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=90)
    return buffer.getvalue()


def create_panels(
    count: int, max_columns: int, width: float, height: float
) -> tuple[Drawing, list[Axes]]:
    """A grid of `count` axes, each of `width` × `height` inches."""
    column_count = min(max_columns, count)
    row_count = math.ceil(count / column_count)
    figure = Drawing(figsize=(width * column_count, height * row_count), layout="constrained")
    return figure, [
        figure.add_subplot(row_count, column_count, index + 1) for index in range(count)
    ]


def escape_mathtext(name: object) -> str:
    """Escape dollar signs, between which matplotlib would parse a column name as mathtext."""
    return str(name).replace("$", r"\$")
