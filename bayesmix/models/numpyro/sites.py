"""The sites of a NumPyro trace: their densities, and which arrangements of them make a mixture."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesmix.errors import ModelError
from bayesmix.runtime.numerics import Tensor
from bayesmix.text import listing

Site = dict[str, Any]

_COUNTED_FROM_ZERO = dist.CategoricalProbs, dist.CategoricalLogits, dist.BernoulliProbs, dist.BernoulliLogits


def log_prob(site: Site) -> Tensor:
    values = site["fn"].log_prob(site["value"])
    return values if site["scale"] is None else site["scale"] * values


def in_plate(site: Site, plate: str) -> bool:
    return any(frame.name == plate for frame in site.get("cond_indep_stack", ()))


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def is_factor(site: Site) -> bool:
    return isinstance(_innermost(site["fn"]), dist.Unit)


def prior_of(site: Site) -> Any:
    """The distribution of a site's whole value, which `sample_shape` may make larger than that of one draw."""
    shape = site["kwargs"].get("sample_shape")
    return site["fn"].expand_by(shape) if shape else site["fn"]


def value_of(z: Site, component: Tensor) -> Tensor:
    """What z is in a component: the one in that place of its support."""
    if type(_innermost(z["fn"])) in _COUNTED_FROM_ZERO:
        return component
    return jnp.ravel(z["fn"].enumerate_support(expand=False))[component]


def n_outcomes(site: Site, n_rows: int) -> float:
    """How many values one row of an observed site can take."""
    base = _innermost(site["fn"])
    if type(base) not in _COUNTED_FROM_ZERO:
        return np.inf
    return float(len(base.enumerate_support(expand=False))) ** min(math.prod(site["fn"].shape()) / n_rows, 64)


def n_categories(site: Site) -> int:
    """How many there are, if the site's values are categories that count from 0, and otherwise 0."""
    base = _innermost(site["fn"])
    return len(base.enumerate_support(expand=False)) if isinstance(base, _COUNTED_FROM_ZERO) else 0


def _innermost(distribution: Any) -> Any:
    while isinstance(distribution, dist.ExpandedDistribution | dist.MaskedDistribution | dist.Independent):
        distribution = distribution.base_dist
    return distribution


def find_assignment(trace: dict[str, Site], assignment: str) -> str:
    """The name of z in the trace, where `handlers.scope` may have given it a prefix."""
    samples = [name for name, site in trace.items() if site["type"] == "sample"]
    found = [assignment] if assignment in samples else [name for name in samples if name.endswith(f"/{assignment}")]
    if len(found) != 1:
        raise ModelError(
            f"The program needs one site called {assignment!r} to sum out; its sites are {listing(samples, 12)}. "
            "Pass the site's name as `assignment`."
        )
    z = trace[found[0]]
    if z["is_observed"]:
        raise ModelError(f"Site {found[0]!r} is observed. Leave it latent, and pass the known classes as labels=.")
    if not z["fn"].has_enumerate_support:
        raise ModelError(
            f"Site {found[0]!r} is {type(_innermost(z['fn'])).__name__}, whose values can't be listed. Give it a "
            "distribution such as Categorical, or pass another site's name as `assignment`."
        )
    return found[0]


def check_sites(trace: dict[str, Site], assignment: str) -> Any:
    """Refuse what can't be summed out one row at a time, and return the frame of the row plate."""
    z = trace[assignment]
    if len(z["cond_indep_stack"]) != 1:
        raise ModelError(f"Site {assignment!r} must lie in exactly one numpyro.plate, the one over rows.")
    plate = z["cond_indep_stack"][0]
    for name, site in trace.items():
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise ModelError(f"Plate {name!r} is subsampled. Remove subsample_size, and pass SVI(batch_size=...).")
        if site["type"] == "param":
            raise ModelError(f"Site {name!r} is a numpyro.param. Give it a prior with numpyro.sample.")
    if math.prod(z["fn"].shape()) != plate.size:
        raise ModelError(
            f"Site {assignment!r} has shape {z['fn'].shape()}, and plate {plate.name!r} has {plate.size:,} rows. "
            "Give each row one value."
        )
    samples = {name: site for name, site in trace.items() if site["type"] == "sample"}
    for name, site in samples.items():
        per_row = in_plate(site, plate.name)
        if site["is_observed"]:
            if not per_row and not is_factor(site):
                raise ModelError(
                    f"Observed site {name!r} is outside plate {plate.name!r}. Move it inside, or if it is not about "
                    "the rows, write its log density as a numpyro.factor."
                )
        elif name != assignment and site["fn"].is_discrete:
            raise ModelError(
                f"Site {name!r} is a second discrete latent, and only {assignment!r} is summed out. Fold it into "
                f"{assignment!r}, or pass its data if it is meant to be observed."
            )
        elif name != assignment and per_row:
            raise ModelError(
                f"Site {name!r} is a continuous latent for each row. Integrate it out, move it outside plate "
                f"{plate.name!r}, or pass its data if it is meant to be observed. For obs_mask, use .mask()."
            )
        elif site["scale"] is not None and not per_row:
            raise ModelError(f"The prior of site {name!r} is scaled. Write the scaled term with numpyro.factor.")
    if not any(site["is_observed"] and in_plate(site, plate.name) for site in samples.values()):
        raise ModelError(f"The program observes nothing in plate {plate.name!r}. Pass the data to a site with `obs=`.")
    return plate
