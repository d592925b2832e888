"""What the text in a file's cells means: a gap, a number, or a word."""

from collections.abc import Sequence

import pandas as pd

# "None" is not here, because it is a real answer in many surveys.
GAPS = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>")


def trimmed(cells: pd.Series) -> pd.Series:
    """Text without padding, and with one spelling for each accented letter."""
    return cells.astype(object).fillna("").astype(str).str.strip().str.normalize("NFC")


def typed(text: pd.Series, decimal: str, more_gaps: Sequence[str]) -> pd.Series:
    """Numbers where the whole column is numbers. Otherwise text, which the model reads or refuses by row."""
    text = text.mask(text.isin([*GAPS, *more_gaps]))
    # Swapping the marks keeps 1.234,5 and 1.234 from being misread as numbers when the mark is a comma.
    plain = text.str.translate(str.maketrans(",.", ".,")) if decimal == "," else text
    numbers = pd.to_numeric(plain.astype(object), errors="coerce")
    if numbers.count() == text.count():
        return plain.astype(object).astype(numbers.dtype)  # unlike to_numeric, this is exact to the last digit
    if decimal == "," and numbers.count() > text.count() / 2:
        return plain.where(numbers.notna() | pd.to_numeric(text.astype(object), errors="coerce").notna(), text)
    return text
