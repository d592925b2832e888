"""Read the `model` and `engine` arguments of `fit` and `select`."""

from bayesmix.engines.automatic import Automatic
from bayesmix.engines.base import Engine
from bayesmix.engines.em import EM
from bayesmix.engines.gibbs import Gibbs
from bayesmix.engines.nuts import NUTS
from bayesmix.engines.svi import SVI
from bayesmix.errors import ModelError
from bayesmix.findings.remedies import BY_GIBBS
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.numpyro.user import Program
from bayesmix.models.specs import Model
from bayesmix.text import AUTO, SELECT, listing

ENGINES: dict[str, type[Engine]] = {"nuts": NUTS, "svi": SVI, "em": EM, "gibbs": Gibbs}


def as_engine(engine: str | Engine | None, model: Model) -> Engine:
    unknown_k = isinstance(model, Mixture) and model.n_components == "auto"
    if engine is None:
        return Gibbs() if unknown_k else Automatic()
    if isinstance(engine, str) and engine.lower() in ENGINES:
        engine = ENGINES[engine.lower()]()
    if not isinstance(engine, Engine):
        raise ModelError(f"engine must be one of {listing(ENGINES)}, or an object such as bm.NUTS(), not {engine!r}.")
    if unknown_k and not isinstance(engine, Gibbs):
        raise ModelError(f"{AUTO} needs {BY_GIBBS.text}. With other engines, compare fixed K by {SELECT}.")
    return engine


def require_model(model: object) -> None:
    if not isinstance(model, Mixture | Program):
        raise ModelError(
            f"The model must be a bm.Mixture, or your own program wrapped in bm.from_numpyro, "
            f"not a {type(model).__name__}."
        )
