"""The library's plots as images inside the page."""

import io
import warnings
from typing import Any

from bayesmix.errors import BayesmixError
from bayesmix.report import markup


def figure(name: str, subject: Any, caption: str) -> str:
    """The plot `name` of `subject`, or a line that says why this model has none."""
    # These are slow to import, and a command that writes no report has no use for them.
    import matplotlib.pyplot as plt
    from matplotlib.collections import PathCollection

    from bayesmix import plot

    # Labels stay text, so the reader's browser supplies letters that this machine's fonts lack.
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "bayesmix"}), plt.ioff(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        try:
            canvas = getattr(plot, name)(subject).figure
        except BayesmixError as error:
            return markup.text("p", f"There is no {name} figure for this model. {error}", "note")
        try:
            for points in canvas.findobj(PathCollection):
                points.set_rasterized(True)
            image = io.BytesIO()
            canvas.savefig(image, format="svg", dpi=160, bbox_inches="tight", metadata={"Date": None})
        finally:
            plt.close(canvas)
    return markup.image(image.getvalue(), caption)
