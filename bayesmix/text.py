"""Words for messages. One message has three readers: Python, the shell, and whoever is sent a report.

A message is an ordinary string. The functions here mark the pieces of it that depend on the reader, and `render`
resolves the marks, so no code has to make sense of a finished sentence. The marks are Unicode's noncharacters, which
`repr` escapes in users' text.
"""

import re
import shlex
from collections.abc import Iterable, Mapping

WITHHELD = "[withheld]"

_EITHER = re.compile("\ufdd0(?P<python>.*?)\ufdd1(?P<shell>.*?)\ufdd2", re.DOTALL)
_PRIVATE = re.compile("\ufdd3(.*?)\ufdd4", re.DOTALL)
_CLASS = re.compile("\ufdd5(.*?)\ufdd6", re.DOTALL)


def either(python: str, shell: str) -> str:
    """Words that name something of the Python interface, and what stands for it on the command line."""
    return f"\ufdd0{python}\ufdd1{shell}\ufdd2"


def option(name: str, value: str | int | None = None) -> str:
    """An argument, such as `engine="em"` or `groups=`, whose flag has the same name."""
    flag = "-k" if name == "n_components" else "--" + name.replace("_", "-")
    if value is None:
        return either(f"{name}=", flag)
    return either(
        f'{name}="{value}"' if isinstance(value, str) else f"{name}={value}", f"{flag} {shlex.quote(str(value))}"
    )


def percent(prob: float) -> str:
    """An interval's mass, with all its digits."""
    return f"{100 * prob:g}%"


def private(text: str) -> str:
    """A row's id or cell, which a report leaves out."""
    return f"\ufdd3{text}\ufdd4"


def class_name(quoted: str) -> str:
    """A class's name, which changes when the fit is renamed."""
    return f"\ufdd5{quoted}\ufdd6"


def listing(items: Iterable[object], most: int = 6) -> str:
    """Quote a few items: `'a', 'b' and 3 more`."""
    return joined(map(_quoted, items), most)


def row_listing(ids: Iterable[object], most: int = 6) -> str:
    """`listing` of rows' ids or cells."""
    return private(listing(ids, most))


def class_listing(names: Iterable[object]) -> str:
    """`listing` of classes."""
    return joined((class_name(_quoted(name)) for name in names), 20)


def joined(items: Iterable[object], most: int = 6) -> str:
    """`a, b and c`, or `a, b and 20 more`."""
    words = list(map(str, items))
    if len(words) > most:
        words[most:] = [f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _quoted(item: object) -> str:
    return repr(item.item() if hasattr(item, "item") else item)


def for_shell(text: str) -> str:
    """The text with flags in place of Python. Its other marks stay."""
    return _EITHER.sub(r"\g<shell>", text)


def with_class_names(text: str, names: Mapping[object, object]) -> str:
    """The text with each class under its new name."""
    quoted = {_quoted(old): _quoted(new) for old, new in names.items()}
    return _CLASS.sub(lambda found: class_name(quoted.get(found[1], found[1])), text)


def render(text: str, rows: bool = True) -> str:
    """The plain text. Without `rows`, ids and cells are withheld."""
    text = _PRIVATE.sub(r"\1" if rows else WITHHELD, text)
    return _CLASS.sub(r"\1", _EITHER.sub(r"\g<python>", text))


# What many messages name.
AUTO = either('Mixture("auto")', "-k auto")
BY = option("by")
DRAWS = either("draws", "--draws")
FEWER_COMPONENTS = either("fewer components", "a smaller -k")
GROUPS = option("groups")
IN_COLUMNS = either(" in a block of Columns", " (name the other columns with --columns)")
KFOLD = either('bm.compare(fits, "kfold")', "--criterion kfold")
LABELS = either("labels", "--labels")
OWN_BLOCK = either("a block of its own in Columns", "a --family flag of its own")
SAMPLE_WEIGHT = either("sample_weight", "--frequencies")
SELECT = either("bm.select", "a range such as -k 1-6")
VARYING = option("varying")
