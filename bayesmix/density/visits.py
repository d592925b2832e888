"""The sum over a subject's measurements, marked so that a back end may share one long subject among many lanes.

To JAX the mark is the identity. The native core puts a sum over the lanes in its place.
"""

from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from bayesmix.runtime.numerics import Tensor

JOIN = Primitive("join_visits")
JOIN.def_impl(lambda values: values)
JOIN.def_abstract_eval(lambda values: values)
ad.deflinear2(JOIN, lambda cotangent, _: [cotangent])
batching.defvectorized(JOIN)
mlir.register_lowering(JOIN, lambda _, values: [values])


def sum_visits(values: Tensor, axis: int) -> Tensor:
    """The only way in which `Target.log_joint` may combine a subject's measurements."""
    return JOIN.bind(values.sum(axis))
