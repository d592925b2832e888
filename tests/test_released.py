"""Programs written against a release keep working: its import paths, names, arguments and flags."""

import inspect
import pkgutil
from pathlib import Path

import pytest

from bayesmix.cli.arguments import build_parser

LINES = Path(__file__).with_name("released.txt").read_text(encoding="utf-8").splitlines()
RELEASED = [line.removesuffix(")").partition("(") for line in LINES if not line.startswith("#")]


def test_released_names_can_be_imported():
    for path, _, _ in RELEASED:
        pkgutil.resolve_name(path)


def test_released_calls_still_fit_the_signatures():
    for path, _, arguments in (entry for entry in RELEASED if entry[1]):
        signature = inspect.signature(pkgutil.resolve_name(path))
        positional, _, keywords = (part.replace(",", " ").split() for part in arguments.partition("*"))
        in_order = [name for name, one in signature.parameters.items() if one.kind is one.POSITIONAL_OR_KEYWORD]
        assert in_order[: len(positional)] == [name.removesuffix("?") for name in positional], path
        assert {name.removesuffix("?") for name in keywords} <= set(signature.parameters), path
        signature.bind(**{name: None for name in (*positional, *keywords) if not name.endswith("?")})


READING = "--index i --sep ; --decimal , --encoding cp1252 --na ? --skip 1 --sheet s --force --model m.py --traceback"


@pytest.mark.parametrize(
    "command",
    [
        f"fit d.csv -k 1-6 --columns a,b --family poisson --engine em --draws 9 --seed 1 --out o --header {READING}",
        "fit d.csv -k auto --drop a --no-header --separator tab",
        f"predict fit.nc d.csv --out o.csv --drop a {READING}",
        "summary fit.nc --model m.py --traceback",
    ],
    ids=lambda command: command.split()[0],
)
def test_released_flags_are_accepted(command):
    assert callable(build_parser().parse_args(command.split()).command)
