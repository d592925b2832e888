"""The commands and their flags."""

import argparse
import re
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from bayesmix import datasets
from bayesmix.cli import commands
from bayesmix.cli.models import FAMILIES
from bayesmix.fitting.arguments import ENGINES

_EXAMPLES = """examples:
  bayesmix fit penguins -k 3
  bayesmix fit data.csv -k 1-6 --columns height,weight --out results
  bayesmix predict results/fit.nc new.csv
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="bayesmix",
        description="Fit Bayesian mixture models to tables.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"bayesmix {version('bayesmix')}")
    verbs = parser.add_subparsers(required=True, metavar="{fit,predict,summary}")
    data_help = (
        f"a CSV, TSV, Parquet or xlsx file, a folder of Parquet, or a shipped data set: {', '.join(datasets.__all__)}"
    )

    fit = verbs.add_parser("fit", help="fit a mixture, and print what it found")
    fit.set_defaults(command=commands.fit)
    fit.add_argument("data", help=data_help)
    _add_model_flags(fit)
    fit.add_argument("--out", type=Path, metavar="DIR", help="write fit.nc, assignments.csv and report.html here")

    predict = verbs.add_parser("predict", help="assign new rows with a saved fit")
    predict.set_defaults(command=commands.predict)
    predict.add_argument("fit", type=Path, help="a saved fit, or the folder that --out wrote")
    predict.add_argument("data", help=data_help)
    predict.add_argument("--out", type=Path, metavar="FILE", help="write CSV or .parquet here, not to standard output")

    summary = verbs.add_parser("summary", help="print a saved fit, with every parameter")
    summary.set_defaults(command=commands.summary)
    summary.add_argument("fit", type=Path, help="a saved fit, or the folder that --out wrote")

    for verb in (fit, predict):
        verb.add_argument("--force", action="store_true", help="overwrite earlier results")
        which = verb.add_mutually_exclusive_group()
        which.add_argument("--columns", nargs="+", metavar="A,B", help="the columns to use (default: all)")
        which.add_argument("--drop", nargs="+", metavar="A,B", help="the columns to leave out")
        _add_file_flags(verb)
    for verb in (fit, predict, summary):
        verb.add_argument("--model", type=Path, metavar="FILE.py", help="run this file, and use its NumPyro `model`")
        verb.add_argument("--traceback", action="store_true", help="show where an error came from")
    return parser


def _add_model_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-k", type=_components, help="components: a number (3), a range to compare (1-6), or auto")
    parser.add_argument(
        "--family",
        action="append",
        metavar="[A,B=]NAME",
        help=f"for all columns, or for those named; may be repeated. One of {', '.join(FAMILIES)}, with its option "
        "after a colon, as in gaussian:diag or binomial:10 (default: chosen from the columns)",
    )
    parser.add_argument("--engine", choices=list(ENGINES), type=str.lower, help="default: nuts, or gibbs for -k auto")
    parser.add_argument("--draws", type=int, metavar="N", help="posterior draws from each chain")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")


def _add_file_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the file")
    group.add_argument("--index", metavar="COLUMN", help="the column that names the rows (default: number them from 1)")
    group.add_argument("--sep", "--separator", metavar="CHAR", help="the separator, or 'tab' (default: detected)")
    group.add_argument("--decimal", choices=[".", ","], default=".", metavar="CHAR", help="the decimal mark: . or ,")
    group.add_argument("--encoding", default="utf-8", metavar="NAME", help="such as cp1252, utf-16 or cp949")
    group.add_argument("--na", action="append", default=[], metavar="TEXT", help="a further mark for a missing cell")
    group.add_argument("--skip", type=int, default=0, metavar="N", help="how many lines lie above the header")
    group.add_argument("--header", action=argparse.BooleanOptionalAction, help="whether the first row holds names")
    group.add_argument("--sheet", metavar="NAME", help="the sheet of a workbook that has several")


def _components(text: str) -> range | str:
    if text.lower() == "auto":
        return "auto"
    ends = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    if not ends or not 1 <= int(ends[1]) <= int(ends[2] or ends[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 up, a rising range such as 1-6, or auto")
    return range(int(ends[1]), int(ends[2] or ends[1]) + 1)
