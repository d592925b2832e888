"""The commands and their flags."""

import argparse
import re
from operator import attrgetter
from pathlib import Path
from typing import Any, NoReturn

from bayesmix import __version__, datasets

_CONTINUOUS = (
    "Gaussian",
    "StudentT",
    "SkewNormal",
    "SkewT",
    "Factors",
    "LogNormal",
    "Gamma",
    "Weibull",
    "Beta",
    "VonMises",
)
_DISCRETE = "Bernoulli", "Categorical", "Ordinal", "Poisson", "NegativeBinomial", "Binomial", "Multinomial"
FAMILIES = {name.lower(): name for name in (*_CONTINUOUS, *_DISCRETE, "LatentTrait")}

_EXAMPLES = """examples:
  bayesmix fit penguins
  bayesmix fit data.csv -k 1-6 --columns height,weight --out results
  bayesmix fit survey.sav --index id --family ordinal --predictors age,sex --outcomes income --out results
  bayesmix fit visits.xlsx -k 1-4 --regression 'weight ~ day + (1 + day | animal)'
  bayesmix fit panel.csv -k 3 --groups id --time wave --out results
  bayesmix predict results/fit.nc new.csv
"""
_DATA = (
    "a text table, a workbook, a file of SPSS, Stata or SAS, a Parquet file or folder, or a shipped data set: "
    + ", ".join(datasets.__all__)
)
_SAVED = "a saved fit, or the folder that --out wrote"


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
    parser.add_argument("--version", action="version", version=f"bayesmix {__version__}")
    verbs = parser.add_subparsers(required=True, metavar="{fit,predict,summary}")

    def verb(name: str, takes: str, meaning: str) -> argparse.ArgumentParser:
        own = verbs.add_parser(name, help=meaning, usage=f"%(prog)s {takes} [options]")
        own.set_defaults(command=attrgetter(name))  # of the module `commands`
        return own

    fit = verb("fit", "data", "fit a mixture, and print what it found")
    fit.add_argument("data", help=_DATA)
    _add_column_flags(fit)
    _add_model_flags(fit.add_argument_group("the model"))
    _add_structure_flags(fit.add_argument_group("classes over time, across groups and within units"))
    _add_row_flags(fit.add_argument_group("what is known of the rows"))
    _add_class_flags(fit.add_argument_group("about the classes"))
    _add_engine_flags(fit.add_argument_group("fitting"))
    results = fit.add_argument_group("results")
    results.add_argument("--out", type=Path, metavar="DIR", help="write fit.nc, report.html and the tables here")
    results.add_argument("--format", choices=["csv", "parquet", "xlsx"], default="csv", help="of the tables")
    results.add_argument("--show-rows", action="store_true", help="put single rows, with their IDs, in report.html")

    predict = verb("predict", "fit data", "assign new rows with a saved fit")
    predict.add_argument("fit", type=Path, help=_SAVED)
    predict.add_argument("data", help=_DATA)
    _add_column_flags(predict)
    predict.add_argument("--out", type=Path, metavar="FILE", help="a .csv, .tsv, .parquet or .xlsx file to write")

    summary = verb("summary", "fit", "print a saved fit, with every parameter")
    summary.add_argument("fit", type=Path, help=_SAVED)

    for group in (results, predict):
        group.add_argument("--force", action="store_true", help="overwrite earlier results")
    for group in (results, predict, summary):
        group.add_argument("--prob", type=_mass, default=0.89, help="the mass of the intervals (default: 0.89)")
        group.add_argument("--json", action="store_true", help="print JSON, for scripts")
        group.add_argument("--strict", action="store_true", help="exit with status 3 if the fit is not ok")
    for own in (fit, predict):
        _add_file_flags(own.add_argument_group("reading the file, where it is in doubt"))
    for own in (fit, predict, summary):
        own.add_argument("--model", type=Path, metavar="FILE.py", help="run this file, and use its NumPyro `model`")
        own.add_argument("--traceback", action="store_true", help="show where an error came from")
    return parser


def fits_one_model(options: argparse.Namespace) -> bool:
    """Otherwise `fit` chooses among several."""
    return bool(options.model) or options.k == "auto" or (options.k is not None and len(options.k) == 1)


def _add_column_flags(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--columns", nargs="+", metavar="A,B", help="the columns to use; A:Z is all from A to Z")
    which.add_argument("--drop", nargs="+", metavar="A,B", help="the columns to leave out")
    parser.add_argument("--index", metavar="COLUMN", help="the column of row IDs (default: number the rows from 1)")


def _add_model_flags(group: Any) -> None:
    group.add_argument(
        "-k",
        type=_components,
        help="components: a number (3), a range to compare (1-6), or auto for a posterior over K (default: choose K, "
        "and the family too if no flag gives it)",
    )
    group.add_argument(
        "--family",
        action="append",
        default=[],
        metavar="[A,B=]NAME",
        help=f"for all columns, or for those named; may be repeated. One of {', '.join(FAMILIES)}, with its option "
        "after a colon: gaussian:diag, gaussian:VEV, factors:2, categorical:joint, binomial:10, "
        "latenttrait:ordinal",
    )
    group.add_argument(
        "--levels",
        action="append",
        default=[],
        metavar="A,B=LOW,..,HIGH",
        help="the order of answers that are words, as in 'q1:q9=never,at times,often'",
    )
    group.add_argument(
        "--censored",
        action="append",
        default=[],
        metavar="A,B=LOW:HIGH",
        help="values at or past a bound are censored. A bound is a number, a column or blank, as in y=0: or t=:end",
    )
    group.add_argument(
        "--event",
        action="append",
        default=[],
        metavar="TIME=STATUS",
        help="the column STATUS is 1 where TIME is exact, and 0 where it is a lower limit, as in survival data. "
        "TIME may be one of the --outcomes",
    )
    group.add_argument(
        "--truncated",
        action="append",
        default=[],
        metavar="A,B=LOW:HIGH",
        help="rows outside these bounds were never seen. A bound is a number, a column or blank, as in time=entry:",
    )
    group.add_argument(
        "--binned",
        action="append",
        default=[],
        metavar="NAME=LOW:HIGH",
        help="a value, called NAME, that is known only to lie between two columns. Counts go to --frequencies",
    )
    group.add_argument(
        "--errors",
        action="append",
        default=[],
        metavar="A=SD|A,B=CORR",
        help="the column that holds the sd of A's known errors, or the correlation of A's and B's",
    )
    group.add_argument(
        "--regression",
        action="append",
        default=[],
        metavar="FORMULA",
        help="such as 'y ~ x + C(g)', or with random effects 'y ~ t + (1 + t | id)'. --family is the response's",
    )
    group.add_argument("--shared", action="append", default=[], metavar="TERM", help="a term common to all classes")
    group.add_argument(
        "--random-covariance", choices=["common", "proportional", "separate"], help="of the classes' random effects"
    )
    group.add_argument("--nodes", type=int, metavar="N", help="of the integral over a trait or random effects")
    group.add_argument("--sigma-by", metavar="COLUMN", help="waves, each with its own residual variance")
    group.add_argument("--proportional-hazards", action="store_true", help="for a regression with a Weibull response")
    group.add_argument(
        "--dependent", type=int, metavar="N", help="only N classes have the traits and joint blocks of --family"
    )
    group.add_argument("--gated", metavar="A,B", help="class predictors, or their formula, as part of the model")
    group.add_argument("--max-components", type=int, metavar="N", help="the most that -k auto allows (default: 20)")


def _add_structure_flags(group: Any) -> None:
    group.add_argument("--time", metavar="COLUMN", help="a class for each row, in a Markov chain within --groups")
    group.add_argument("--transitions", metavar="A,B", help="what the transitions vary with, such as 'C(wave)'")
    group.add_argument("--initial", metavar="A,B", help="what the first class varies with")
    group.add_argument("--by", metavar="COLUMN", help="known groups, each with its own class sizes")
    group.add_argument(
        "--varying", nargs="*", metavar="A,B", help="the columns that differ by group too, or with none named, all"
    )
    group.add_argument("--nested", metavar="COLUMN", help="units, such as schools, that have classes of their own")
    group.add_argument("--n-classes", type=int, metavar="N", help="of those units (default: 2)")


def _add_row_flags(group: Any) -> None:
    group.add_argument("--groups", metavar="COLUMN", help="each row's subject; without --time its rows share a class")
    group.add_argument("--labels", metavar="COLUMN", help="the class of the rows where it is known")
    group.add_argument("--frequencies", metavar="COLUMN", help="how many times each row counts")
    group.add_argument("--weights", metavar="COLUMN", help="a survey's sampling weights, on any scale")
    group.add_argument("--strata", metavar="COLUMN", help="a survey's strata")
    group.add_argument("--psu", metavar="COLUMN", help="a survey's clusters, or primary sampling units")
    group.add_argument("--sandwich", action="store_true", help="robust standard errors, as Mplus's MLR gives")


def _add_class_flags(group: Any) -> None:
    group.add_argument("--predictors", metavar="A,B", help="class predictors, or their formula, tested after the fit")
    group.add_argument("--outcomes", "--distal", nargs="+", metavar="A,B", help="distal outcomes to compare by class")
    group.add_argument("--adjust", metavar="A,B", help="covariates, or their formula, to adjust the outcomes for")
    group.add_argument(
        "--reference", metavar="CLASS", help="the class that odds and hazards are against (default: the first)"
    )
    group.add_argument(
        "--accuracy",
        nargs="?",
        const="",
        metavar="CLASS",
        help="read yes/no columns as tests for this class (default: the one with most positive results)",
    )
    group.add_argument("--bootstrap", type=int, default=0, metavar="N", help="test each K against K - 1, with N draws")
    group.add_argument(
        "--merge", nargs="?", type=int, const=0, metavar="N", help="join components into clusters, or down to N"
    )
    group.add_argument("--names", metavar="A,B", help="names for the classes, in their order")


def _add_engine_flags(group: Any) -> None:
    group.add_argument(
        "--engine", choices=["nuts", "svi", "em", "gibbs"], type=str.lower, help="default: nuts, or gibbs if faster"
    )
    group.add_argument(
        "--criterion",
        metavar="NAME",
        help="compare by loo, waic, kfold or evidence; with EM bic, aic or icl. lrt tests --varying",
    )
    group.add_argument("--draws", type=int, metavar="N", help="posterior draws from each chain")
    group.add_argument("--warmup", type=int, metavar="N", help="steps before the draws that are kept")
    group.add_argument("--starts", type=int, metavar="N", help="starts of the search for the best optimum")
    group.add_argument(
        "--option",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="any other option of the engine, such as chains=8, target_accept=0.95 or map=true",
    )
    group.add_argument("--backend", choices=["auto", "native", "xla"], default="auto", help="default: auto")
    group.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")


def _add_file_flags(group: Any) -> None:
    group.add_argument("--sep", "--separator", metavar="CHAR", help="the separator, or 'tab'")
    group.add_argument("--decimal", choices=[".", ","], metavar="CHAR", help="the decimal mark: . or ,")
    group.add_argument("--encoding", metavar="NAME", help="such as cp1252, utf-16 or cp949")
    group.add_argument("--na", action="append", default=[], metavar="TEXT", help="a further mark for a missing cell")
    group.add_argument(
        "--not-na", action="append", default=[], metavar="[A,B=]TEXT", help="an answer that looks like one: region=NA"
    )
    group.add_argument("--skip", type=int, metavar="N", help="how many lines lie above the header")
    group.add_argument("--header", action=argparse.BooleanOptionalAction, help="whether the first row holds names")
    group.add_argument("--sheet", metavar="NAME", help="the sheet of a workbook that has several")


def _components(text: str) -> range | str:
    if text.lower() == "auto":
        return "auto"
    ends = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    if not ends or not 1 <= int(ends[1]) <= int(ends[2] or ends[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 up, a rising range such as 1-6, or auto")
    return range(int(ends[1]), int(ends[2] or ends[1]) + 1)


def _mass(text: str) -> float:
    if not re.fullmatch(r"0?\.\d*[1-9]\d*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number between 0 and 1, such as 0.95")
    return float(text)
