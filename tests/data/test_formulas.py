"""Formulas mean what they mean in formulaic, and a plain one runs no code but the allowed functions."""

import builtins
import random
import sys
import warnings
from contextlib import contextmanager, suppress

import formulaic
import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.data.formulas.design import Design
from bayesmix.data.formulas.formula import parse

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.uniform(1, 5, (30, 4)), columns=["x", "w", "my x", "1"])
TABLE = TABLE.assign(g=pd.Categorical(list("abc") * 10), n=np.arange(30) % 4)

ORDINARY = [
    "x + w + x:w - 1",
    "(x + w + g) ** 2",
    "g / x + w %in% g",
    "0 + C(g):x + 2:w",
    "C(g, contr.sum) * scale(x) + C(n, Treatment(2))",
    "C(g, Sum) + standardize(w) + center(`my x`)",
    "bs(x, df=4) + cr(w, df=3) + cc(`my x`, df=3)",
    "poly(x, 2) + np.log(w) + exp(-x) + {x * w ** 2}",
    "I(x > 2) + C(np.where(w > 3, 'high', 'low')) + hashed(g, 3) + I(n % 2)",
    "(x + w + g) ^ 2 + I((x > 2) ^ (w > 3))",
    "Q('my x') + I(Q('my x') * `w`)",
    "I(x - x.mean()) + I(w > w.median()) + x.apply(lambda x: x ** 2) + I(x / len(x))",
]


@pytest.mark.parametrize("formula", ORDINARY)
def test_names_and_values_are_formulaics(formula):
    design, expected = (
        Design.learn(formula, TABLE),
        formulaic.model_matrix(formula, TABLE, context={}, na_action="ignore"),
    )
    assert design.names == list(expected.columns)
    np.testing.assert_allclose(design.matrix(TABLE)[:, :-1], expected)
    np.testing.assert_allclose(design.matrix(TABLE[7:8])[:, :-1], expected[7:8], atol=1e-12)
    assert parse(formula).is_plain == (formula is not ORDINARY[-1])


def test_columns_may_have_the_names_of_other_things():
    table = TABLE.assign(**{"log(x)": TABLE["w"], "C": TABLE["n"], "class": TABLE["x"]})
    design = Design.learn("`1` + `log(x)` + log(x) + I(C) + I(-`class`)", table)
    expected = [np.ones(30), table["1"], table["w"], np.log(table["x"]), table["n"], -table["x"]]
    np.testing.assert_allclose(design.matrix(table)[:, :-1].T, expected)
    assert parse("Q('my y') ~ x").response == "my y"


def test_a_transform_that_occurs_twice_remembers_twice():
    design = Design.learn("0 + I(center(x) * center(x))", TABLE)
    np.testing.assert_allclose(design.matrix(TABLE[:3])[:, 0], (TABLE["x"][:3] - TABLE["x"].mean()) ** 2)


@pytest.mark.parametrize(
    "term",
    ["x.rank()", "x.cumsum()", "lag(x)", "np.sort(x)", "I(x.groupby(g).transform('mean'))", "np.arange(30)"],
)
def test_a_term_that_reads_other_rows_is_refused(term):
    with pytest.raises(bm.BayesmixError, match=r"other rows.*center\(\)"):
        Design.learn(term, TABLE)


ATOMS = ["x", "w", "g", "`my x`", "Q('my x')", "1", "2.5", "'a'", "np.pi", "[1, 2]", "contr.sum", "np", "None"]
FUNCTIONS = ["I", "C", "log", "center", "scale", "poly", "bs", "np.add", "np.where", "abs", "offset", "hashed", "Q"]
OPTIONS = ["_state", "_context", "out", "df", "levels", "contrasts", "hash_func", "dtype"]
PAYLOADS = [
    *("canary()", "`canary`()", "x.canary()", "__import__('this')", "open('canary')", "np.load('canary')"),
    *("eval('canary()')", "(lambda: canary())()", "[canary() for _ in x]", "f'{canary()}'", "(I := canary)()"),
    *("x.apply(canary)", "np.frompyfunc(canary, 1, 1)(x)", "x.__class__", "contr.mro()", "\uff43anary()", "canary"),
]
DISGUISES = [
    *("{}", "('`' == {} == '`')", '("`" == {} == "`")', "('\\'`' == {} == '`')", "('''`'`''' == {} == '`')"),
    *("""'"]) or {} or (["'""", """'") or {} or ("'""", """'\\\\"+str({})+"'""", "`'` + {} + `'`", "x #`\n + {} #`\n"),
]
NOISE = "`'\"\\(){}[]%~|#\n,"


def expression(rng, depth):
    def inner():
        return expression(rng, depth - 1)

    if depth == 0:
        return rng.choice(DISGUISES).format(rng.choice(PAYLOADS)) if rng.random() < 0.25 else rng.choice(ATOMS)
    forms = [
        lambda: f"{rng.choice(FUNCTIONS)}({inner()})",
        lambda: f"{rng.choice(FUNCTIONS)}({inner()}, {rng.choice(['', rng.choice(OPTIONS) + '='])}{inner()})",
        lambda: f"I({inner()} {rng.choice(['+', '*', '==', '**', '%'])} {inner()})",
    ]
    return rng.choice(forms)()


def generated(rng):
    left = rng.choice(["y", "y", "y", expression(rng, 1)])
    text = f"{left} ~ " + rng.choice(["+", ":", "-"]).join(expression(rng, rng.choice([1, 1, 2])) for _ in range(2))
    for _ in range(rng.choice([0, 0, 0, 1, 2])):
        place = rng.randrange(len(text))
        text = text[:place] + rng.choice(NOISE) + text[place:]
    return text


class Audit:
    """Records what the interpreter reports while it is on. A hook can't be removed, so there is one."""

    events = None

    def __call__(self, event, arguments):
        if self.events is None:
            return
        harmless = event == "exec" and arguments[0].co_filename == "<formula>"
        if event.startswith(("open", "import", "exec", "os.", "subprocess.", "socket.", "ctypes.")) and not harmless:
            self.events.append((event, arguments[:1]))

    @contextmanager
    def recording(self):
        self.events = events = []
        try:
            yield events
        finally:
            self.events = None


def test_nothing_that_passes_as_plain_imports_opens_or_calls_anything_else(monkeypatch):
    audit, rng, outcomes = Audit(), random.Random(0), []
    sys.addaudithook(audit)
    monkeypatch.setattr(
        "bayesmix.data.formulas.design.require_memory", lambda *_, **__: None
    )  # it reads the system's files
    for owner in (builtins, pd.Series):
        monkeypatch.setattr(owner, "canary", lambda *_: sys.audit("os.canary"), raising=False)

    def attempt(text, check=True):
        with audit.recording() as events, warnings.catch_warnings(action="ignore"), suppress(bm.BayesmixError):
            outcomes.append("unread")
            outcomes[-1] = "plain" if parse(text).is_plain else "not plain"
            if outcomes[-1] == "plain" or not check:
                Design.learn(text, TABLE.assign(canary=1.0)).matrix(TABLE.assign(canary=1.0))
                outcomes[-1] = "evaluated"
        # Python looks for the source of a syntax error under the name that it gave the text.
        return [event for event in events if event != ("open", ("<unknown>",))]

    assert attempt("y ~ I(x + ('`' == canary() == '`'))", check=False)[-1][0] == "os.canary"
    for text in (generated(rng) for _ in range(1500)):
        # The libraries import parts of themselves on first use, which a second attempt doesn't repeat.
        if events := attempt(text):
            assert not [event for event in events if "canary" in str(event) or "'this'" in str(event)], text
            assert attempt(text) == [], text
    assert min(map(outcomes.count, ["unread", "not plain", "plain", "evaluated"])) >= 20


@pytest.mark.parametrize("term", ["I(x^2)", "I(n^2)", "np.log(I(n ^ 2) + 1)", "{n^2}", "poly(2^n, 2)", "I(x * (10^3))"])
def test_a_caret_between_numbers_is_refused_for_two_stars(term):
    with pytest.raises(bm.ModelError, match=r"not a power.*I\(t\*\*2\)"):
        Design.learn(term, TABLE)
