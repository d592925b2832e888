"""The methods of a fit that relate its classes to other variables."""

from typing import Any

import numpy as np
import pandas as pd

from bayesmix.errors import ModelError, listing, require_between
from bayesmix.result.base import HasRecord
from bayesmix.result.record import Record
from bayesmix.result.regressions import gate_draws
from bayesmix.runtime.numerics import interval_ends


class Auxiliary(HasRecord):
    def contrasts(self, reference: Any = None, *, prob: float = 0.89) -> pd.DataFrame:
        """The gate's coefficients, as log odds of each class against one.

        Parameters
        ----------
        reference : component, optional
            The class to compare with. By default the first.
        prob : float, default 0.89
            The mass of the central credible intervals.

        Returns
        -------
        DataFrame
            `mean`, `sd`, `lower`, `upper` and `p_positive`; after EM, the mean alone.

        Examples
        --------
        >>> birds = bm.datasets.penguins()[["flipper_length_mm", "body_mass_g"]].dropna()
        >>> fit = bm.fit(bm.Mixture(2, weights=bm.Gated("~ body_mass_g")), birds, "em", progress=False)
        >>> (fit.contrasts()["mean"] > 0).tolist()  # the intercept, and the slope on body mass
        [False, True]
        """
        require_between("prob", prob, 0, 1)
        return contrasts(self.record, reference, prob)


def contrasts(record: Record, reference: Any, prob: float) -> pd.DataFrame:
    gate, classes = gate_draws(record), record.classes
    if reference is not None and reference not in classes:
        raise ModelError(f"reference must be one of the components, {listing(classes, 20)}, not {reference!r}.")
    base = 0 if reference is None else classes.index(reference)
    draws = np.delete(gate - gate[:, [base]], base, axis=1).reshape(len(gate), -1)
    others, terms = classes[:base] + classes[base + 1 :], record.binding.coords["gate_term"]
    table = pd.DataFrame(
        {"mean": draws.mean(0)}, pd.MultiIndex.from_product([others, terms], names=["component", "term"])
    )
    if not record.engine.has_posterior:
        return table
    lower, upper = np.quantile(draws, interval_ends(prob), axis=0)
    return table.assign(sd=draws.std(0, ddof=1), lower=lower, upper=upper, p_positive=(draws > 0).mean(0))
