"""A text file as lines of cells. charset-normalizer finds its encoding, and CleverCSV its separator."""

import csv
import io
import re
from pathlib import Path

from bayesmix.cli.messages import notice
from bayesmix.errors import DataError

# Left to choose among all code pages, the detector takes Spanish for Polish and French for Russian,
# because a table has few words to go by.
_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp949"]
_SEPARATORS = [",", ";", "\t", "|"]
_N_INSPECTED = 20_000  # characters
_MAX_CELL = 2**31 - 1


def decode(path: Path, encoding: str | None) -> str:
    content = path.read_bytes()
    remedy = (
        "Name the right one with --encoding: Excel writes cp1252 in Western Europe and the Americas, cp1250 in "
        "Central Europe, cp1251 for Cyrillic, cp949 in Korea, cp932 in Japan and gbk in China."
    )
    try:
        return content.decode(
            encoding or "utf-8"
        )  # the detector would put valid UTF-8 to the vote, and can get it wrong
    except (UnicodeError, LookupError) as error:
        if encoding is not None:
            raise DataError(f"{path} is not text in the encoding {encoding!r}. {remedy}") from error
    from charset_normalizer import from_bytes

    match = from_bytes(content, cp_isolation=_ENCODINGS).best()
    if match is None:
        raise DataError(f"{path} is not text in an encoding that can be recognised. {remedy}")
    text = str(match)
    if not match.encoding.startswith("utf") and (word := re.search(r"\w{0,12}[^\x00-\x7f]\w{0,12}", text)):
        notice(f"Read {path.name} as {match.encoding}. If {word[0]!r} is misspelt, name its encoding with --encoding.")
    return text


def split(text: str, path: Path, separator: str | None, skip: int) -> tuple[dict[int, list[str]], str]:
    """The cells of each line that is not blank, by the line's number in the file; and the separator."""
    stream = io.StringIO(text.removeprefix("\ufeff").replace("\0", ""), newline=None)
    body = "".join(stream.readlines()[skip:])
    separator = {"tab": "\t", "\\t": "\t"}.get(separator, separator) if separator else _detect(body)
    if len(separator) > 1:  # the reader takes one character
        body, separator = body.replace(separator, "\x1f"), "\x1f"
    if separator != " ":  # the reader skips padding before a quoted cell, and refuses it after
        body = re.sub(f'" +(?=[{re.escape(separator)}\n])', '"', body)
    csv.field_size_limit(_MAX_CELL)
    reader = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True, strict=True)
    lines, number = {}, skip + 1
    try:
        for cells in reader:
            if cells and cells != [""]:
                lines[number] = cells
            number = skip + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"Line {number} of {path} has an open quote, or text after a closing one. Mend it; a quote within a "
            'quoted cell is written twice, as in "5"" disk". If the separator is the cause, name it with --sep.'
        ) from error
    return lines, separator


def _detect(text: str) -> str:
    from clevercsv import Detector

    dialect = Detector().detect(text[:_N_INSPECTED], delimiters=_SEPARATORS)
    return dialect.delimiter if dialect and dialect.delimiter else "\t"  # a single column has none
