"""Rendering of plots as inline SVG images for the HTML report."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import matplotlib
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.transforms import Bbox

#: Figure size in inches: nearly full size on a phone, and two per row on a desktop.
_FIGURE_SIZE = (5.0, 3.4)
_POINTS_PER_INCH, _PADDING_POINTS = 72, 10.8
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "lagsieve", "path.simplify_threshold": 0.3}


class Chart(NamedTuple):
    """An image, whose `source` is a data URL. With `is_wide`, it spans the page width."""

    source: str
    caption: str
    is_wide: bool = False


def render_chart(
    caption: str,
    draw_plot: Callable[..., Any],
    *arguments: Any,
    grid_shape: tuple[int, int] = (1, 1),
    **options: Any,
) -> Chart:
    """Render `draw_plot(*arguments, **options, ax=...)` to SVG, without pyplot.

    Matplotlib's default style overrides the user's. `grid_shape`, the rows and columns of panels,
    determines the figure size.
    """
    figure_size = (
        _FIGURE_SIZE[0] * (1 + (grid_shape[1] > 1)),
        max(_FIGURE_SIZE[1] - 0.8 * (grid_shape[1] > 1), 1.6 * grid_shape[0]),
    )
    image = io.BytesIO()
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser supplies the fonts
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        figure = Figure(figure_size, dpi=_POINTS_PER_INCH)
        FigureCanvasSVG(figure)
        draw_plot(*arguments, **options, ax=figure.add_subplot())
        if grid_shape == (1, 1):
            _fit_margins(figure)
        else:
            # Setting this as the figure's layout engine would draw the figure twice.
            TightLayoutEngine().execute(figure)
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return Chart(
        f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}",
        caption,
        grid_shape[1] > 1,
    )


def _fit_margins(figure: Figure) -> None:
    """Size the margins of a single panel to its labels, at half the cost of a tight layout."""
    boxes = (ax.get_tightbbox(for_layout_only=True) for ax in figure.axes)
    extent = Bbox.union([box for box in boxes if box is not None]).padded(_PADDING_POINTS)
    extent, margins = extent.transformed(figure.transFigure.inverted()), figure.subplotpars
    left, right = margins.left - extent.x0, margins.right + 1 - extent.x1
    bottom, top = margins.bottom - extent.y0, margins.top + 1 - extent.y1
    if left < right and bottom < top:
        figure.subplots_adjust(left, bottom, right, top)
