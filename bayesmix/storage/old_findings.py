"""Findings that were saved as a kind and a sentence. Rows and classes are marked in the sentence on opening.

Those sentences quoted rows after a word such as "row" or "index", and began with the components that they were about.
"""

import re

from bayesmix.findings import Kind, Severity
from bayesmix.storage.values import Json
from bayesmix.text import class_name, private

_QUOTED = r"""(?<!\w)b?(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
_NUMBER = r"-?(?:\d+(?:\.\d+)?(?:e[-+]?\d+)?|inf|nan)\b"
_BRACKETED = rf"[\w.]*\((?:{_QUOTED}|[^()'\"]|\((?:{_QUOTED}|[^()'\"])*\))*\)"  # a tuple, or such as Timestamp(...)
_VALUE = rf"(?:{_QUOTED}|{_NUMBER}|{_BRACKETED})"
_LISTING = rf"{_VALUE}(?:(?:, | and )(?:[\d,]+ more|{_VALUE}))*"
_NOUN = r"\b(?i:row|subject|index|id|line)(?:s|\(s\))? (?!\((?:and|or) )"
# Quoted text is matched whole, so that a column called "row 1" keeps its name.
_MENTION = re.compile(rf"(?P<noun>{_NOUN}){_LISTING}|(?P<cell>holds ){_VALUE}(?= in {_NOUN})|{_QUOTED}")
_COMPONENTS = re.compile(rf"^Components? {_LISTING}")
_RENAMED = {"wild": Kind.OUTLYING}


def from_message(saved: Json) -> Json:
    def hidden(found: re.Match[str]) -> str:
        before = found["noun"] or found["cell"] or ""
        return before + private(found[0].removeprefix(before)) if before else found[0]

    text = _MENTION.sub(hidden, saved["message"])
    text = _COMPONENTS.sub(lambda start: re.sub(_VALUE, lambda name: class_name(name[0]), start[0]), text)
    kind, severity = (
        _RENAMED.get(saved["kind"], saved["kind"]),
        Severity.NOTE if saved.get("harmless") else Severity.WARNING,
    )
    return {
        "kind": kind,
        "text": text,
        "remedy": None,
        "severity": Severity.ERROR if kind == Kind.NOT_FINITE else severity,
    }
