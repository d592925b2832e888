"""`bm.compare(fits, "lrt")`: likelihood-ratio tests of models that each hold the one before as a special case."""

from collections.abc import Hashable, Mapping
from itertools import pairwise

import pandas as pd
from scipy.special import chdtrc

from bayesmix.data.formulas.formula import parse
from bayesmix.errors import ModelError, warn
from bayesmix.record.record import Record
from bayesmix.resampling.refit import maximised
from bayesmix.summaries.criteria import criteria
from bayesmix.text import either, listing

_SHORT = 0.01  # nats by which a larger model may trail through unfinished climbs
_BY_BIC = "Compare them by BIC or LOO."


def tests(records: Mapping[Hashable, Record]) -> pd.DataFrame:
    """Twice the gain in the maximum log-likelihood is chi-squared, on the parameters that were added (Wilks 1938)."""
    if len(records) < 2:
        raise ModelError("A likelihood-ratio test takes two or more fits.")
    for name, record in records.items():
        if record.unknown_k or not record.has_counts:
            raise ModelError(
                "A likelihood-ratio test needs a fixed K, and all rows in memory with no survey or fractional "
                f"weights. Model {name!r} lacks that. Use K-fold."
            )
    records = dict(sorted(records.items(), key=lambda item: item[1].draws.target.n_free))
    for (small, first), (large, second) in pairwise(records.items()):
        if reason := _not_nested(first, second):
            raise ModelError(f"A likelihood-ratio test can't compare {small!r} with {large!r}: {reason}")
    best = [maximised(record) for record in records.values()]
    table = pd.DataFrame(
        {
            "log_likelihood": list(map(criteria.log_likelihood, best)),
            "n_parameters": [own.draws.target.n_free for own in best],
        },
        pd.Index(list(records), name="model", tupleize_cols=False),
    )
    gain, df = table["log_likelihood"].diff(), table["n_parameters"].diff()
    if (worse := gain < -_SHORT).any():
        warn(
            f"Model {listing(table.index[worse])} fits worse than a smaller one, so it has no p-value. Either that is "
            "no special case of it, or its search fell short: fit it again with more starts."
        )
    statistic = 2 * gain.clip(lower=0).mask(worse)
    table = table.assign(
        statistic=statistic, df=df, p=chdtrc(df, statistic), ok=[own.diagnostics.ok for own in records.values()]
    )
    table.attrs["criterion"] = "lrt"
    return table


def _not_nested(small: Record, large: Record) -> str:
    """Why the test doesn't hold, as far as the models' descriptions show."""
    if _n_classes(small) != _n_classes(large):
        how = either("enumeration(bootstrap=99) of bm.select", "--bootstrap")
        return f"they differ in the number of classes, where the statistic is not chi-squared. Use {how}, or BIC."
    if small.draws.target.n_free == large.draws.target.n_free:
        return f"they have equally many parameters, so neither is a special case of the other. {_BY_BIC}"
    if small.binding.schema.subject_column != large.binding.schema.subject_column and small.binding.groups:
        return f"their subjects differ. {_BY_BIC}"
    if lacking := sorted(_freedoms(small) - _freedoms(large)):
        return f"only the smaller lets {lacking[0]}, so it is no special case of the larger. {_BY_BIC}"
    if any(part.effects for part in small.parts) != any(part.effects for part in large.parts):
        return f"random effects lie on a boundary where they vanish, so the statistic is not chi-squared. {_BY_BIC}"
    return ""


def _n_classes(record: Record) -> tuple[int, int]:
    links = record.binding.schema.links
    return record.n_components, record.draws.target.coupling.n_states if links and not links.waves else 1


def _freedoms(record: Record) -> set[str]:
    """What the model's parameters may do, in words."""
    binding, schema = record.binding, record.binding.schema
    found = {
        f"the classes depend on {name!r}"
        for own in (binding.weights.formulas.values() if binding.weights else ())
        for name in parse(own).columns
    }
    found |= {"the classes follow a chain"} if schema.links and schema.links.waves else set()
    for choice, part in zip(binding.choices, binding.parts, strict=True):
        read = [
            *(parse(schema.designs[part.field].formula).columns if part.is_regression else ()),
            *([schema.by.name] if schema.by and part.group is not None else []),
        ]
        found |= {f"{column!r} depend on {name!r}" for column in choice.columns for name in read}
    return found
