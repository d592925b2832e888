"""Every form of Gaussian and t as one family, whose switches say what the components share.

Tracing a family takes longer than fitting it to a small table, so `cluster` screens all 28 through this one. It reaches
each form's maximum likelihood by that form's own M-step. Its prior is none of theirs, so it is not for posteriors.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from bayesmix.density.bijections import Switch
from bayesmix.density.rules import Rule
from bayesmix.families.base import Parameter
from bayesmix.families.gaussian.forms import Form
from bayesmix.families.gaussian.student_t import DecomposedStudentT
from bayesmix.runtime.numerics import Array, Params, Tensor

SWITCHES = "switches"
_NORMAL_DF = 1e8  # the log density is then a Gaussian's to 1e-7, which is also what rounding costs there


@dataclass(frozen=True, repr=False)
class AnyForm(DecomposedStudentT):
    """Each component holds its own volume, shape and axes. Those that are shared move alike, from a common start."""

    form: Form = Form("V", "V", "E")  # noqa: RUF009
    on: Tensor = None  # the switches, during an update

    @staticmethod
    def setting(form: Form, heavy_tails: bool) -> list[bool]:
        """Whether volume, shape and orientation are pooled, whether each is the identity, and the tails."""
        return [*(letter == "E" for letter in form), *(letter == "I" for letter in form), heavy_tails]

    def n_spared(self, form: Form, heavy_tails: bool, n_components: int) -> int:
        """How many of its parameters a setting leaves unused."""
        size = self.n_columns
        copies = ({"V": 0, "E": n_components - 1, "I": n_components}[letter] for letter in form)
        return int(np.dot(list(copies), [1, size - 1, size * (size - 1) // 2])) + (not heavy_tails)

    def parameters(self) -> dict[str, Parameter]:
        declared = super().parameters()
        own_axes = declared["orientation"]._replace(shared=False)
        shape = (len(self.setting(self.form, False)),)
        switches = Parameter(Switch.prior(shape), shape, shared=True, hyper=True, bijection=Switch())
        return declared | {"orientation": own_axes, SWITCHES: switches}

    def _df(self, params: Params) -> Tensor:
        return jnp.where(params[SWITCHES][-1] > 0, params["df"], _NORMAL_DF)

    def update(self, params: Params, statistics: Tensor, rule: Rule) -> Params:
        on = params[SWITCHES]
        return DecomposedStudentT.update(self.replace(on=on > 0), params, statistics, rule) | {SWITCHES: on}

    def _pooled(self, name: str, value: Array, rule: Rule) -> Tensor:
        """An identity is what equal scatters give as a shape, and what no pull gives as an orientation."""
        place = Form._fields.index(name)
        neutral = value.mean() if name == "shape" else 0.0
        return jnp.where(self.on[3 + place], neutral, jnp.where(self.on[place], rule.pool(value), value))
