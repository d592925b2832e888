"""The library's plots as images inside the page."""

import io
import re
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection

from bayesmix.errors import BayesmixError
from bayesmix.report import markup

_MAX_VERTICES = 1000
_NOT_XML = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")  # one of these in a name would blank the whole image


def _is_heavy(artist: Any) -> bool:
    """Whether it would be far larger as vectors than as pixels."""
    if isinstance(artist, LineCollection):
        return sum(map(len, artist.get_segments())) > _MAX_VERTICES
    return isinstance(artist, PathCollection)


def figure(caption: str, draw: Callable[..., Axes], *arguments: Any, **options: Any) -> str:
    """What `draw` plots, or nothing if it has no meaning for this model."""
    users_own = set(plt.get_fignums())
    # Labels stay text, so the reader's browser supplies letters that this machine's fonts lack.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "bayesmix"}
    with plt.style.context(["default", settings]), plt.ioff(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        try:
            canvas: Any = draw(*arguments, **options).figure
            for marks in canvas.findobj(_is_heavy):
                marks.set_rasterized(True)
            image = io.BytesIO()
            canvas.savefig(image, format="svg", dpi=160, bbox_inches="tight", metadata={"Date": None})
        except BayesmixError:
            return ""
        finally:
            for own in set(plt.get_fignums()) - users_own:
                plt.close(own)
    return markup.image(_NOT_XML.sub(b" ", image.getvalue()), caption)
