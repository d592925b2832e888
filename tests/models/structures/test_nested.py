import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax

import bayesmix as bm
from bayesmix.engines import smoothing
from tests.helpers import ANYTHING, assert_same_posterior, checked_fit, concluded, kinds
from tests.models.structures.oracles import enumerated, marginals, normal_densities, point, schools
from tests.models.structures.test_markov import BOTH

COLUMNS = ["school", "a", "b"]


def nested(n_classes=2, k=2, formula="~ 1"):
    return bm.Mixture(k, weights=bm.Nested("school", n_classes, formula))


@pytest.mark.parametrize("backend", BOTH)
def test_likelihoods_and_both_levels_of_assignments_equal_enumeration(backend):
    table = schools().sample(frac=0.9, random_state=0)
    table["a"] = table["a"].mask(np.arange(len(table)) % 6 == 0)
    fit = checked_fit(nested(), table[COLUMNS], "em", backend=backend)
    values, proba, totals, of_schools = point(fit), pd.DataFrame(0.0, table.index, [0, 1]), [], []
    for _, own in table.groupby("school", sort=False):
        densities = normal_densities(own[["a", "b"]], values["mu"], values["cov"])

        def by_class(z):
            return np.log(values["unit_pi"]) + np.log(values["pi_within"][z]).sum(0)

        total, sequences, posterior = enumerated(densities, lambda z: logsumexp(by_class(z)))
        proba.loc[own.index] = marginals(sequences, posterior, 2)
        totals.append(total)
        of_schools.append(posterior @ [softmax(by_class(z)) for z in sequences])
    np.testing.assert_allclose(fit.score_samples(), totals, rtol=1e-9)
    np.testing.assert_allclose(fit.predict_proba(), proba, atol=1e-9)
    units = fit.assignments(units=True)
    assert units.index.tolist() == table["school"].unique().tolist()
    np.testing.assert_allclose(units["probability"], np.max(of_schools, 1), atol=1e-9)
    np.testing.assert_array_equal(units["unit_class"], np.argmax(of_schools, 1))
    assert fit.log_likelihood == pytest.approx(sum(totals), abs=1e-6)


def test_a_weight_counts_pupils_within_their_school():
    table = schools()[COLUMNS]
    weight = np.arange(len(table)) % 3
    weighted = checked_fit(nested(), table, "em", sample_weight=weight)
    repeated = checked_fit(nested(), table.loc[table.index.repeat(weight)], "em")
    assert weighted.log_likelihood == pytest.approx(repeated.log_likelihood) and weighted.bic == pytest.approx(
        repeated.bic
    )
    np.testing.assert_allclose(weighted.predict_proba().repeat(weight, 0), repeated.predict_proba(), atol=1e-5)


def test_one_class_of_units_is_the_plain_model_and_a_formula_is_a_gate():
    table = schools(40, 8)
    table["x"] += table["z"]
    plain = checked_fit(bm.Mixture(2, weights=bm.Gated("~ x")), table[["a", "b", "x"]], "em")
    one, two = (checked_fit(nested(n, formula="~ x"), table[[*COLUMNS, "x"]], "em") for n in (1, 2))
    assert one.bic == pytest.approx(plain.bic, abs=1e-3)
    pd.testing.assert_frame_equal(one.contrasts(), plain.contrasts().iloc[1:], atol=0.01, rtol=0.01)
    assert bm.compare({"plain": plain, "two": two}).index[0] == "two"
    assert two.aic / 2 + two.log_likelihood == pytest.approx(10 + 2 + 1 + 1)


@pytest.mark.parametrize("backend", BOTH)
def test_large_sorted_units_neither_underflow_nor_depend_on_blocks(monkeypatch, backend):
    table = schools(8, 2500, mixes=((0.9, 0.1), (0.4, 0.6)), apart=6).sort_values("z")
    fit = checked_fit(nested(), table[["school", "a"]], "em", backend=backend)
    units, whole = fit.assignments(units=True), (fit.predict_proba(), fit.score_samples())
    assert len(set(zip(units["unit_class"], table.groupby("school", sort=False)["w"].first(), strict=True))) == 2
    monkeypatch.setattr(smoothing, "_MAX_NUMBERS_IN_BLOCK", 3000)
    np.testing.assert_allclose(fit.predict_proba(), whole[0], atol=1e-8)
    np.testing.assert_allclose(fit.score_samples(), whole[1])
    pd.testing.assert_frame_equal(fit.assignments(units=True), units)


@pytest.mark.parametrize("seed", range(3))
def test_four_classes_of_units_are_found(seed):
    mixes = (0.8, 0.1, 0.1), (0.1, 0.8, 0.1), (0.1, 0.1, 0.8), (0.34, 0.33, 0.33)
    table = schools(80, 60, seed, mixes)
    fit = checked_fit(nested(4, 3), table[COLUMNS], "em", seed=seed)
    truth = table.groupby("school")["w"].first()
    assert (pd.crosstab(fit.assignments(units=True)["unit_class"], truth).to_numpy() > 0).sum() == 4


def test_swapped_classes_of_units_are_relabelled():
    fit = checked_fit(nested(), schools(60, 8)[COLUMNS])
    params = {name: own.copy() for name, own in fit.record.draws.params.items()}
    params["within_odds"][1], params["unit_odds"][1] = (
        params["within_odds"][1, :, :, ::-1],
        params["unit_odds"][1, ..., ::-1],
    )
    swapped = concluded(fit, params=params)
    assert swapped.diagnostics.ok and swapped.posterior.equals(fit.posterior)
    assert len(fit.loo().elpd_i) == 60


@pytest.mark.parametrize(("engine", "seed"), [(None, 0), *(("em", seed) for seed in range(6))])
def test_units_that_are_alike_have_no_classes(engine, seed):
    fit = checked_fit(nested(), schools(40, 20, seed, mixes=[(0.6, 0.4)])[COLUMNS], engine, expect=ANYTHING)
    assert not fit.diagnostics.ok and bm.findings.SetOption("n_classes", 1) in [
        one.remedy for one in fit.diagnostics.problems
    ]


def test_no_message_calls_a_school_a_subject():
    table = schools()[COLUMNS]
    fit = checked_fit(nested(), table, "em")
    assert "subject" not in repr(fit) and not kinds(fit)
    for message, change, options in [
        (
            "'school' is missing in row 3. Give every row its unit",
            lambda t: t.assign(school=t["school"].mask(t.index == 3)),
            {},
        ),
        ("Every unit", lambda t: t.assign(school=t.index), {}),
        ("fewer than their 2 classes", lambda t: t.assign(school=1), {}),
        ("can't be used with groups=", lambda t: t.assign(id=t.index // 2), {"groups": "id"}),
    ]:
        with pytest.raises(bm.BayesmixError, match=message):
            bm.fit(nested(), change(table), **options)


@pytest.mark.parametrize("which", ["classes2_groupclasses2", "classes3_groupclasses2"])
def test_published_fits(reference, which):
    answer = json.loads((reference / "structures.json").read_text())["multilevel_nyts"]["fits"][which]
    table = pd.read_csv(reference / "nyts18.csv").drop(columns="level")
    fit = checked_fit(nested(2, answer["classes"]), table, "em")
    assert fit.log_likelihood == pytest.approx(answer["loglik"], abs=0.05)
    assert fit.aic / 2 + fit.log_likelihood == pytest.approx(answer["n_parameters"])
    np.testing.assert_allclose(point(fit)["unit_pi"], sorted(answer["group_class_weights"])[::-1], atol=2e-3)


@pytest.mark.slow
def test_engines_and_back_ends_agree():
    table = schools(60, 8)[COLUMNS]
    native, xla = (checked_fit(nested(), table, backend=own) for own in ("native", "xla"))
    assert_same_posterior(native, xla)
    for backend in ("native", "xla"):
        means = checked_fit(nested(), table, "svi", backend=backend).summary()["mean"]
        assert (abs(means - native.summary()["mean"]) <= 0.3 * native.summary()["sd"]).all()
