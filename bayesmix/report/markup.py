"""Pieces of HTML. Every piece of text passes through `escape` here, and nowhere else."""

import base64
from collections.abc import Container, Iterable, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"  # the page runs and fetches nothing
_UNBROKEN = 10  # letters of a name that is kept on one line
_SHORT_TABLE = 30  # lines that a printer should keep on one page


class Estimate(NamedTuple):
    """A cell with a number and its interval, both as text."""

    value: str
    interval: str


def element(tag: str, *children: str, style: str = "") -> str:
    """`children` are HTML already."""
    opening = f'{tag} class="{style}"' if style else tag
    return f"<{opening}>{''.join(children)}</{tag}>\n"


def text(tag: str, content: object, style: str = "") -> str:
    return element(tag, escape(str(content)), style=style)


def paragraph(*sentences: str) -> str:
    return text("p", " ".join(filter(None, sentences)))


def note(content: str) -> str:
    return text("p", content, "note")


def bullets(lines: Iterable[str]) -> str:
    items = [text("li", line) for line in lines]
    return element("ul", *items) if items else ""


def table(
    caption: str,
    header: Sequence[object],
    rows: Iterable[Sequence[object]],
    words: Container[int] = (0,),
    marked: Container[int] = (),
) -> str:
    """The columns at `words` hold text and the rest numbers. The rows at `marked` stand out."""

    def line(tag: str, cells: Sequence[object], style: str = "") -> str:
        return element("tr", *(_cell(tag, cell, place in words) for place, cell in enumerate(cells)), style=style)

    body = [line("td", cells, "marked" if place in marked else "") for place, cells in enumerate(rows)]
    content = element("table", element("thead", line("th", header)), element("tbody", *body))
    return _captioned(content, caption, "table" if len(body) > _SHORT_TABLE else "table whole")


def _cell(tag: str, cell: object, is_words: bool) -> str:
    if isinstance(cell, Estimate):
        return element(tag, escape(cell.value), " ", text("small", cell.interval), style="estimate")
    return text(tag, cell, "" if not is_words else "word" if len(str(cell)) <= _UNBROKEN else "words")


def image(svg: bytes, caption: str) -> str:
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    return _captioned(f'<img src="{source}" alt="{escape(caption)}">', caption, "plot whole")


def _captioned(content: str, caption: str, style: str) -> str:
    return element("figure", text("figcaption", caption), element("div", content, style="scroll"), style=style)


def sections(contents: dict[str, str]) -> str:
    """Each heading with its HTML, after a list of links to them."""
    links = (f'<a href="#s{number}">{escape(name)}</a>\n' for number, name in enumerate(contents))
    parts = (
        f'<section id="s{number}">{text("h2", name)}{content}</section>\n'
        for number, (name, content) in enumerate(contents.items())
    )
    return element("nav", *links) + "".join(parts)


def is_page(path: Path) -> bool:
    """Whether a file begins as `page` does."""
    opening = page("", "", []).partition("<title>")[0].encode()
    with path.open("rb") as file:
        return file.read(len(opening)) == opening


def page(title: str, style: str, body: Iterable[str]) -> str:
    head = (
        '<meta charset="utf-8">\n<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f"{text('title', title)}{element('style', style)}"
    )
    return (
        f'<!doctype html>\n<html lang="en">\n{element("head", head)}{element("body", element("main", *body))}</html>\n'
    )
