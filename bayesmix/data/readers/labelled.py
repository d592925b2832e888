"""SPSS, Stata and SAS files, which carry value labels, the order of levels and declared missing values."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bayesmix.data.readers.base import Opened, Wanted, marked
from bayesmix.data.readers.cells import TextTable, trimmed
from bayesmix.data.readers.dates import as_dates, calendar_names
from bayesmix.data.readers.numbers import is_limit, plain
from bayesmix.errors import DataError, notice
from bayesmix.text import listing, option

READERS = {".sav": "sav", ".zsav": "sav", ".por": "por", ".dta": "dta", ".sas7bdat": "sas7bdat", ".xpt": "xport"}
_PROGRAMS = {"sav": "SPSS", "por": "SPSS", "dta": "Stata", "sas7bdat": "SAS", "xport": "SAS"}
_ZERO_PADDED = {"SPSS": r"N(\d+)", "Stata": r"%0(\d+)\.0f", "SAS": r"Z(\d+)\.?0?"}  # formats, with their widths


class LabelledTable(Opened):
    """A column becomes categories if all its values have labels, or if it is declared ordinal.

    One of numbers or ordered levels leaves its labels in `attrs["value_labels"]`, since 99 may mean "Refused".
    """

    def __init__(self, path: Path, encoding: str | None, more_gaps: Sequence[str]) -> None:
        import pyreadstat

        reader = READERS[path.suffix.lower()]
        options: dict[str, Any] = {"encoding": encoding} if encoding and reader != "por" else {}
        try:
            # pyreadstat knows only some of the formats for dates.
            self._values, about = getattr(pyreadstat, f"read_{reader}")(
                path, disable_datetime_conversion=True, **options
            )
            self._labels = dict(about.variable_value_labels)
            # SAS keeps value labels in a file of their own.
            catalogues = path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")
            if reader == "sas7bdat" and (catalogue := next(filter(Path.exists, catalogues), None)):
                formats = pyreadstat.read_sas7bcat(catalogue, **options)[1].value_labels
                self._labels = {name: formats[key] for name, key in about.variable_to_label.items() if key in formats}
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
            raise DataError(
                f"{str(path)!r} can't be read as a {path.suffix} file ({error}). Save it again, or if its text is the "
                f"cause, name the encoding with {option('encoding')}."
            ) from error
        self._program, self._more_gaps = _PROGRAMS[reader], more_gaps
        self._measures, self._formats = about.variable_measure, about.original_variable_types
        self._values.index = pd.RangeIndex(1, len(self._values) + 1, name="row")
        self.names = list(self._values.columns)

    def _read(self, wanted: Wanted) -> pd.DataFrame:
        table = pd.DataFrame({name: self._column(name, wanted) for name in wanted.columns}, self._values.index)
        for name, cells in table.items():
            ranked = isinstance(cells.dtype, pd.CategoricalDtype) and cells.cat.ordered
            numbers = _whole(self._values[name]).where(cells.notna()) if ranked else cells
            if numbers.dtype.kind in "if" and name not in wanted.levels and (labels := self._labels_met(name, numbers)):
                table.attrs.setdefault("value_labels", {})[name] = labels
                if name not in wanted.numbers and not ranked:
                    notice(
                        f"Column {name!r} is read as numbers, among them {listing(labels)}, labelled "
                        f"{listing(labels.values())}. If one marks a gap, give its label to {option('na')}."
                    )
        if wanted.index is None:
            return table
        return table.set_axis(pd.Index(self._as_shown(wanted.index, _whole(self._values[wanted.index]))))

    def _labels_of(self, name: str) -> dict[Any, str]:
        labels = self._labels.get(name) or calendar_names(self._program, self._formats.get(name) or "")
        return {code: trimmed(label) for code, label in labels.items()}

    def _labels_met(self, name: str, values: pd.Series) -> dict[Any, str]:
        labels = self._labels_of(name)
        codes = sorted(values[values.isin(list(labels))].unique().tolist())
        return {code if code % 1 else int(code): labels[code] for code in codes if labels[code]}

    def _column(self, name: str, wanted: Wanted) -> pd.Series:
        values, labels = self._values[name], self._labels_of(name)
        gaps = ["", *(code for code, label in labels.items() if label in self._more_gaps)]
        values = _whole(values.mask(values.isin(gaps) | marked(values, self._more_gaps)))
        if (dates := as_dates(values, self._program, self._formats.get(name) or "")) is not None:
            return dates
        codes, measure = sorted(values.dropna().unique().tolist()), self._measures.get(name)
        named = any(labels.get(code) for code in codes)
        if not named and any(isinstance(code, str) and is_limit(code.strip()) for code in codes):
            return TextTable(values.fillna("").astype(object).to_frame()).column(name, wanted)
        if name in wanted.numbers or not codes:
            return values
        if not named and measure != "ordinal":
            return values if wanted.as_numbers(name) else self._as_shown(name, values)
        if not (name in wanted.texts or measure in ("ordinal", "nominal") or all(code in labels for code in codes)):
            return values
        rising = measure == "ordinal" or name in wanted.ordered or (measure != "nominal" and type(codes[0]) is not str)
        categories = pd.Categorical(values, codes, rising)
        return pd.Series(categories.rename_categories(_levels(codes, labels)) if named else categories, values.index)

    def _as_shown(self, name: str, values: pd.Series) -> pd.Series:
        """Dates, and codes such as 02139, where the column's format makes them so."""
        display = self._formats.get(name) or ""
        if (dates := as_dates(values, self._program, display)) is not None:
            return dates
        padded = re.fullmatch(_ZERO_PADDED[self._program], display)
        if padded and values.dtype.kind in "if" and ((present := values.dropna()) % 1 == 0).all():
            return present.map(lambda code: f"{code:0{padded[1]}.0f}").reindex(values.index)
        return values


def _levels(codes: list[Any], labels: dict[Any, str]) -> list[str]:
    """Each code's label, or else the code. Codes that share a label get it with the code, whichever of them occur."""
    words = {code: labels.get(code) or plain(code) for code in (*labels, *codes)}
    counts = Counter(words.values())
    return [words[code] if counts[words[code]] == 1 else f"{words[code]} ({plain(code)})" for code in codes]


def _whole(values: pd.Series) -> pd.Series:
    """These formats store whole numbers as floats, and pyreadstat leaves Stata's as objects if they have gaps."""
    if values.dtype == object and pd.api.types.infer_dtype(values) in ("integer", "floating", "mixed-integer-float"):
        values = values.astype(float)
    if values.dtype.kind == "f" and (values % 1 == 0).all() and (values.abs() < 2**53).all():
        return values.astype("int64")
    return values
