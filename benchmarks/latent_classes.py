"""Choosing the number of latent classes by the bootstrap, and the costs of a trait and of the check of dependence."""

import contextlib
import io
import warnings

from bayesmix import Bernoulli, Categorical, LatentTrait, Mixture, Ordinal, fit, select
from bayesmix.summaries.classes import dependence
from benchmarks.scoring import timed
from benchmarks.workloads import load

warnings.simplefilter("ignore")


def ours(most, n_draws):
    y, models = load("election", ())[0], [Mixture(k, Categorical()) for k in range(1, most + 1)]
    seconds, table = timed(lambda: select(models, y, "em", progress=False).enumeration(n_draws))
    return {"seconds": seconds, "check": f"p = {table['blrt_p'].tolist()[1:]}"}


def stepmix(most, n_draws):
    """With its default of one start for each fit."""
    from stepmix import StepMix
    from stepmix.bootstrap import blrt_sweep

    y, model = load("election", ())[0], StepMix(measurement="categorical", random_state=0, progress_bar=0)

    def sweep():
        return blrt_sweep(model, y, low=1, high=most, n_repetitions=n_draws, random_state=0, verbose=False)

    with contextlib.redirect_stderr(io.StringIO()):
        seconds, table = timed(sweep)
    return {"seconds": seconds, "check": f"p = {table['p'].round(2).tolist()}"}


def checked_fit(checked):
    if not checked:
        dependence.findings = lambda record: ()
    y = load("bfi", ())[0]
    return {"seconds": timed(lambda: fit(Mixture(4, Categorical()), y, "em", progress=False))[0]}


def with_trait(k, yes_no, trait):
    y, family = load("bfi", ())[0], Bernoulli() if yes_no else Ordinal()
    y = (y > 3).where(y.notna()).astype(float) if yes_no else y
    return {
        "seconds": timed(lambda: fit(Mixture(k, LatentTrait(family) if trait else family), y, "em", progress=False))[0]
    }
