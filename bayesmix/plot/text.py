"""Users' names on a figure: never read as mathematics, and in a font that has their letters."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

_LONGEST = 40


def short(name: Any, longest: int = _LONGEST) -> str:
    """A survey question used as a column's name would leave no room for the plot."""
    text, tail = str(name), 3 * longest // 10
    return text if len(text) <= longest else f"{text[: longest - tail - 1]}…{text[-tail:]}"


def keep_literal(texts: Iterable[Text]) -> None:
    for text in texts:
        text.set_parse_math(False)
        text.set_usetex(False)
        if not text.get_text().isascii():
            own = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
            lacking = [letter for letter in text.get_text() if not own.get_char_index(ord(letter))]
            fallbacks = dict.fromkeys(family for letter in lacking if (family := _family_with(letter)))
            text.set_fontfamily([*text.get_fontfamily(), *fallbacks])


@functools.cache
def _family_with(letter: str) -> str | None:
    return next((family for family, letters in _installed_fonts().items() if ord(letter) in letters), None)


@functools.cache
def _installed_fonts() -> dict[str, frozenset[int]]:
    """The letters of each upright family. Last Resort claims every letter, and draws a box for each."""
    upright = (font for font in font_manager.fontManager.ttflist if font.style == "normal" and font.weight == 400)
    paths = {font.name: font.fname for font in upright if "lastresort" not in font.name.lower().replace(" ", "")}
    fonts = {}
    for family in sorted(paths):
        try:
            fonts[family] = frozenset(FT2Font(paths[family]).get_charmap())
        except (OSError, RuntimeError):  # matplotlib's list of fonts outlives their files
            continue
    return fonts


def label(ax: Axes, x: Any = None, y: Any = None, title: Any = None) -> None:
    texts = [setter(short(name)) for setter, name in ((ax.set_xlabel, x), (ax.set_ylabel, y)) if name is not None]
    keep_literal(texts if title is None else [*texts, ax.set_title(str(title), fontsize="medium")])


def name_ticks(axis: Axis, names: Sequence[Any], **options: Any) -> None:
    """Ticks at 0, 1, ... with these names."""
    axis.set_ticks(range(len(names)), [short(name) for name in names], **options)
    keep_literal(tick.label1 for tick in axis.get_major_ticks())
