"""The library words its remedies as Python. This words them as flags."""

import re
import shlex
from collections.abc import Callable

from bayesmix.cli.arguments import FAMILIES

_QUOTED = r"""(?:'[^']*'|"[^"]*")"""
_FAMILY = rf"(?:bm\.)?(?P<kind>{'|'.join(FAMILIES.values())})\((?P<option>[^()]*)\)"
_REGRESSION = rf"Regression\((?P<formula>{_QUOTED})(?:, {_FAMILY})?\)"
_BESIDE = " (name the other columns with --columns)"
# What comes before a model that is advised, and not before one that is only described.
_ADVICE = r"(?:(?<=[Uu]se )|(?<=give it )|(?<=\bor )|(?<=such as )|(?<=real, ))"
_ENGINE_FLAGS = "draws", "warmup", "starts"
_ANY_COLUMN = "COLUMN"

# What a message says, and what it should say here. {column} is the one that the message is about.
_PHRASES = {
    "Drop it, or make it the index": "Leave it out with --drop {column}, or name the rows by it with --index {column}",
    "Drop it": "Leave it out with --drop {column}",
    "Drop one,": "Leave one out with --drop,",
    "drop one of the two": "leave one out with --drop",
    " or give it the dtype 'category'": "",
    "Correct or blank it": "Correct it, or if it marks a gap, give it to --na",
    "correct or blank it": "correct it, or give it to --na",
    "Read the file with its decimal mark": "Name the decimal mark with --decimal",
    "Recode it, blank it,": "Recode it, give it to --na,",
    "give it --family": "use --family",
    " through Columns": "",
    "different blocks of Columns": "different --family flags",
    "a block of its own in Columns": "a --family flag of its own",
    "Use Columns to give each size its own Categorical": "Give each size a --family A,B=categorical of its own",
    "; bm.select compares the choices": "; a range such as -k 1-6 compares the choices",
    "compare fixed K by bm.select": "compare a range such as -k 1-6",
    "Compare several with bm.select(..., survey=)": "Compare several with a range such as -k 1-6",
    'Mixture("auto")': "-k auto",
    "a bm.Mixture": "a built-in model",
    "If so, Ordinal() models": "If so, --family A,B=ordinal models",
    "Use Columns to give joint=True": "Give --family A,B=categorical:joint",
    "pd.Categorical(column, categories=[...], ordered=True)": "--levels",
    "LogNormal(), Gamma() or --family weibull": "lognormal, gamma or weibull",
    "read best.diagnostics": "read its verdict",
    "best.merge()": "--merge",
    "more in .table": "more in --json",
    "Select among models such as [bm.Mixture(k, family) for k in range(1, 6)]": "Give a range, such as -k 1-6",
    "Ask for more draws:": "Ask for more --draws:",
    " in a block of Columns": _BESIDE,
    " If it is a class of its own, add a PointMass.": "",
    'random_covariance="common"': "--random-covariance common",
    "random_covariance and nodes are": "--random-covariance is",
    "Raise K": "Raise -k",
    "try another K": "try another -k",
    "fewer components": "a smaller -k",
    " or tighter priors": "",
    "Run more chains": "Run more chains, with --option chains=8",
    "more draws and a longer warm-up": "more --draws and a longer --warmup",
    "max_components (or lengthen a k_prior list)": "--max-components",
    "k_prior and max_components are": "--max-components is",
    ", and see diagnostics.optima": "",
    "Look at each chain, weight them with fit.stack_chains(),": "Look at each chain in the report,",
    "fit.local_dependence() lists every pair": "The report that --out writes lists the pairs",
    "n_clusters() gives the rest": "the rest are listed below",
    "summary() has": "`bayesmix summary` has",
    "Pass refit=True to loo or bm.compare to leave them out exactly, or use": "Use",
    'bm.compare(fits, "kfold")': "--criterion kfold",
    "convert it with np.radians": "multiply it by pi / 180",
    "Leave bootstrap out": "Leave --bootstrap out",
    "as in bm.load(path, model), or with --model on the command line": "with --model",
    "as in bm.load(path, model)": "with --model",
    "Fits are written by fit.save(path)": "Fits are written by `bayesmix fit --out`",
    "groups= to bm.fit": "--groups",
    "groups=": "--groups",
    "survey=bm.Survey(column)": "the column to --weights",
    "Compare several with bm.select": "Compare several with a range such as -k 1-6",
    "survey=": "A survey design",
    "sample_weight": "--frequencies",
    "labels name their": "--labels name their",
    "labels has": "--labels has",
    "used by Gated": "used by --gated",
    "for Gated": "for --gated",
}
_PHRASE = re.compile("|".join(map(re.escape, sorted(_PHRASES, key=len, reverse=True))))


def with_flags(message: str) -> str:
    """Each sentence is taken to be about the column that was named last."""
    pieces = []
    for piece in re.split(r"(?<=[.\n])(?=\s*Column )", message):
        named = re.match(rf"\s*Column ({_QUOTED})(?!,| and )", piece)
        column = named[1][1:-1] if named else _ANY_COLUMN
        pieces.append(_translated(piece, column))
    return "".join(pieces)


def _translated(text: str, column: str) -> str:
    rules: dict[str, Callable[[re.Match[str]], str]] = {
        rf"the block \((?P<columns>{_QUOTED}(?:, {_QUOTED})+)\): {_FAMILY} in Columns": _block,
        rf"the block {_QUOTED}: {_REGRESSION} in Columns": lambda match: _regression(match) + _BESIDE,
        rf"{_ADVICE}{_REGRESSION}": _regression,
        r"wrap the column's family, as in Censored\(Gaussian\(\), (?P<bounds>[^()]*)\)": _censored,
        rf"{_ADVICE}{_FAMILY}": (lambda match: _family(match, None if column == _ANY_COLUMN else column)),
        rf"{_FAMILY}(?= would )": lambda match: _family(match, None),
        r"(?:engine=)?(?:bm\.)?(?P<engine>EM|NUTS|SVI|Gibbs)\((?P<options>\w+=[^()]*)\)": _engine,
        r'(?:\bengine|\bbackend|\bcriterion)="[\w-]+"': lambda match: "--" + match[0].replace('="', " ")[:-1],
    }
    for pattern, rule in rules.items():
        text = re.sub(pattern, rule, text)
    return _PHRASE.sub(lambda match: _PHRASES[match[0]].format(column=shlex.quote(column)), text)


def _family(match: re.Match[str], columns: str | None) -> str:
    option = (
        "joint" if match["option"] == "joint=True" else match["option"].split(",")[0].rpartition("=")[2].strip("'\"")
    )
    name = ":".join(filter(None, [match["kind"].lower(), option]))
    return f"--family {shlex.quote(name if columns is None else f'{columns}={name}')}"


def _block(match: re.Match[str]) -> str:
    return _family(match, ",".join(name[1:-1] for name in re.findall(_QUOTED, match["columns"])))


def _regression(match: re.Match[str]) -> str:
    formula = match["formula"][1:-1]
    response = formula.partition("~")[0].strip(" `")
    family = f" {_family(match, response)}" if match["kind"] else ""
    return f"--regression {shlex.quote(formula)}{family}"


def _censored(match: re.Match[str]) -> str:
    named = re.search(f"column ({_QUOTED})", match.string)
    column = named[1][1:-1] if named else _ANY_COLUMN
    bounds = dict(re.findall(r"(lower|upper)=['\"]?([^,'\"]*)", match["bounds"]))
    return "use --censored " + shlex.quote(f"{column}={bounds.get('lower', '')}:{bounds.get('upper', '')}")


def _engine(match: re.Match[str]) -> str:
    options = re.findall(r"(\w+)=['\"]?([^,'\"]*)", match["options"].replace("...", "N"))
    flags = (f"--{name} {value}" if name in _ENGINE_FLAGS else f"--option {name}={value}" for name, value in options)
    return " ".join([f"--engine {match['engine'].lower()}", *flags])
