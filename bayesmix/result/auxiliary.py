"""The methods of a fit that relate its classes to other variables."""

from typing import Any

import pandas as pd

from bayesmix.errors import require_between
from bayesmix.result import distal, predictors
from bayesmix.result.base import HasRecord


class Auxiliary(HasRecord):
    """Outside variables are matched to the training rows by their index, or else by position."""

    def contrasts(self, reference: Any = None, *, prob: float = 0.89) -> pd.DataFrame:
        """The gate's coefficients, as log odds of each class against one.

        Parameters
        ----------
        reference : component, optional
            The class to compare with. By default the first.
        prob : float, default 0.89
            The mass of the central intervals.

        Returns
        -------
        DataFrame
            `mean`, `sd`, `lower`, `upper`, `p_positive`, and the `odds_ratio` with its interval. After EM, `sd` is the
            standard error, which is NaN at a boundary, and `p_value` is Wald's.

        Examples
        --------
        >>> birds = bm.datasets.penguins()[["flipper_length_mm", "body_mass_g"]].dropna()
        >>> fit = bm.fit(bm.Mixture(2, weights=bm.Gated("~ body_mass_g")), birds, "em", progress=False)
        >>> (fit.contrasts()["mean"] > 0).tolist()  # the intercept, and the slope on body mass
        [False, True]
        """
        require_between("prob", prob, 0, 1)
        return predictors.contrasts(self.record, reference, prob)

    def predictors(self, formula: str, data: Any, *, reference: Any = None, prob: float = 0.89) -> pd.DataFrame:
        """Regress the classes on covariates, leaving the classes as they are.

        The regression reads each row's likelihood under each class and not its assignment, so classification error
        doesn't weaken it. The uncertainty of the classes' parameters is carried through.

        Parameters
        ----------
        formula : str
            The covariates, such as "~ age + C(sex)".
        data : table
            Those columns for the training rows. A row that lacks one informs the classes, but not this regression.
        reference : component, optional
            The class to compare with. By default the first.
        prob : float, default 0.89
            The mass of the central intervals.

        Returns
        -------
        DataFrame
            As from `contrasts`, with `n_rows`, the number that have every covariate.

        Examples
        --------
        >>> birds = bm.datasets.penguins()
        >>> fit = bm.fit(bm.Mixture(2), birds[["flipper_length_mm"]], "em", progress=False)
        >>> fit.predictors("~ sex", birds)["n_rows"].tolist()
        [333, 333]
        """
        require_between("prob", prob, 0, 1)
        return predictors.predictors(self.record, formula, data, reference, prob)

    def distal(self, outcome: Any, *, prob: float = 0.89) -> distal.Distal:
        """Each class's mean of an outcome, corrected for classification error, leaving the classes as they are.

        It assumes that within a class the outcome is independent of the clustered columns, and nothing about its
        distribution. After EM it is the BCH estimate. Under a posterior it is worked out again for each draw.

        Parameters
        ----------
        outcome : Series, array or str
            Numbers, yes/no answers or categories for the training rows, or the name of a column of the fitted table
            that the model left out. A row that lacks it still informs the classes.
        prob : float, default 0.89
            The mass of the central intervals.

        Returns
        -------
        Distal
            `means`, `differences` and `p_value`.

        Examples
        --------
        >>> birds = bm.datasets.penguins()
        >>> fit = bm.fit(bm.Mixture(2), birds[["flipper_length_mm"]], "em", progress=False)
        >>> fit.distal(birds["body_mass_g"]).means["mean"].round(-2).tolist()
        [3600.0, 5000.0]
        """
        require_between("prob", prob, 0, 1)
        return distal.distal(self.record, outcome, prob)
