"""Lists of columns, as flags spell them."""

import csv
from collections.abc import Sequence

from bayesmix.data.readers.base import require_names


def column_list(words: Sequence[str], names: Sequence[str]) -> list[str]:
    """Names given one by one, joined by commas, or as FIRST:LAST. A name with a comma in it needs no quoting."""
    groups = ([word] if word in names else next(csv.reader([word], skipinitialspace=True)) for word in words)
    found = list(dict.fromkeys(name for group in groups for word in group if word for name in _span(word, names)))
    require_names(found, names)
    return found


def _span(word: str, names: Sequence[str]) -> Sequence[str]:
    first, _, last = word.partition(":")
    if word in names or first not in names or last not in names:
        return [word]
    start, end = sorted([names.index(first), names.index(last)])
    return names[start : end + 1]
