"""SPSS, Stata and SAS files, which carry value labels, the order of levels and declared missing values."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bayesmix.cli.cells import Wanted, trimmed
from bayesmix.cli.messages import notice
from bayesmix.cli.numbers import number
from bayesmix.errors import DataError, listing

READERS = {".sav": "sav", ".zsav": "sav", ".por": "por", ".dta": "dta", ".sas7bdat": "sas7bdat", ".xpt": "xport"}


class LabelledTable:
    """A column becomes categories if all its values have labels, or if it is declared ordinal."""

    def __init__(self, path: Path, encoding: str | None, more_gaps: Sequence[str]) -> None:
        import pyreadstat

        reader = READERS[path.suffix.lower()]
        options: dict[str, Any] = {"encoding": encoding} if encoding and reader != "por" else {}
        try:
            self._values, about = getattr(pyreadstat, f"read_{reader}")(path, **options)
            self._labels = dict(about.variable_value_labels)
            # SAS keeps value labels in a file of their own.
            catalogues = path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")
            if reader == "sas7bdat" and (catalogue := next(filter(Path.exists, catalogues), None)):
                formats = pyreadstat.read_sas7bcat(catalogue, **options)[1].value_labels
                self._labels = {name: formats[own] for name, own in about.variable_to_label.items() if own in formats}
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
            raise DataError(
                f"{path} can't be read as a {path.suffix} file ({error}). Save it again, or if its text is the "
                "cause, name the encoding with --encoding."
            ) from error
        self._measures, self._more_gaps = about.variable_measure, more_gaps
        self._values.index = pd.RangeIndex(1, len(self._values) + 1, name="row")
        self.names: list[str] = list(self._values.columns)

    def read(self, wanted: Wanted) -> pd.DataFrame:
        columns = {name: self._column(name, name in wanted.numbers) for name in wanted.columns}
        table = pd.DataFrame(columns, self._values.index)
        return table if wanted.index is None else table.set_axis(pd.Index(_plain(self._values[wanted.index])))

    def _column(self, name: str, as_numbers: bool) -> pd.Series:
        labels = {code: trimmed(label) for code, label in self._labels.get(name, {}).items()}
        gaps = ["", *self._more_gaps, *(number(gap, ".") for gap in self._more_gaps)]
        gaps += [code for code, label in labels.items() if label in self._more_gaps]
        values = _plain(self._values[name].mask(self._values[name].isin(gaps)))
        codes, measure = sorted(values.dropna().unique().tolist()), self._measures.get(name)
        labelled = [code for code in codes if code in labels]
        if as_numbers or not codes:
            return values
        if len(labelled) < len(codes) and measure != "ordinal" and not (labelled and measure == "nominal"):
            if labelled:
                notice(
                    f"Column {name!r} is read as numbers, among them {listing(labelled)}, labelled "
                    f"{listing(labels[code] for code in labelled)}. If one marks a gap, give its label to --na."
                )
            return values
        levels = [labels.get(code, f"{code:g}" if isinstance(code, float) else str(code)) for code in codes]
        levels = [
            f"{level} ({code})" if levels.count(level) > 1 else level for code, level in zip(codes, levels, strict=True)
        ]
        ordered = measure != "nominal" and (measure == "ordinal" or not isinstance(codes[0], str))
        categories = pd.Categorical(values, codes, ordered)
        return pd.Series(categories.rename_categories(levels) if labelled else categories, values.index)


def _plain(values: pd.Series) -> pd.Series:
    """These formats store whole numbers as floats, and pandas leaves their dates as objects."""
    if values.dtype.kind == "f" and (values % 1 == 0).all() and (values.abs() < 2**53).all():
        return values.astype("int64")
    return pd.to_datetime(values) if pd.api.types.infer_dtype(values) in ("date", "datetime") else values
