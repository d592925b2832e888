"""`bm.fit`: the one call."""

import os
from typing import Any

from bayesmix import backends
from bayesmix.engines.automatic import Automatic
from bayesmix.engines.base import Engine
from bayesmix.engines.em import EM
from bayesmix.engines.gibbs import Gibbs
from bayesmix.engines.nuts import NUTS
from bayesmix.engines.svi import SVI
from bayesmix.errors import FitWarning, InputWarning, ModelError, listing, require_count, warn
from bayesmix.fitting.intake import Annotations, bind
from bayesmix.fitting.run import run
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.numpyro.user import Program
from bayesmix.result.fit import Fit
from bayesmix.runtime import Progress
from bayesmix.runtime.devices import Placement

ENGINES: dict[str, type[Engine]] = {"nuts": NUTS, "svi": SVI, "em": EM, "gibbs": Gibbs}


def as_engine(engine: str | Engine | None, model: Any = None) -> Engine:
    unknown_k = getattr(model, "n_components", None) == "auto"
    if engine is None:
        return Gibbs() if unknown_k else Automatic()
    if isinstance(engine, str) and engine.lower() in ENGINES:
        engine = ENGINES[engine.lower()]()
    if not isinstance(engine, Engine):
        raise ModelError(f"engine must be one of {listing(ENGINES)}, or an object such as bm.NUTS(), not {engine!r}.")
    if unknown_k and not isinstance(engine, Gibbs):
        raise ModelError('Mixture("auto") needs engine="gibbs". With other engines, compare fixed K by bm.select.')
    return engine


def require_model(model: Any) -> None:
    if not isinstance(model, Mixture | Program):
        raise ModelError(
            f"The model must be a bm.Mixture, or your own program wrapped in bm.from_numpyro, "
            f"not a {type(model).__name__}."
        )


def fit(
    model: Mixture | Program,
    data: Any,
    engine: str | Engine | None = None,
    *,
    seed: int = 0,
    sample_weight: Any = None,
    labels: Any = None,
    groups: str | None = None,
    progress: bool = True,
    mesh: Any = None,
    precision: str = "float64",
    checkpoint: str | os.PathLike[str] | None = None,
    backend: str = "auto",
) -> Fit:
    """Fit a mixture. A fit that can't be trusted warns, and says why in `diagnostics`.

    data: a DataFrame (pandas, Polars or Arrow), a Series, an array or a sparse matrix; or the path of a
        Parquet file or folder, or a memory-mapped array, which EM and SVI read in batches.
    engine: "nuts", "svi", "em" or "gibbs", or an object with options such as `NUTS(draws=2000)`. The
        default is NUTS, or Gibbs for `Mixture("auto")` and where NUTS would take minutes or mix slowly.
        `fit.engine` says which ran.
    sample_weight: how many times each row counts.
    labels: the class of each row where it is known, and a gap or -1 elsewhere.
    groups: a column that names each row's subject. A subject's rows share one component, and the results
        (assignments, LOO) have one row for each subject, in order of first appearance.
    mesh: a JAX mesh whose devices share the rows. With several processes, each passes only its own rows.
    precision: "float32" makes the pass over the rows in single precision. Sums and parameters stay float64.
    checkpoint: a file that keeps the work done. The same call, made again, goes on from it to the same draws.
    backend: "native" runs on the C++ core, with nothing to compile, and "xla" on XLA. "auto" takes the core
        wherever it serves. `fit.backend` says which ran.
    """
    require_model(model)
    require_count("seed", seed, 0)
    engine = as_engine(engine, model)
    placement = Placement.of(mesh, precision)
    with backends.using(backends.preferred(backend)), Progress(progress) as bar:
        bound = bind(model, data, Annotations(sample_weight, labels, groups), engine, placement, bar)
    early = bound.doubts
    for finding in early:
        warn(finding.message, FitWarning if finding.kind in ("ignored", "unidentified") else InputWarning)
    with Progress(progress) as bar:
        result = run(model, bound, engine, seed, bar, checkpoint, backend)
    doubts = [
        finding.message for finding in result.diagnostics.findings if not finding.harmless and finding not in early
    ]
    if doubts:
        warn("\n".join(doubts))
    return result
