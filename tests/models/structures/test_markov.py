import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import bayesmix as bm
from bayesmix.engines import smoothing
from tests.helpers import ANYTHING, assert_same_posterior, checked_fit
from tests.models.structures import oracles
from tests.models.structures.oracles import chain_prior, enumerated, marginals, normal_densities, panel, point

COLUMNS = ["id", "wave", "a", "b"]
BOTH = ["native", pytest.param("xla", marks=pytest.mark.slow)]


def markov(k=2, family=None, **options):
    return bm.Mixture(k, family, weights=bm.Markov("wave", **options))


@pytest.fixture(scope="module")
def ragged():
    """In any order, with gaps, skipped waves, late entries and early ends."""
    rng = np.random.default_rng(1)
    table = panel().sample(frac=0.8, random_state=1)
    return table.assign(
        a=table["a"].mask(rng.random(len(table)) < 0.15), b=table["b"].mask(rng.random(len(table)) < 0.1)
    )


@pytest.fixture(scope="module")
def fit(ragged):
    return checked_fit(markov(), ragged[COLUMNS], "em", groups="id")


def by_enumeration(table, values, matrix_into, labels=None):
    """Each subject's log-likelihood, each row's probabilities, and the most probable path."""
    totals, proba, path = [], pd.DataFrame(0.0, table.index, [0, 1]), pd.Series(0, table.index)
    for _, own in table.groupby("id", sort=False):
        waves = own.assign(line=own.index).set_index("wave").reindex(range(1, own["wave"].max() + 1))
        densities, seen = (
            normal_densities(waves[["a", "b"]], values["mu"], values["cov"]),
            waves["line"].notna().to_numpy(),
        )
        lines = waves["line"].dropna().astype(int)
        if labels is not None:
            known = labels[lines].to_numpy()[:, None]
            densities[seen] = np.where((known >= 0) & (known != [0, 1]), -np.inf, densities[seen])
        matrices = [matrix_into(wave, x) for wave, x in waves["x"].bfill().iloc[1:].items()]
        total, sequences, posterior = enumerated(densities, chain_prior(values["initial"], matrices))
        totals.append(total)
        proba.loc[lines], path[lines] = marginals(sequences, posterior, 2)[seen], sequences[posterior.argmax()][seen]
    return np.array(totals), proba, path


@pytest.mark.parametrize("backend", BOTH)
@pytest.mark.parametrize("transitions", ["~ 1", "~ C(wave)", "~ x + wave"])
def test_likelihoods_assignments_and_paths_equal_enumeration(ragged, transitions, backend):
    weight = 1 + ragged["id"] % 3
    labels = ragged["z"].where(np.arange(len(ragged)) % 9 == 0, -1)
    table = ragged[COLUMNS + ["x"] * ("x" in transitions)]
    options = {"groups": "id", "sample_weight": weight, "labels": labels, "backend": backend}
    fit = checked_fit(markov(transitions=transitions), table, "em", **options)
    values = point(fit)

    def matrix_into(wave, x):
        if "transition_coef" in values:
            return softmax(values["transition_coef"] @ [1, x, wave], 1)
        return values["transition_at"][..., wave - 2] if "transition_at" in values else values["transition"]

    totals, proba, path = by_enumeration(ragged, values, matrix_into, labels)
    np.testing.assert_allclose(fit.score_samples(), totals, rtol=1e-9)
    np.testing.assert_allclose(fit.predict_proba(), proba, atol=1e-9)
    pd.testing.assert_series_equal(fit.path(), path, check_names=False)
    assert fit.log_likelihood == pytest.approx(totals @ weight.groupby(ragged["id"], sort=False).first(), abs=1e-5)
    assert fit.backend == backend


def test_a_skipped_wave_is_a_blank_row(ragged, fit):
    whole = panel()[COLUMNS].assign(a=ragged["a"], b=ragged["b"])
    other = checked_fit(markov(), whole, "em", groups="id", expect=["blanks"])
    assert other.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-5)
    np.testing.assert_allclose(other.predict_proba()[ragged.index], fit.predict_proba(), atol=1e-4)


def test_some_rows_are_scored_among_the_others(fit):
    np.testing.assert_allclose(fit.responsibilities(rows=[7, 3, 3])[0, 0], fit.predict_proba()[[7, 3, 3]], atol=1e-12)


def test_joint_draws_have_the_posterior_of_whole_paths(ragged, fit):
    values, n_draws = point(fit), 20_000
    doubt = fit.assignments()["entropy"].groupby(ragged["id"]).agg(["sum", "size"])
    own = ragged[ragged["id"] == doubt["sum"][doubt["size"] == 4].idxmax()].sort_values("wave")
    densities = normal_densities(own[["a", "b"]], values["mu"], values["cov"])
    *_, posterior = enumerated(densities, chain_prior(values["initial"], [values["transition"]] * 3))
    drawn = fit.draw_assignments(n_draws, own[COLUMNS]) @ [8, 4, 2, 1]
    errors = np.sqrt(posterior * (1 - posterior) / n_draws) + 1 / n_draws
    assert (abs(np.bincount(drawn, minlength=16) / n_draws - posterior) < 4.5 * errors).all()


@pytest.mark.parametrize("backend", BOTH)
def test_a_long_series_is_smoothed_alike_in_blocks(monkeypatch, backend):
    series = panel(1, 700, apart=1.2).drop(index=range(60, 70))[["wave", "a"]]
    fit = checked_fit(markov(), series, "em", backend=backend)
    whole = fit.predict_proba(), fit.score_samples()
    monkeypatch.setattr(smoothing, "_MAX_NUMBERS_IN_BLOCK", 1)
    np.testing.assert_allclose(fit.predict_proba(), whole[0], atol=1e-10)
    np.testing.assert_allclose(fit.score_samples(), whole[1], atol=1e-10)
    assert whole[1].sum() == pytest.approx(fit.log_likelihood)
    values = point(fit)
    shares = [values["initial"] @ np.linalg.matrix_power(values["transition"], wave) for wave in range(700)]
    np.testing.assert_allclose(values["pi"], np.mean(shares, 0))


def test_forecasts_are_powers_of_the_matrix(ragged, fit):
    values, last = point(fit), ragged.sort_values("wave").groupby("id").tail(1).iloc[0]
    now = fit.predict_proba()[ragged.index.get_loc(last.name)]
    expected = now @ np.linalg.matrix_power(values["transition"], 3)
    line = fit.forecast(3).loc[last["id"], last["wave"] + 3]
    assert line["P(class = 1)", "mean"] == pytest.approx(expected[1])
    assert line["a", "lower"] < line["a", "mean"] == pytest.approx(expected @ values["mu"][:, 0])
    future = pd.DataFrame({"id": [last["id"]], "wave": [last["wave"] + 3]}, index=[-1])
    assert fit.impute(pd.concat([ragged[COLUMNS], future])).loc[-1, "a"] == pytest.approx(line["a", "mean"])


def test_a_switching_regression_is_recovered_and_predicts_from_its_history():
    table = panel(1, 600)
    table["y"] = np.where(table["z"], 3, -1) * table["x"] + 0.3 * np.random.default_rng(0).normal(size=600)
    fit = checked_fit(markov(2, bm.Regression("y ~ x")), table[["wave", "x", "y"]], "em")
    values = point(fit)
    np.testing.assert_allclose(values["coef"][:, 1], [-1, 3], atol=0.1)
    ahead = pd.concat([table, pd.DataFrame({"wave": [601], "x": [2.0]})], ignore_index=True)
    expected = fit.predict_proba()[-1] @ values["transition"] @ values["coef"] @ [1, 2]
    assert fit.predict_response(ahead)["mean"].iloc[-1] == pytest.approx(expected)
    assert fit.predict_response(pd.DataFrame({"x": [2.0]}))["mean"].item() == pytest.approx(
        values["pi"] @ values["coef"] @ [1, 2]
    )


def test_known_paths_give_the_dirichlet_posterior():
    table = panel(40, 5)
    fit = checked_fit(markov(), table[COLUMNS], groups="id", labels=table["z"])
    z = table["z"].to_numpy().reshape(40, 5)
    counts = pd.crosstab(z[:, :-1].ravel(), z[:, 1:].ravel()).to_numpy()
    exact, found = stats.beta(1 + counts[:, 1], 1 + counts[:, 0]), fit.transitions().query("to == 1")
    error = fit.summary("transition")["mcse_mean"].max()
    np.testing.assert_allclose(found["mean"], exact.mean(), atol=4 * error)
    np.testing.assert_allclose(
        found["lower"], exact.ppf(0.055), atol=12 * error
    )  # a quantile's error is 3 times as large


def test_loo_leaves_out_a_subject_and_refuses_one_series():
    table = panel(40, 4)[COLUMNS]
    fit = checked_fit(markov(), table, groups="id")
    loo = fit.loo()
    assert loo.pareto_k["row"].to_numpy().tolist() == list(range(40)) and fit.idata.log_likelihood["y"].shape[-1] == 40
    rest = checked_fit(markov(), table, groups="id", sample_weight=table["id"] != 0)
    assert loo.elpd_i[0] == pytest.approx(rest.score_samples()[0], abs=0.1)
    static = checked_fit(bm.Mixture(2), table.drop(columns="wave"), groups="id", expect=ANYTHING)
    assert bm.compare({"static": static, "chain": fit}).index[0] == "chain"
    with pytest.raises(bm.DataError, match="40 subjects and the other 160 rows"):
        bm.compare({"chain": fit, "rows": checked_fit(bm.Mixture(2), table[["a", "b"]])})
    with pytest.raises(bm.ModelError, match=r"one series at a time.*evidence"):
        checked_fit(markov(), panel(1, 100)[["wave", "a"]]).loo()


@pytest.mark.parametrize(
    ("engine", "groups", "criterion"),
    [
        ("em", "id", None),
        *(
            pytest.param(*own, marks=pytest.mark.slow)
            for own in [("em", "id", "kfold"), (None, "id", None), (None, None, None)]
        ),
    ],
)
def test_select_finds_two_classes(engine, groups, criterion):
    table = panel(80, 4)[COLUMNS] if groups else panel(1, 300)[["wave", "a"]]
    found = bm.select([markov(k) for k in (1, 2, 3)], table, engine, groups=groups, criterion=criterion, progress=False)
    assert found.best.model.n_components == 2 and len(found.enumeration()) == 3


@pytest.mark.parametrize(
    "times",
    [
        lambda wave: 1990 + 2 * wave,
        lambda wave: (2000 + wave / 12).round(3),
        lambda wave: pd.Timestamp("2024-01-31") + wave.map(pd.offsets.MonthEnd),
        lambda wave: (pd.Timestamp("2024-03-28") + pd.to_timedelta(wave, "D")).dt.tz_localize("Europe/London"),
        lambda wave: (pd.Timestamp("2024-03-28") + pd.to_timedelta(7 * wave, "D")).astype(str),
        lambda wave: wave.map(lambda n: pd.Period("2020Q1") + n),
        lambda wave: pd.Categorical.from_codes(wave - 1, ["pre", "post", "six months", "a year"], ordered=True),
    ],
)
def test_times_may_be_written_in_any_way(ragged, fit, times, tmp_path):
    table = ragged[COLUMNS].assign(wave=times(ragged["wave"]))
    other = checked_fit(markov(), table, "em", groups="id")
    assert other.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-6)
    other.save(tmp_path / "fit.nc")
    np.testing.assert_allclose(bm.load(tmp_path / "fit.nc").predict_proba(table), other.predict_proba())
    assert other.sample(30)["wave"].nunique() == 4


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (
            lambda t: t.assign(wave=t["wave"].replace(3, 2)),
            {},
            r"'wave' repeats for subject 0: it is 2 in rows 1 and 2",
        ),
        (lambda t: t.drop(columns="id"), {"groups": None}, "repeats.*several series"),
        (lambda t: t.assign(wave=t["wave"].mask(t.index == 5)), {}, "missing in row 5"),
        (lambda t: t.assign(wave="W" + t["wave"].astype(str)), {}, "order is not known"),
        (lambda t: t.assign(wave=365 * t["wave"] + t["id"] % 7), {}, "times are not waves"),
        (lambda t: t.assign(wave=t["wave"].replace(4, 4.37)), {}, "whole number of equal steps"),
        (lambda t: t[t["wave"] == 1], {}, "no transitions"),
        (lambda t: t.drop(columns="wave"), {}, "lacks column 'wave'"),
        (lambda t: t, {"sample_weight": np.arange(240)}, "varies within subject"),
        (lambda t: t, {"engine": "gibbs"}, "Gibbs"),
        (lambda t: t, {"survey": bm.Survey(clusters="id")}, "survey"),
        (lambda t: t, {"precision": "float32"}, "float64"),
    ],
)
def test_refusals(change, options, message):
    with pytest.raises(bm.BayesmixError, match=message):
        bm.fit(markov(), change(panel()[COLUMNS]), **{"groups": "id", "progress": False} | options)


def test_what_makes_no_sense_is_refused(fit):
    table = panel()
    for message, attempt in {
        "Random effects": lambda: bm.fit(markov(2, bm.Regression("a ~ x + (1 | id)")), table),
        "One series": lambda: bm.fit(markov(initial="~ x"), table[["wave", "a", "x"]][:4]),
        "bm.select": lambda: bm.cluster(table[COLUMNS], weights=bm.Markov("wave"), groups="id"),
        "linked": lambda: fit.distal("x", table),
        "change over time": lambda: checked_fit(bm.Mixture(2), table["a"], "em").path(),
    }.items():
        with pytest.raises(bm.ModelError, match=message):
            attempt()


def test_simulated_chains_have_the_given_transitions():
    params = {"initial": [1.0, 0.0], "transition": oracles.STICKY, "mu": [0, 5], "cov": [1, 1]}
    drawn = bm.simulate(markov(), 5000, params)
    counts = pd.crosstab(drawn.z[:-1], drawn.z[1:]).to_numpy()
    assert drawn.z[0] == 0 and drawn.data["wave"].tolist() == list(range(5000))
    assert (abs(counts / counts.sum(1, keepdims=True) - oracles.STICKY) < 4 * 0.43 / np.sqrt(counts.sum(1).min())).all()
    assert abs(drawn.data["x0"] - 5 * drawn.z).mean() < 0.85


def test_a_column_that_belongs_to_the_subject_is_not_taken_for_an_item():
    fit = checked_fit(markov(), panel()[[*COLUMNS, "sex"]], "em", groups="id", expect=ANYTHING)
    assert fit.diagnostics.problems[0].remedy == bm.findings.Drop(("sex",))


def test_noise_has_no_classes():
    table = panel(100, 4, apart=0)[COLUMNS]
    assert not checked_fit(markov(), table, "em", groups="id", expect=ANYTHING).diagnostics.ok


def published():
    formulas = {"homogeneous": "~ 1", "wave_specific": "~ C(wave)", "covariate": "~ black + child1_2"}
    for name, fits in {
        "lta_marijuana": list(formulas)[:2],
        "lta_psid": formulas,
        "hmm_earthquakes": ("k2", "k3"),
        "hmm_geyser_waiting": ("k2", "k3"),
    }.items():
        yield from ((name, own, formulas.get(own, "~ 1")) for own in fits)


@pytest.mark.parametrize(("name", "which", "formula"), list(published()))
def test_published_fits(reference, name, which, formula):
    source = json.loads((reference / "structures.json").read_text())[name]
    answer, table = source["fits"][which], pd.read_csv(reference / source["file"])
    family = {"lta_marijuana": bm.Categorical(), "hmm_earthquakes": bm.Poisson()}.get(name)
    time, groups = ("wave", "id") if source["kind"] == "panel" else (table.columns[0], None)
    table = table.drop(
        columns=[column for column in ("black", "child1_2") if column in table and column not in formula]
    )
    model = bm.Mixture(answer["states"], family, weights=bm.Markov(time, formula))
    fit = checked_fit(model, table, "em", groups=groups, expect=["dependence"])
    assert fit.log_likelihood == pytest.approx(answer["loglik"], abs=0.05)
    assert fit.aic / 2 + fit.log_likelihood == pytest.approx(answer["n_parameters"])
    if "viterbi_state_counts" in answer:
        assert sorted(fit.path().value_counts()) == sorted(answer["viterbi_state_counts"])


@pytest.mark.slow
def test_engines_and_back_ends_agree():
    table = panel(80, 4)[[*COLUMNS, "x"]]
    native, xla = (checked_fit(markov(transitions="~ x"), table, groups="id", backend=own) for own in ("native", "xla"))
    assert_same_posterior(native, xla)
    for backend in ("native", "xla"):
        means = checked_fit(native.model, table, "svi", groups="id", backend=backend).summary()["mean"]
        assert (abs(means - native.summary()["mean"]) <= 0.3 * native.summary()["sd"]).all()
