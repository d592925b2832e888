"""Pictures of a fit, in matplotlib.

Each function draws on `ax`, or on a new figure, and returns that one Axes. A plot with several panels
puts them inside it, as `ax.child_axes`. A component has the same colour in all of them.
"""

from bayesmix.plot.classes import enumeration, local_dependence
from bayesmix.plot.components import profiles
from bayesmix.plot.convergence import elbo, trace
from bayesmix.plot.covariates import class_probability, curves
from bayesmix.plot.densities import contours, density, surface
from bayesmix.plot.events import survival
from bayesmix.plot.flows import transitions
from bayesmix.plot.pictures import images
from bayesmix.plot.predictive import ppc
from bayesmix.plot.ranking import comparison, search
from bayesmix.plot.scatter import clusters
from bayesmix.plot.separation import relevance
from bayesmix.plot.subjects import trajectories
from bayesmix.plot.uncertainty import assignments, coclustering, n_clusters

__all__ = [
    "assignments",
    "class_probability",
    "clusters",
    "coclustering",
    "comparison",
    "contours",
    "curves",
    "density",
    "elbo",
    "enumeration",
    "images",
    "local_dependence",
    "n_clusters",
    "ppc",
    "profiles",
    "relevance",
    "search",
    "surface",
    "survival",
    "trace",
    "trajectories",
    "transitions",
]
