"""Whether a grid of text is a header over rows. Where that is in doubt, the message names the flag that settles it."""

import re
from pathlib import Path

import pandas as pd

from bayesmix.cli.output import tell
from bayesmix.data.table import default_names
from bayesmix.errors import DataError, DataWarning, listing, warn

_SEPARATORS = "\t;|,"
_TOTAL = re.compile(r"((grand )?totals?|sum|mean|average|summe|gesamt|합계|총계|合計):?", re.IGNORECASE)


def refuse_unsplit_lines(lines: pd.Series, path: Path, decimal: str, skipped: int) -> None:
    """The reader returns whole lines, as one column, when no separator splits them all alike."""
    unquoted = lines[lines != ""].str.replace(r'"[^"]*"', "", regex=True)
    for mark in _SEPARATORS.replace(decimal, ""):
        widths = unquoted.str.count(re.escape(mark)) + 1
        if not (widths > 1).mean() > 0.5:
            continue
        usual = int(widths.mode()[0])
        odd = widths != usual
        if not odd.any():
            raise DataError(f"The lines of {path} can't be split at {mark!r}. Look for an open quote, and close it.")
        line, remedy = odd.idxmax(), "Mend or delete that line."
        if odd.iloc[0]:
            remedy = f"If it is a title above the header, pass --skip {skipped + (~odd).idxmax()}."
            remedy += " If the commas are decimal marks, pass --decimal ," if (mark, usual) == (",", 2) else ""
        raise DataError(
            f"Line {skipped + line + 1} of {path}, {lines[line][:60]!r}, has {widths[line]} cell(s) where most "
            f"lines have {usual}. {remedy}"
        )


def under_header(grid: pd.DataFrame, path: Path, header: bool | None) -> pd.DataFrame:
    """Name the columns and number the rows. Those with nothing at all in them are left out."""
    filled = grid != ""
    if not filled.to_numpy().any():
        raise DataError(f"{path} is empty.")
    grid = grid.loc[filled.any(axis=1).idxmax() : filled.any(axis=1)[::-1].idxmax(), filled.any()]
    if header is None and (doubt := _doubt_about_header(grid)):
        first = listing(name for name in grid.iloc[0] if name)
        raise DataError(f"The first row of {path} holds {first}, {doubt}. If it does name the columns, pass --header.")
    names, body = (default_names(grid.shape[1]), grid) if header is False else (_names(grid, path), grid.iloc[1:])
    body = body.set_axis(names, axis="columns").set_axis(pd.RangeIndex(1, len(body) + 1, name="row"))
    blank = (body == "").all(axis=1)
    if blank.any():
        tell(f"Skipped the empty row(s) {listing(body.index[blank])}.")
    if len(body) and _TOTAL.fullmatch(label := body.iloc[-1, 0]) and (body.iloc[:, 0] == label).sum() == 1:
        warn(
            f"The last row of {path}, {label!r}, is being used as data. If it sums up the rest, delete it.", DataWarning
        )
    return body[~blank]


def _doubt_about_header(grid: pd.DataFrame) -> str | None:
    first = grid.iloc[0]
    if len(first) > 1 and (first != "").sum() == 1 and (len(first) > 2 or first.iloc[0]):
        return "which looks like a title. Give the number of lines above the header with --skip"
    has_numbers = pd.to_numeric(first.astype(object).str.replace(",", "."), errors="coerce").notna().any()
    if has_numbers or (grid.iloc[1:1000] == first).any().all():
        return "which looks like data. If the file has no header, pass --no-header"
    return None


def _names(grid: pd.DataFrame, path: Path) -> list[str]:
    names = pd.Index([name or f"Unnamed: {position}" for position, name in enumerate(grid.iloc[0])])
    if names.has_duplicates:
        raise DataError(f"More than one column of {path} is called {listing(names[names.duplicated()])}. Rename them.")
    return names.tolist()
