"""Pieces of HTML. Every piece of text passes through `escape` here, and nowhere else."""

import base64
from collections.abc import Iterable
from html import escape

import pandas as pd


def element(tag: str, *children: str, style: str = "") -> str:
    """`children` are HTML already."""
    opening = f'{tag} class="{style}"' if style else tag
    return f"<{opening}>{''.join(children)}</{tag}>\n"


def text(tag: str, content: object, style: str = "") -> str:
    return element(tag, escape(str(content)), style=style)


def bullets(lines: Iterable[str]) -> str:
    items = [text("li", line) for line in lines]
    return element("ul", *items) if items else ""


def table(cells: pd.DataFrame, caption: str) -> str:
    head = element("thead", element("tr", *(text("th", name) for name in cells.columns)))
    rows = (element("tr", *(text("td", cell) for cell in row)) for row in cells.to_numpy().tolist())
    return _captioned(element("table", head, element("tbody", *rows)), caption)


def image(svg: bytes, caption: str) -> str:
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    return _captioned(f'<img src="{source}" alt="{escape(caption)}">', caption)


def _captioned(content: str, caption: str) -> str:
    return element("figure", text("figcaption", caption), element("div", content, style="scroll"))


def page(title: str, style: str, body: Iterable[str]) -> str:
    head = (
        '<meta charset="utf-8">\n<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"{text('title', title)}{element('style', style)}"
    )
    return (
        f'<!doctype html>\n<html lang="en">\n{element("head", head)}{element("body", element("main", *body))}</html>\n'
    )
