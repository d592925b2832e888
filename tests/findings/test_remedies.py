"""A remedy that is applied, in Python or as the flags in its message, removes its finding."""

import shlex
from typing import get_args

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.findings import Drop, Remedy, UseFamily
from bayesmix.text import for_shell, render
from benchmarks import verdict_tables
from tests.cli import run_json
from tests.helpers import blobs
from tests.remedies import Call, applied

RNG = np.random.default_rng(0)
TWO = pd.DataFrame(blobs([[0, 0], [6, 6]], 150), columns=["x", "y"]).sample(frac=1, random_state=0, ignore_index=True)
VISITS = pd.DataFrame({"id": np.repeat(np.arange(60), 5), "t": np.tile(np.arange(5), 60)})
VISITS["y"] = VISITS["t"] + 2 * RNG.normal(size=60)[VISITS["id"]] + RNG.normal(size=300)
ECHOED = TWO.assign(z=TWO["x"] + 0.2 * RNG.normal(size=300))
TAILED = pd.DataFrame(RNG.normal(size=(600, 2)) / np.sqrt(RNG.chisquare(2, (600, 1)) / 2), columns=["x", "y"])
TAILED[400:] += 4

# The kind of finding, the call that has it, and the same call as flags.
FAULTS = {
    "identifier": (Call(bm.Mixture(2), TWO.assign(n=np.arange(300)), "em"), None),  # the shell sets it aside itself
    "code": (Call(bm.Mixture(2), TWO.assign(x=TWO["x"].mask(TWO.index < 30, -99.0)), "em"), None),
    "dependence": (Call(bm.Mixture(2, bm.Gaussian("diag")), ECHOED, "em"), "-k 2 --engine em --family gaussian:diag"),
    "family": (Call(bm.Mixture(2), TAILED, "em"), "-k 2 --engine em"),
    "pile": (Call(bm.Mixture(2), TWO[["x"]].clip(upper=6.5), "em"), "-k 2 --engine em"),
    "correlated": (
        Call(bm.Mixture(1, bm.Regression("y ~ t")), VISITS, "em", {"groups": "id"}),
        "-k 1 --engine em --groups id --regression 'y ~ t'",
    ),
    "mixing": (Call(bm.Mixture(2), TWO, bm.NUTS(draws=20)), "-k 2 --engine nuts --draws 20"),
    "twins": (Call(bm.Mixture(2), pd.DataFrame({"x": RNG.normal(size=300)}), "gibbs"), "-k 2 --engine gibbs"),
}


@pytest.fixture(scope="module", params=FAULTS)
def fault(request):
    call, flags = FAULTS[request.param]
    fit = call.fit()
    return call, flags, fit, next(finding for finding in fit.diagnostics.findings if finding.kind == request.param)


def test_in_python(fault):
    call, _, fit, finding = fault
    assert render(finding.remedy.text) in finding.message or finding.kind in ("twins", "mixing")
    mended = applied(finding.remedy, call, fit).fit().diagnostics
    assert mended.ok and not mended.has(finding.kind), mended


def test_as_flags(fault, tmp_path):
    call, flags, _, finding = fault
    if flags is None:
        pytest.skip("the command deals with it before the fit")
    call.data.to_csv(path := tmp_path / "table.csv", index=False)
    worded = render(for_shell(finding.remedy.text))
    before, change = shlex.split(flags), shlex.split(worded[worded.index("-") :])
    if change[0] == "--regression":
        before = before[:-2]
    kinds = [
        [found["kind"] for found in run_json("fit", path, *words)["findings"]]
        for words in (shlex.split(flags), [*before, *change])
    ]
    assert finding.kind in kinds[0] and finding.kind not in kinds[1]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3 * len(verdict_tables.FAULTS)))
def test_following_the_advice_never_goes_in_a_circle(seed):
    case = verdict_tables.pair(seed)[2]
    call, followed = Call(case.model, case.data, case.engine, {"groups": case.groups}), []
    while (problems := (fit := call.fit()).diagnostics.problems) and (remedy := problems[0].remedy):
        assert remedy not in followed and len(followed) < 5, followed
        call, followed = applied(remedy, call, fit), [*followed, remedy]


def test_every_kind_of_remedy_is_tried():
    tried = {type(one.remedy) for call, _ in FAULTS.values() for one in call.fit().diagnostics.findings}
    assert tried >= set(get_args(Remedy))


@pytest.mark.parametrize("name", ["sample_weight", "Raise K", "who's groups=", "Drop it"])
def test_a_columns_name_is_never_reworded(name):
    assert shlex.split(render(for_shell(Drop((name,)).text)).partition("with ")[2]) == ["--drop", name]
    assert shlex.split(render(for_shell(UseFamily((name,), "Poisson").text))) == ["--family", f"{name}=poisson"]


def test_a_form_of_student_t_is_not_taken_for_its_df(tmp_path):
    remedy, family = UseFamily((), "StudentT", "diag"), bm.StudentT(covariance="diag")
    assert eval(remedy.code, vars(bm.families)) == family
    TWO.to_csv(path := tmp_path / "table.csv", index=False)
    flags = shlex.split(render(for_shell(remedy.text)))
    assert repr(family) in run_json("fit", path, "-k", "2", "--engine", "em", *flags)["model"]
