"""A small fit of every kind, and what it predicts.

The files in `format_1` and `format_2` are permanent: every release must open them, so never write one again.
`python -m tests.saved` adds a file for each kind that has none yet, and for any kinds that are named after it.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from scipy import sparse

import bayesmix as bm
from bayesmix import findings
from tests.helpers import checked_fit

FOLDER = Path(__file__).parent / "format_1"
NEWEST = FOLDER.with_name("format_2")
FILES = sorted(FOLDER.parent.glob("format_*/*.nc"))
TABLE = pd.read_csv(Path(__file__).parent / "table.csv")
_FEW = {"draws": 6, "chains": 2, "warmup": 20}


def program(x, n_components=2):
    pi = numpyro.sample("pi", dist.Dirichlet(np.ones(n_components)))
    with numpyro.plate("component", n_components):
        mu = numpyro.sample("mu", dist.Normal(0, 5))
    with numpyro.plate("row", len(x)):
        z = numpyro.sample("z", dist.Categorical(pi))
        numpyro.sample("x", dist.Normal(mu[z], 1), obs=x)


class Waiting(bm.Family):
    def parameters(self):
        return {"rate": bm.Parameter(dist.LogNormal(0.0, 2.0))}

    def distribution(self, params):
        return dist.Exponential(params["rate"])


class Kind(NamedTuple):
    model: Any
    data: Any
    engine: Any = "em"
    options: dict[str, Any] | None = None
    own: Any = None  # what `load` must be given
    finish: Callable[[Any], Any] = lambda fit: fit

    def fit(self):
        """It is too short or too small to be trusted, so it may warn of anything."""
        return self.finish(checked_fit(self.model, self.data, self.engine, expect=findings.Kind, **self.options or {}))


_OTHER_FAMILIES = {
    "amount": bm.Gamma(),
    "size": bm.LogNormal(),
    "share": bm.Beta(),
    "angle": bm.VonMises(),
    "x": bm.StudentT(),
    "visits": bm.NegativeBinomial(),
    "hits": bm.Binomial(10),
}
_COVARIANCES = {("x", "y"): bm.Gaussian("tied"), (2, 3): bm.Gaussian("diag"), range(4, 6): bm.Gaussian("spherical")}
_PRIORS = {
    "mu": dist.Normal(np.array([0.0, 1.0]), 5.0),
    "sigma": dist.HalfNormal(3.0),
    "corr": dist.LKJCholesky(2, 2.0),
}
_DATED = TABLE[["x", "gappy", "member", "region"]].set_axis(pd.date_range("2024-01-01", periods=len(TABLE), name="day"))
_KNOWN = {"sample_weight": np.arange(len(TABLE)) % 3, "labels": ["low", None, None, "high"] * (len(TABLE) // 4)}
_FAR_APART = TABLE[["x"]] + 1e7 * (np.arange(len(TABLE)) % 2)[:, None]
_FORMS = {("x", "y"): bm.Gaussian("VEV"), (2, 3): bm.Gaussian("EVI"), range(4, 6): bm.StudentT(covariance="VEE")}
_SHRUNK = {
    ("x", "gappy"): bm.Gaussian("diag", shrink=True),
    "member": bm.Bernoulli(shrink=True),
    "region": bm.Categorical(shrink=True),
}
_FIXED = {
    ("x", "gappy"): bm.Gaussian(fixed={"sigma": [1.0, 2.0]}),
    "y": bm.Regression("y ~ dose", bm.StudentT(fixed={"df": 5}), fixed={"coef": {"dose": 0.5}}),
}
_FOLLOWED = TABLE[["x", "subject"]].assign(end=TABLE.groupby("subject")["amount"].transform("first") / 3)
_FOLLOWED["time"] = np.minimum(TABLE.groupby("subject")["size"].transform("first"), _FOLLOWED["end"]).astype("float32")
_JOINT = bm.Mixture(2, bm.Columns({"x": bm.Gaussian(), "time": bm.Censored(bm.Weibull(), upper="end")}))
_BINS = pd.DataFrame({"from": np.floor(TABLE["x"]), "to": np.floor(TABLE["x"]).where(TABLE["x"] < 3) + 1})
_PANEL = TABLE.assign(wave=TABLE.groupby("subject").cumcount()).drop(index=[2, 9])
_ITEMS = TABLE[["member", "hits"]].assign(
    a=TABLE["x"] > 0, b=TABLE["y"] > 0, c=np.sign(TABLE["gappy"].round()), d=TABLE["visits"].clip(upper=2)
)
_TRAITS = {("a", "b", "member"): bm.LatentTrait(bm.Bernoulli()), ("hits", "c", "d"): bm.LatentTrait(bm.Ordinal())}
_EVENT = bm.Censored(bm.Weibull(), event="member")

KINDS = {
    "gaussian_nuts": Kind(bm.Mixture(2), TABLE[["x", "gappy"]], bm.NUTS(**_FEW)),
    "covariances": Kind(bm.Mixture(2, bm.Columns(_COVARIANCES)), TABLE),
    "far_apart": Kind(bm.Mixture(2), _FAR_APART.to_numpy()),
    "chosen_weighted_labelled": Kind(bm.Mixture(2), _DATED, options=_KNOWN),
    "priors_svi": Kind(
        bm.Mixture(2, bm.Gaussian(priors=_PRIORS), weights=bm.Dirichlet([3, 2])), TABLE[["x", "y"]], bm.SVI(draws=6)
    ),
    "other_families": Kind(bm.Mixture(2, bm.Columns(_OTHER_FAMILIES)), TABLE, bm.EM(starts=2, map=True)),
    "noise": Kind(bm.Mixture(3, [bm.Gaussian(), bm.Gaussian(), bm.Uniform()]), TABLE["x"]),
    "zero_inflated": Kind(bm.Mixture(2, [bm.PointMass(), bm.Poisson()]), TABLE["visits"]),
    "sparse_multinomial": Kind(bm.Mixture(2, bm.Multinomial()), sparse.csr_array(TABLE[["visits", "hits"]])),
    "sticks_gibbs": Kind(bm.Mixture(4, weights=bm.StickBreaking(0.5)), TABLE["x"], bm.Gibbs(**_FEW)),
    "unknown_k": Kind(bm.Mixture("auto", max_components=5), TABLE["x"], bm.Gibbs(**_FEW)),
    "stacked": Kind(bm.Mixture(2), TABLE["x"], bm.Gibbs(draws=30, chains=2), finish=bm.Fit.stack_chains),
    "regression": Kind(bm.Mixture(2, bm.Regression("y ~ scale(x) + C(region)", shared=["C(region)"])), TABLE),
    "poisson_regression": Kind(bm.Mixture(2, bm.Regression("visits ~ offset(np.log(dose))", bm.Poisson())), TABLE),
    "gated": Kind(bm.Mixture(2, weights=bm.Gated("~ dose + member")), TABLE[["x", "dose", "member"]]),
    "groups": Kind(bm.Mixture(2), TABLE[["x", "subject"]][:-3], options={"groups": "subject"}),
    "own_program": Kind(bm.from_numpyro(program, dims={"pi": ["component"]}), TABLE[["x"]], own=program),
    "own_family": Kind(bm.Mixture(2, Waiting()), TABLE["amount"], own=Waiting()),
    "angles_and_noise": Kind(bm.Mixture(2, [bm.VonMises(), bm.Uniform()]), TABLE["angle"]),
    "counts_and_noise": Kind(bm.Mixture(2, [bm.Poisson(), bm.Uniform()]), TABLE["visits"]),
    "atom": Kind(bm.Mixture(2, [bm.PointMass(), bm.Gaussian()]), TABLE["x"] * (np.arange(len(TABLE)) % 3 > 0)),
    "fixed": Kind(bm.Mixture(2, bm.Columns(_FIXED)), TABLE),
    "random_effects": Kind(
        bm.Mixture(2, bm.Regression("y ~ x + (x | subject)", bm.Gaussian(), random_covariance="proportional")), TABLE
    ),
    "random_intercept": Kind(bm.Mixture(1, bm.Regression("visits ~ dose + (1 | subject)", bm.Poisson())), TABLE),
    "cure": Kind(
        bm.Mixture(2, [bm.Censored(bm.Weibull(), upper="amount"), bm.PointMass(np.inf)]), TABLE[["amount", "size"]]
    ),
    "tobit": Kind(bm.Mixture(2, bm.Regression("y ~ x", bm.Censored(bm.Gaussian(), lower=0))), TABLE),
    "ordinal_survey_named": Kind(
        bm.Mixture(2, bm.Columns({"hits": bm.Ordinal(), ("member", "region"): bm.Categorical(joint=True)})),
        TABLE,
        options={"survey": bm.Survey("dose", clusters="subject")},
        finish=lambda fit: fit.rename(["usual", "rare"]),
    ),
    "forms": Kind(bm.Mixture(2, bm.Columns(_FORMS)), TABLE),
    "factors": Kind(bm.Mixture(2, bm.Factors(1, shared=True)), TABLE[["x", "y", "gappy", "amount"]], bm.NUTS(**_FEW)),
    "shrunk": Kind(bm.Mixture(2, bm.Columns(_SHRUNK)), TABLE, bm.Gibbs(**_FEW)),
    "numbered": Kind(bm.Mixture(2), pd.DataFrame(TABLE[["x", "y", "gappy"]].to_numpy()).iloc[:, ::-1]),
    "event": Kind(bm.Mixture(2, bm.Censored(bm.Weibull(), event="member")), TABLE[["amount", "member"]]),
    "once_per_subject": Kind(_JOINT, _FOLLOWED, options={"groups": "subject"}),
    "chain": Kind(
        bm.Mixture(2, weights=bm.Markov("wave", "~ C(wave)", "~ dose")),
        _PANEL[["x", "gappy", "dose", "subject", "wave"]],
        options={"groups": "subject"},
    ),
    "series": Kind(
        bm.Mixture(2, bm.Poisson(), weights=bm.Markov("day")),
        _DATED.reset_index()[["day"]].assign(n=TABLE["visits"]),
        bm.NUTS(**_FEW),
    ),
    "nested": Kind(bm.Mixture(2, weights=bm.Nested("subject", 2)), TABLE[["x", "member", "subject"]]),
    "known_groups": Kind(bm.Mixture(2, by="region", varying=["x"]), TABLE[["x", "member", "region"]]),
    "free_groups": Kind(bm.Mixture(2, by="member", varying=True), TABLE[["x", "member"]], bm.Gibbs(**_FEW)),
    "skewed": Kind(
        bm.Mixture(2, bm.Columns({("x", "gappy"): bm.SkewT(), "y": bm.Regression("y ~ dose", bm.SkewNormal())})),
        TABLE,
        bm.EM(map=True),
    ),
    "error_bars": Kind(
        bm.Mixture(2, bm.Gaussian(errors={"x": "share", "gappy": 0.3, ("x", "gappy"): 0.5})),
        TABLE[["x", "gappy", "share"]],
        bm.NUTS(**_FEW),
    ),
    "in_a_box": Kind(
        bm.Mixture(2, bm.Truncated(bm.Gaussian(), {"size": 0}, {"x": 9})), TABLE[["x", "size"]], bm.EM(map=True)
    ),
    "delayed_entry": Kind(
        bm.Mixture(2, bm.Truncated(bm.Censored(bm.Weibull(), event="member"), "entry")),
        TABLE[["amount", "member"]].assign(entry=TABLE["amount"] * TABLE["share"] / 2),
    ),
    "binned": Kind(bm.Mixture(2, bm.Binned(bm.Gaussian(), "from", "to")), _BINS),
    "traits": Kind(bm.Mixture(2, bm.Columns(_TRAITS)), _ITEMS, bm.NUTS(**_FEW)),
    "trait_in_one_class": Kind(
        bm.Mixture(2, [bm.LatentTrait(bm.Bernoulli()), bm.Bernoulli()]),
        _ITEMS[["a", "b", "member"]],
        bm.EM(map=True),
        {"survey": bm.Survey(), "sample_weight": 1 + np.arange(len(TABLE)) % 2},
    ),
    "ordinal_intercept": Kind(
        bm.Mixture(2, bm.Regression("hits ~ dose + (1 | subject)", bm.Ordinal(), nodes=5)), TABLE, bm.EM(map=True)
    ),
    "count_slopes": Kind(
        bm.Mixture(1, bm.Regression("visits ~ dose + (dose | subject)", bm.Poisson(), nodes=7)), TABLE, bm.EM(map=True)
    ),
    "by_wave": Kind(bm.Mixture(2, bm.Regression("y ~ x + (1 | subject)", sigma_by="wave")), _PANEL, bm.EM(map=True)),
    "hazards": Kind(
        bm.Mixture(2, bm.Regression("amount ~ dose", _EVENT, shared="dose", proportional_hazards=True)), TABLE
    ),
}
# Models and tables that are now refused, or read otherwise. Their files still open, with the answers that they gave.
_RANKED = bm.Mixture(2, bm.Regression("y ~ x.rank()"))
_BY_SUBJECT = {"groups": "subject", "sample_weight": 1 + np.arange(TABLE["subject"].nunique()) % 3}
RETIRED = {
    "ranked": Kind(_RANKED, TABLE, own=_RANKED),
    "caret": Kind(bm.Mixture(2, bm.Regression("y ~ I((x > 0) ^ 1)")), TABLE),
    "digits_as_numbers": Kind(
        bm.Mixture(2, bm.Regression("y ~ hits")), TABLE.assign(hits=TABLE["hits"].map("{:02d}".format))
    ),
    "on_every_visit": Kind(_JOINT, _FOLLOWED, options={"groups": "subject"}),
    "weights_by_position": Kind(bm.Mixture(2), TABLE[["x", "subject"]][::-1], options=_BY_SUBJECT),
}


def newest_file(name):
    return max(path for path in FILES if path.stem == name)


def answers(fit, kind):
    """What a user can get from a fit, as lists of numbers."""
    found = {name: values.to_numpy() for name, values in fit.posterior.mean(("chain", "draw")).items()}
    found |= {"predict_proba": fit.predict_proba(kind.data[:8]), "score_samples": fit.score_samples()}
    if fit.engine.kind == "point":
        found["bic"] = fit.bic
    if fit.engine.kind == "chains":
        found["coclustering"] = fit.coclustering(rows=range(4))
    return {name: np.asarray(values).tolist() for name, values in found.items()}


def write(fit, name, folder):
    fit.save(folder / f"{name}.nc")
    (folder / f"{name}.json").write_text(json.dumps(answers(fit, KINDS[name])) + "\n")


def verify(name, folder, tolerance):
    """Load a fit, and hold it to the answers that it gave before it was saved."""
    kind = (KINDS | RETIRED)[name]
    fit = bm.load(folder / f"{name}.nc", kind.own)
    found = answers(fit, kind)
    for what, expected in json.loads((folder / f"{name}.json").read_text()).items():
        np.testing.assert_allclose(found[what], expected, tolerance, tolerance, err_msg=f"{what} of {name}")
    return fit
