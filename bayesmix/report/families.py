"""A family in the words of a methods section. One that isn't listed goes by its name in Python."""

from typing import Any

from bayesmix.models.specs import code
from bayesmix.report.wording import joined

_DISTRIBUTIONS = {
    "Bernoulli": "Bernoulli",
    "Beta": "beta",
    "Binomial": "binomial",
    "Categorical": "unordered categorical",
    "Exponential": "exponential",
    "Factors": "normal",
    "Gamma": "gamma",
    "Gaussian": "normal",
    "LogNormal": "log-normal",
    "Multinomial": "multinomial",
    "NegativeBinomial": "negative binomial",
    "Ordinal": "ordinal (cumulative logit)",
    "Poisson": "Poisson",
    "SkewNormal": "skew-normal",
    "SkewT": "skew-t",
    "StudentT": "Student t",
    "Uniform": "uniform",
    "VonMises": "von Mises",
    "Weibull": "Weibull",
}
_COVARIANCES = {
    "full": "a full covariance matrix for each class",
    "tied": "one covariance matrix for all classes",
    "diag": "variances for each class",
    "spherical": "one variance for each class",
}


def described(family: Any, n_columns: int) -> str:
    """What follows "we modelled x"."""
    name = type(family).__name__
    if not type(family).__module__.startswith("bayesmix."):
        return f"by our own family, {code(family)}"
    if name == "Regression":
        shared = f", with {joined(family.shared)} common to the classes" if family.shared else ""
        random = f", with normal random effects of {family.random_covariance} covariance" if family.random else ""
        noise = f", with a residual variance for each {family.sigma_by}" if family.sigma_by else ""
        kind = "proportional hazards regression" if family.proportional_hazards else "regression"
        response = described(family.family, 1)
        response = response.replace("one variance", "the same variances") if family.sigma_by else response
        return f"{response}, in the {kind} {family.formula}{shared}{random}{noise}{_fixed(family)}"
    if name == "LatentTrait":
        loadings = f"logit loadings for {'all classes' if family.shared else 'each class'}"
        return f"{described(family.family, n_columns)} given one normal trait, with {loadings}{_fixed(family)}"
    if name == "Censored":
        lower, upper = family.bounds
        above = f"above at {upper}" if family.event is None else f"on the right where {upper} is 0"
        sides = [side for side, bound in ((f"below at {lower}", lower), (above, upper)) if bound is not None]
        return described(family.family, n_columns) + (f", censored {joined(sides)}" if sides else "")
    if name == "Truncated":
        sides = [
            f"{side} at {_by_column(bound)}"
            for side, bound in (("below", family.lower), ("above", family.upper))
            if bound is not None
        ]
        return f"{described(family.family, n_columns)}, with the mixture truncated {joined(sides)}"
    if name == "Binned":
        return f"{described(family.family, 1)}, known only to lie between {family.lower} and {family.upper}"
    if name == "PointMass":
        return f"as a point mass at {family.value}"
    if name not in _DISTRIBUTIONS:
        return f"by {code(family)}"
    details, form = "", getattr(family, "covariance", None)
    if form == "tied" and n_columns == 1:
        details = ", with one variance for all classes"
    elif form is not None and (n_columns > 1 or form != "full"):
        details = f", with {_COVARIANCES.get(form, f'the covariance form {form}')}"
    if getattr(family, "df", None) is not None:
        details += f", with {family.df:g} degrees of freedom"
    if name == "Factors":
        details = (
            f", with {family.n_factors} factors and loadings for {'all classes' if family.shared else 'each class'}"
        )
    if errors := getattr(family, "errors", None):
        details += f", beneath known normal errors ({joined(map(str, errors.values()))})"
    return f"as {_DISTRIBUTIONS[name]}{details}{_fixed(family)}"


def _by_column(bound: Any) -> str:
    return joined(f"{own} in {name}" for name, own in bound.items()) if isinstance(bound, dict) else str(bound)


def _fixed(family: Any) -> str:
    held = joined(f"{name} = {value}" for name, value in family.fixed.items())
    return f", holding {held}" if held else ""
