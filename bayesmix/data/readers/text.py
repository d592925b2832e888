"""A text file as lines of cells. chardet finds its encoding, and CleverCSV its separator."""

import csv
import io
import re
from pathlib import Path

from bayesmix.data.readers.base import Layout
from bayesmix.data.readers.cells import TextTable
from bayesmix.data.readers.shape import Lines, find_table, one_column_of_decimals
from bayesmix.errors import DataError, notice
from bayesmix.text import option

# A table has few words to go by. Given more code pages, the detector takes "m²" for Polish, "città" for Russian, "é"
# for Greek, and Korean for simplified Chinese.
_UNICODE = "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"
_ENCODINGS = *_UNICODE, "cp1252", "cp932", "cp949", "cp950"
# The detector has models of prose, and numbers and separators would drown the words.
_WORDS_ONLY = bytes.maketrans(_FIGURES := b"0123456789-.,;\t\r\n\x01\x1f", b" " * len(_FIGURES))
_WORD = re.compile(r'[^\s,;|"]{1,25}', re.ASCII)
_SEPARATORS = [",", ";", "\t", "|"]
_N_INSPECTED = 20_000  # characters
_MAX_CELL = 2**31 - 1


def open_text(path: Path, layout: Layout) -> TextTable:
    lines, separator = _split(_decode(path, layout.encoding), path, layout.sep, layout.skip or 0)
    if any(lines.values()) and separator == "," and layout.sep is None:
        lines = one_column_of_decimals(lines)
    cells = find_table(lines, path, layout.header, at_top=layout.skip is not None)
    return TextTable(cells, layout.decimal, layout.na, semicolons=separator == ";")


def _decode(path: Path, named: str | None) -> str:
    import chardet

    content = path.read_bytes()
    encoding = named or chardet.detect(
        content.translate(_WORDS_ONLY), max_bytes=len(content) + 1, include_encodings=_ENCODINGS, compat_names=False
    ).get("encoding")
    encoding = encoding or "none"  # for bytes that are not text
    try:
        text = content.decode(encoding)
    except (UnicodeError, LookupError) as error:
        which = f"the encoding {named!r}" if named else "an encoding that can be recognised"
        raise DataError(
            f"{str(path)!r} is not text in {which}. Name the right one with {option('encoding')}: Excel writes cp1252 "
            "in Western Europe and the Americas, cp1250 in Central Europe, cp1251 for Cyrillic, cp949 in Korea, cp932 "
            "in Japan and gbk in China."
        ) from error
    if not (named or encoding.startswith("utf") or text.isascii()):
        word = next(word[0] for word in _WORD.finditer(text) if not word[0].isascii())
        notice(
            f"Read {path.name!r} as {encoding}. If {word!r} is misspelt, name its encoding with {option('encoding')}."
        )
    return text


def _split(text: str, path: Path, separator: str | None, skip: int) -> tuple[Lines, str]:
    """The cells of each line, of which a blank one has none; and the separator."""
    stream = io.StringIO(text.removeprefix("\ufeff").replace("\0", ""), newline=None)
    body = "".join(stream.readlines()[skip:])
    separator = {"tab": "\t", "\\t": "\t"}.get(separator, separator) if separator else _detect(body)
    if len(separator) > 1:  # the reader takes one character
        body, separator = body.replace(separator, "\x1f"), "\x1f"
    if separator != " ":  # the reader skips padding before a quoted cell, and refuses it after
        body = re.sub(f'" +(?=[{re.escape(separator)}\n])', '"', body)
    csv.field_size_limit(_MAX_CELL)
    written = io.StringIO(body).readlines()
    reader = csv.reader(written, delimiter=separator, skipinitialspace=True, strict=True)
    lines, number = {}, skip + 1
    try:
        for cells in reader:
            lines[number] = [] if cells == [""] and written[reader.line_num - 1].isspace() else cells
            number = skip + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"Line {number} of {str(path)!r} has an open quote, or text after a closing one. Mend it; a quote within a "
            f'quoted cell is written twice, as in "5"" disk". If the separator is the cause, name it with '
            f"{option('sep')}."
        ) from error
    return lines, separator


def _detect(text: str) -> str:
    from clevercsv import Detector

    dialect = Detector().detect(text[:_N_INSPECTED], delimiters=_SEPARATORS)
    return dialect.delimiter if dialect and dialect.delimiter else "\t"  # a single column has none
