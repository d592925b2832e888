"""The names of the covariance forms (Banfield and Raftery 1993; Celeux and Govaert 1995)."""

from typing import Any, NamedTuple, Self

from bayesmix.errors import ModelError
from bayesmix.text import listing

NAMED = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}
CODES = "EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"


class Form(NamedTuple):
    """cov_k = volume_k orientation_k diag(shape_k) orientation_k', where the entries of a shape multiply to 1.

    Each is "E" (equal in all components), "V" (varying) or "I" (the identity).
    """

    volume: str
    shape: str
    orientation: str

    @classmethod
    def named(cls, covariance: Any) -> Self:
        if not isinstance(covariance, str) or covariance not in (*NAMED, *CODES):
            raise ModelError(
                f"covariance must be one of {listing(NAMED)}, or a code from 'EII' to 'VVV', not {covariance!r}."
                + _hint(covariance)
            )
        return cls(*NAMED.get(covariance, covariance))

    def __str__(self) -> str:
        return "".join(self)

    @property
    def diagonal(self) -> bool:
        return self.orientation == "I"

    @property
    def rotated(self) -> bool:
        """Whether components share just one of shape and orientation, so that the axes must be told apart."""
        return not self.diagonal and self.shape != self.orientation

    @property
    def whole(self) -> bool:
        """Whether components share all of their covariance or none, so that it needs no decomposition."""
        return not {"E", "V"} <= set(self)

    def for_columns(self, n_columns: int) -> "Form":
        """One column has a volume and nothing else."""
        return self if n_columns > 1 else Form(self.volume, "I", "I")


def _hint(covariance: Any) -> str:
    looks_like_code = isinstance(covariance, str) and covariance and set(covariance.upper()) <= set("EVI")
    return f" The codes are {listing(CODES, len(CODES))}." if looks_like_code else ""
