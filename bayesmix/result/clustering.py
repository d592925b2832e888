"""The methods of a fit that assign rows to components."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesmix.analysis import assignments, occupancy
from bayesmix.analysis.merging import Merged
from bayesmix.analysis.partition import Partition, summarise
from bayesmix.errors import DataError, require_between
from bayesmix.result import labelled, memberships, separation
from bayesmix.result.base import HasRecord
from bayesmix.result.reading import read_rows, reduce_data
from bayesmix.runtime import require_memory
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.random import Purpose, generator

if TYPE_CHECKING:
    import xarray as xr


class Clustering(HasRecord):
    """`data=None` means the training rows. `rows` picks some by position, slice or mask."""

    def predict_proba(self, data: Any = None) -> Array:
        """Each row's probability of each component, P(z_n = k | y), averaged over the posterior.

        Parameters
        ----------
        data : table, optional
            New rows, with the training columns. By default the training rows.

        Returns
        -------
        array
            [rows, components].

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.predict_proba()[:2].round(2)
        array([[1., 0.],
               [0., 1.]])
        """
        return reduce_data(self.record, data, lambda responsibilities, _: (responsibilities.mean(0).T,))[1]

    def predict(self, data: Any = None) -> Array:
        """Each row's most probable component.

        Parameters
        ----------
        data : table, optional
            New rows, with the training columns. By default the training rows.

        Returns
        -------
        array
            [rows], of component numbers, or of class names if the fit had labels.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.predict(pd.DataFrame({"eruptions": [4.5, 2.0], "waiting": [80, 50]}))
        array([0, 1])
        """
        _, component = reduce_data(self.record, data, lambda responsibilities, _: (responsibilities.mean(0).argmax(0),))
        return np.array(self.record.classes)[component]

    def responsibilities(self, data: Any = None, rows: Any = None) -> "xr.DataArray":
        """Each row's probability of each component, P(z_n = k | y_n, theta), in every draw.

        Parameters
        ----------
        data : table, optional
            New rows, with the training columns. By default the training rows.
        rows : positions, slice or mask, optional
            Which rows. By default all.

        Returns
        -------
        xarray.DataArray
            With dims chain, draw, row and component.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
        >>> fit.responsibilities(rows=[0, 23]).shape
        (4, 1000, 2, 2)
        """
        chosen = read_rows(self.record, data, rows)
        require_memory(
            2 * len(chosen) * self.record.permutation.size,
            f"Responsibilities for {self.record.n_draws:,} draws of {len(chosen):,} rows",
            "Pass rows= to pick some, or use assignments() or predict_proba(), which work in chunks.",
        )
        (by_row,) = self.record.reduce(chosen, lambda responsibilities, _: (responsibilities.transpose(2, 0, 1),))
        coords = {"row": labelled.row_labels(chosen.index), "component": self.record.classes}
        values, dims = {"responsibility": by_row.swapaxes(0, 1)}, {"responsibility": tuple(coords)}
        return labelled.dataset(values, dims, coords, self.record.draws.shape)["responsibility"]

    def assignments(self, data: Any = None, prob: float = 0.89) -> pd.DataFrame:
        """Each row's component, and how sure it is.

        Parameters
        ----------
        data : table, optional
            New rows, with the training columns. By default the training rows.
        prob : float, default 0.89
            The mass of the central credible intervals.

        Returns
        -------
        DataFrame
            The component, its probability with a credible interval, and the entropy in nats. That is the sum of
            `overlap`, which more data won't remove, and `parameter_uncertainty`, which it will.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
        >>> fit.assignments().nlargest(1, "entropy").index.tolist()
        [243]
        """
        require_between("prob", prob, 0, 1)
        index, component, *rest = reduce_data(
            self.record, data, lambda responsibilities, _: assignments.assess(responsibilities, prob), "Assigning rows"
        )
        columns = np.array(self.record.classes)[component], *rest
        if index.name in assignments.COLUMNS:  # pandas refuses to group by, or reset, a name that it has twice
            index = index.rename(labelled.unused(index.name, assignments.COLUMNS))
        return pd.DataFrame(dict(zip(assignments.COLUMNS, columns, strict=True)), index)

    def coclustering(self, rows: Any = None) -> pd.DataFrame:
        """The probability that two training rows share a component. Labels play no part.

        P(z_i = z_j | y) = mean_s sum_k r_sik r_sjk, for responsibilities r.

        Parameters
        ----------
        rows : positions, slice or mask, optional
            Which rows. By default all.

        Returns
        -------
        DataFrame
            [rows, rows].

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.coclustering([0, 1, 2]).round(2).iloc[0].tolist()
        [1.0, 0.0, 1.0]
        """
        chosen = read_rows(self.record, None, rows)
        return pd.DataFrame(
            memberships.together(self.record.unconditional, chosen), chosen.index, chosen.index, copy=False
        )

    def partition(self, rows: Any = None, prob: float = 0.95) -> Partition:
        """The partition of the training rows with the least expected variation of information, and its credible ball.

        Unlike `predict`, it needs no relabelling, and it merges components that the data doesn't tell apart.

        Parameters
        ----------
        rows : positions, slice or mask, optional
            Which rows. By default all.
        prob : float, default 0.95
            The mass of the credible ball.

        Returns
        -------
        Partition
            `labels` numbers the clusters from 0. `radius` is the ball's, and `coarsest`, `finest` and `farthest` are
            partitions on its edge.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
        >>> np.bincount(fit.partition().labels)
        array([175,  97])
        """
        require_between("prob", prob, 0, 1)
        record = self.record.unconditional
        chosen = read_rows(record, None, rows)
        n_copies = occupancy.copies(chosen.weight)
        if not n_copies.any():
            raise DataError("Every one of these rows has weight 0. Pick some with a positive weight.")
        with record.computing(), memberships.progress_for(record, chosen) as progress:
            z = memberships.draw_z(record, chosen, np.maximum(n_copies, 1), progress)
            return summarise(z, n_copies, record.n_components, prob, progress)

    def merge(self, n_clusters: int | None = None, data: Any = None) -> Merged:
        """Join components into clusters. A cluster that is skewed or curved takes several components.

        The pair that overlaps most is joined first. By default joining stops when every pair that is left is either
        apart, or has a valley of density between it.

        Parameters
        ----------
        n_clusters : int, optional
            How many clusters to leave. By default the number is proposed.
        data : table, optional
            New rows to assign to the clusters. By default the training rows.

        Returns
        -------
        Merged
            `n_clusters`, the `members` of each, the rows' `labels` and `proba`, and the `steps` that led there.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(3), bm.datasets.faithful(), "em", progress=False)
        >>> fit.merge().n_clusters
        2
        """
        separation.require_cluster_count(self.record, n_clusters)
        return separation.merge(self.record, n_clusters, self.predict_proba(data))

    def relevance(self, *, alone: bool = False) -> pd.Series:
        """How much each column separates the classes: the share of the doubt about a row's class that it removes.

        That is I(z; y_d) / H(z), from 0 for a column that is alike in all classes to 1 for one that decides the class.
        A measurement gets no credit for what it only echoes of a more relevant one, as a noisy copy of it would.

        Parameters
        ----------
        alone : bool, default False
            Judge each column by itself, so that a copy is as relevant as its original.

        Returns
        -------
        Series
            Indexed by column, highest first.

        Examples
        --------
        >>> geyser = bm.datasets.faithful().assign(noise=np.random.default_rng(0).normal(size=272))
        >>> bm.fit(bm.Mixture(2), geyser, "em", progress=False).relevance().index.tolist()
        ['eruptions', 'waiting', 'noise']
        """
        return separation.relevance(self.record, alone)

    def n_clusters(self, *, prior: bool = False, occupied: bool = True) -> pd.Series:
        """The posterior probability of each number of components that hold at least one row.

        Parameters
        ----------
        prior : bool, default False
            Give the prior for as many rows instead.
        occupied : bool, default True
            If False, count empty components too. That is K itself, unknown only in `Mixture("auto")`.

        Returns
        -------
        Series
            Probabilities, indexed by the number.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
        >>> fit.n_clusters().round(2).to_dict()
        {1: 0.0, 2: 1.0}
        """
        record = self.record.unconditional
        target, stats, most = record.draws.target, record.draws.stats, record.n_components
        if prior and not occupied and target.unknown_k:
            probability = np.array(target.prior_on_k)
        elif not occupied:
            probability = occupancy.frequencies(stats.get("n_components", np.array(most)), most)
        elif prior:
            n_rows, rng = occupancy.copies(record.rows.weight).sum(), generator(record.seed, Purpose.PRIOR_CLUSTERS)
            with record.computing():
                probability = occupancy.frequencies(occupancy.prior_occupied(target, n_rows, rng), most)
        else:
            counts = stats["n_occupied"] if "n_occupied" in stats else memberships.count_occupied(record)
            probability = occupancy.frequencies(counts, most)
        index = pd.RangeIndex(1, len(probability) + 1, name="n_clusters" if occupied else "n_components")
        return pd.Series(probability, index, name="probability")
