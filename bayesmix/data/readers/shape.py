"""Where the table lies among a file's lines: below any title, under its header, and above any notes.

Whatever is left out is announced. Where the table is in doubt, the message names the option that settles it.
"""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from bayesmix.data.readers.cells import GAPS, trimmed
from bayesmix.data.readers.numbers import MARKS, is_number, is_reading, number, numbers
from bayesmix.errors import DataError, DataWarning, notice, warn
from bayesmix.text import either, listing, option, row_listing

Lines = dict[int, list[str]]  # the cells of each line, by its number in the file

_SKIP = f"If the header is further down, give the number of lines above it with {option('skip')}."
_TOTAL = re.compile(r"((grand )?totals?|sum|mean|average|summe|gesamt|합계|총계|평균|合計):?", re.IGNORECASE)
_N_INSPECTED = 1000  # lines
_N_TYPED = 50  # cells, to tell a column of numbers
_MAX_SUBHEADINGS = 2  # survey tools put each question's wording and its key under the names


def find_table(lines: Lines, path: Path, header: bool | None, at_top: bool) -> pd.DataFrame:
    """Named columns of text, with rows numbered from 1. `at_top` says that nothing lies above the table."""
    one_column = max(map(len, lines.values()), default=0) == 1
    lines = _with_gaps(lines) if one_column else {line: cells for line, cells in lines.items() if cells}
    filled = [line for line, cells in lines.items() if _n_filled(cells[:1]) or _n_filled(cells)]
    if not filled:
        raise DataError(f"{str(path)!r} is empty.")
    lines = {line: cells for line, cells in lines.items() if filled[0] <= line and (one_column or line <= filled[-1])}
    head = {line: [trimmed(cell) for cell in cells] for line, cells in islice(lines.items(), _N_INSPECTED)}
    width = Counter(len(cells) for cells in reversed(head.values())).most_common(1)[0][0]
    top = filled[0] if at_top else _top_line(head, width, header)
    if header is None and width > 2 and len(head.get(top - 1, ())) == width - 1 and _is_data(top, head):
        top -= 1  # R's write.table gives the row names no heading at all
        lines[top], head[top] = ["", *lines[top]], ["", *head[top]]
    _announce("above the table", lines, [line for line in filled if line < top])
    if header is None and _is_data(top, head):
        raise DataError(
            f"Line {top} of {str(path)!r} holds {listing(filter(None, head[top]))}, which looks like data. If the file "
            f"has no header, pass {either('header=False', '--no-header')}. If that line does name the columns, pass "
            f"{either('header=True', '--header')}. {_SKIP}"
        )
    lines = {line: cells for line, cells in lines.items() if line >= top}
    notes = _footnotes(lines, width)
    _announce("below the table", lines, notes)
    subheadings = [] if header is False else _subheadings(top, head)
    _announce("under the header", lines, subheadings)
    for line in (*notes, *subheadings):
        del lines[line]
    grid = _grid(lines, width, path)
    if header is False:
        names, body = [f"x{position}" for position in range(grid.shape[1])], grid
    else:
        names, body = _names(grid.iloc[0], path), grid.iloc[1:]
    body = body.set_axis(names, axis="columns").set_axis(pd.RangeIndex(1, len(body) + 1, name="row"))
    blank = _blank(body.to_numpy())
    if blank.all():
        raise DataError(f"{str(path)!r} has a header and no rows. Check the program that wrote it.")
    blank &= body.shape[1] > 1  # in a single column, an empty cell is a gap
    if blank.any():
        notice(f"Skipped the empty row(s) {row_listing(body.index[blank])}.")
    return _without_totals(body[~blank], path)


def one_column_of_decimals(lines: Lines) -> Lines:
    """Lines that were split at commas, joined again if they are one name over numbers such as 1,5."""
    name, *rest = filter(None, lines.values())
    split = [cells for cells in rest if len(cells) > 1]
    if (
        len(name) > 1
        or not split
        or not all(len(cells) == 2 and cells[1].isdigit() and is_reading(",".join(cells)) for cells in split)
    ):
        return lines
    notice(
        f"Read one column, {name[0]!r}, whose numbers have commas in them. "
        f"If commas part columns, pass {option('sep', ',')}"
    )
    return {line: [",".join(cells)] if cells else [] for line, cells in lines.items()}


def _with_gaps(lines: Lines) -> Lines:
    """The lines of a single column, in which a blank line is a gap. It is none at the end, or in double spacing."""
    written = [line for line, cells in lines.items() if cells]
    if all(later - line > 1 for line, later in pairwise(written)):
        return {line: lines[line] for line in written}
    return {line: cells or [""] for line, cells in lines.items() if line <= written[-1]}


def _n_filled(cells: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _blank(rows: np.ndarray) -> np.ndarray:
    return np.array([not any(map(str.strip, cells)) for cells in rows], bool)


def _announce(where: str, lines: Lines, left_out: list[int]) -> None:
    if texts := [" ".join(filter(None, lines[line]))[:60] for line in left_out if _n_filled(lines[line])]:
        notice(f"Left out {len(texts)} line(s) {where}: {listing(texts, 3)}.")


def _recurring(line: int, head: Lines) -> list[bool]:
    """For each filled cell of the line, whether it is found again below in its column."""
    below = [cells for other, cells in head.items() if other > line]
    return [any(cells[at : at + 1] == [cell] for cells in below) for at, cell in enumerate(head[line]) if cell]


def _is_data(line: int, head: Lines) -> bool:
    if any(map(is_number, head[line])):
        return True
    recurring = _recurring(line, head)
    return sum(recurring) > len(recurring) / 2 and not _n_words_over_numbers(line, head)


def _n_words_over_numbers(line: int, head: Lines) -> int:
    """How many of the line's cells stand over a column that is mostly numbers."""
    below = [cells for other, cells in head.items() if other > line]
    places = [at for at, cell in enumerate(head[line]) if cell not in GAPS]
    columns = ([cells[at] for cells in below if at < len(cells) and cells[at] not in GAPS] for at in places)
    return sum(sum(map(is_reading, column[:_N_TYPED])) > len(column[:_N_TYPED]) / 2 for column in columns)


def _top_line(head: Lines, width: int, header: bool | None) -> int:
    """The header: of the lines above the data, the first that names the most columns. Without one, the first row."""
    whole = [line for line, cells in head.items() if len(cells) == width]
    used = [at for at in range(width) if any(head[line][at] for line in whole[len(whole) // 2 :])]
    if not used or header is False:
        return whole[0]
    wide = [line for line, cells in head.items() if len(cells) > used[-1] and _n_filled(cells[width:]) == 0]

    def n_named(line: int) -> int:
        """The column of row names often has no name of its own."""
        return 1 + _n_filled(head[line][at] for at in used[1:]) if _n_filled(head[line]) else 0

    full = [line for line in wide if n_named(line) > len(used) / 2]
    if not full:
        return whole[0]
    first_row = next((line for line in full if _is_data(line, head)), None)
    if first_row is None or first_row == full[0]:
        return full[0]
    above = [line for line in full if line < first_row]
    # An empty line parts notes from the table, even if they are as wide as it.
    last_block = [line for line in above if all(_n_filled(head.get(below, [])) for below in range(line, above[-1]))]
    return max([*last_block, *above], key=n_named)


def _subheadings(top: int, head: Lines) -> list[int]:
    """The lines under the header that hold units or descriptions: words of their own, some of them over numbers."""
    below = [line for line in head if line > top and _n_filled(head[line])]
    found = []
    for line in below[:_MAX_SUBHEADINGS]:
        words = [cell for cell in head[line] if cell not in GAPS]
        if not words or any(map(is_reading, words)) or any(_recurring(line, head)):
            break
        if _n_words_over_numbers(line, head) < min(2, len(words)):  # one among answers is a slip
            break
        found.append(line)
    return found


def _footnotes(lines: Lines, width: int) -> list[int]:
    """The last lines, if each is one cell of words that is short of cells, or set off by an empty line or a colon."""
    candidates: list[int] = []
    for line in islice(reversed(lines), len(lines) - 1 if width > 1 else 0):
        first, *rest = lines[line]
        if _n_filled(rest) or is_reading(first.strip()):
            break
        candidates.insert(0, line)
    for position, line in enumerate(candidates):
        first = lines[line][0]
        repeated = sum(cells[0] == first for cells in lines.values()) > 1
        set_off = len(lines[line]) < width or line - 1 not in lines or ": " in first
        if not first.strip() or (set_off and not repeated):
            return candidates[position:]
    return []


def _grid(lines: Lines, width: int, path: Path) -> pd.DataFrame:
    """Without the columns that have nothing at all in them. A line may lack only those."""
    lengths = np.array([len(cells) for cells in lines.values()])
    longest = int(lengths.max())
    padded = [cells if len(cells) == longest else cells + [""] * (longest - len(cells)) for cells in lines.values()]
    grid, short = pd.DataFrame(padded, list(lines), dtype=object), np.arange(longest) >= lengths[:, None]
    used = ~_blank(grid.to_numpy().T)
    odd = short[:, :width][:, used[:width]].any(axis=1) | ~_blank(grid.to_numpy()[:, width:])
    for line in grid.index[odd]:
        if _n_filled(lines[line]):
            remedy = f"Mend or delete that line, or name the separator with {option('sep')}."
            if line == grid.index[0]:
                remedy = _SKIP
            raise DataError(
                f"Line {line} of {str(path)!r}, which starts {lines[line][0][:40]!r}, has {len(lines[line])} cell(s) "
                f"where most lines have {width}. {remedy}"
            )
    return grid.loc[:, used]


def _names(cells: pd.Series, path: Path) -> list[str]:
    names = pd.Index([trimmed(name) or f"Unnamed: {position}" for position, name in enumerate(cells)])
    if names.has_duplicates:
        repeated = listing(names[names.duplicated()])
        raise DataError(f"More than one column of {str(path)!r} is called {repeated}. Rename them.")
    return names.tolist()


def _without_totals(body: pd.DataFrame, path: Path) -> pd.DataFrame:
    """A last row that is called a total is left out if it is one, and is doubted if not."""
    last, rest = body.iloc[-1].map(trimmed), body.iloc[:-1]
    labels = [
        name for name, cell in last.items() if _TOTAL.fullmatch(cell) and body.iloc[-1][name] not in set(rest[name])
    ]
    if not labels or rest.empty:
        return body
    label = last[labels[0]]
    summed = [_sums_up(cell, rest[name]) for name, cell in last.items() if is_number(cell)]
    if sum(summed) > len(summed) / 2:
        notice(f"Left out the last row, {label!r}, which sums up the others.")
        return _without_totals(rest, path)
    warn(
        f"The last row of {str(path)!r}, {label!r}, is being used as data. If it sums up the rest, delete it.",
        DataWarning,
    )
    return body


def _sums_up(cell: str, column: pd.Series) -> bool:
    for mark in MARKS:
        values = pd.Series(numbers([trimmed(word) for word in column], mark))
        if np.isclose(number(cell, mark), [values.sum(), values.mean()], rtol=2e-3).any():
            return True
    return False
