"""What all random effects share, however they are integrated out."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import jax
import numpy as np

from bayesmix.data.groups import totals
from bayesmix.data.rows import SUBJECT, Rows, count_rows
from bayesmix.errors import DataError
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree
from bayesmix.text import listing

if TYPE_CHECKING:
    from bayesmix.models.mixture.part import Part

_UNIDENTIFIED = 1e-10  # the least eigenvalue of the variances' information, scaled to a unit diagonal


@dataclass(frozen=True)
class Effects(ABC):
    """It takes the predictor's place in the steps toward the table, and gives a whole subject its density."""

    by_quadrature: ClassVar[bool] = False
    field: str  # of the random terms' design matrix
    nodes: int  # of the quadrature, if there is one

    @abstractmethod
    def features(self, part: "Part", y: Array, fields: Params, n_subjects: int) -> Tree:
        """What `log_density` reads of the measurements y [T B, 1], in NumPy, with subjects on the last axis."""

    def coefficients(self, part: "Part", params: Params) -> Tree:
        return *part.linear.coefficients(params), part.random.factor(params)

    def whitened(self, part: "Part", y: Array, fields: Params) -> Array:
        """The random terms' design [N, Q] in the coordinates of `RandomEffects`, with zeros for a gap."""
        return np.where(np.isnan(y), 0.0, fields[self.field][:, :-1] @ part.random.basis)

    def shift(self, part: "Part", params: Params, z: Tensor, scores: Tensor) -> Tensor:
        """What a subject with standard normal `scores` [..., Q] adds to eta, at rows z [..., Q + 1]."""
        effects = (part.random.factor(params) * scores[..., None, :]).sum(-1)
        return (z[..., :-1] @ part.random.basis * effects).sum(-1)

    def restrict(self, part: "Part", coefficients: Tree, pattern: Tensor | None) -> Tree:
        return coefficients

    @abstractmethod
    def log_density(self, part: "Part", kernel: Tree, features: Tree) -> Tensor:
        """[B], for one component."""

    @abstractmethod
    def posterior(self, part: "Part", params: Params, features: Tree) -> tuple[Array, ...]:
        """Each subject's effects given its measurements, in one component: first a centre [B, Q] and a root."""

    def sample(self, part: "Part", key: Tensor, params: Params, fields: Params) -> Tensor:
        """True values [N, 1], with new effects for each subject."""
        subject_key, visit_key = jax.random.split(key)
        scores = jax.random.normal(subject_key, (count_rows(fields), part.random.size))[fields[SUBJECT]]
        eta = part.linear.eta(params, fields[part.field]) + self.shift(part, params, fields[self.field], scores)
        noise = part.linear.in_waves(params, part.formula.waves(fields))
        return part.linear.given(noise, eta).sample(visit_key)[:, None].astype(float)

    def require_identified(self, part: "Part", rows: Rows, groups: str) -> None:
        """A subject's covariance is linear in the variances, so they are identified if that map has full rank."""
        if "random_sd" in part.linear.held:
            return
        fields, size = rows.fields, part.random.size
        y = np.where(rows.weight[fields[SUBJECT], None] > 0, part.supported(fields["y"])[0], np.nan)
        whitened = self.whitened(part, y, fields)
        products = np.stack([totals(whitened * column[:, None], fields) for column in whitened.T], 1)
        if part.random.diagonal:
            terms = (part.random.root / np.linalg.norm(part.random.root, axis=0)).T
            directions = terms[:, :, None] * terms[:, None, :]
        else:
            first, second = (np.eye(size)[places] for places in np.tril_indices(size))
            directions = first[:, :, None] * second[:, None, :] + second[:, :, None] * first[:, None, :]
        fourth = np.tensordot(products, products, (0, 0))
        information = np.einsum("aij,bkl,jkli->ab", directions, directions, fourth, optimize=True)
        if part.linear.estimates_noise:
            waves = ~np.isnan(y) * (1.0 if (own := part.formula.waves(fields)) is None else own)
            with_noise = np.einsum("aij,ni,nj,nw->aw", directions, whitened, whitened, waves, optimize=True)
            information = np.block([[information, with_noise], [with_noise.T, np.diag(waves.sum(0))]])
        scale = np.sqrt(np.diag(information))
        if scale.all() and np.linalg.eigvalsh(information / scale / scale[:, None])[0] >= _UNIDENTIFIED:
            return
        if totals(~np.isnan(y), fields).max() == 1:
            raise DataError(
                f"Every subject in {groups!r} has one measurement, which is too few to tell random effects from the "
                "noise. Drop the random term, or check the column."
            )
        raise DataError(
            f"The rows of each subject in {groups!r} are too few, or too alike, to tell the random effects of "
            f"{listing(part.random.terms)} from each other and from the noise. Use fewer random terms, and only "
            "ones that vary within subjects."
        )
