"""Peak memory of default EM on a sparse 20,000 x 10,000 word matrix with 1% filled, which is 1.6 GB dense.

    python benchmarks/sparse_memory.py [Bernoulli | Poisson | Multinomial]

The peak is the whole process's, with JAX and the data, so each family needs a process of its own.
"""

import resource
import sys
import time

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment

import bayesmix as bm
import bayesmix.fitting.selection  # names load on first use, which would be on the clock

N_DOCUMENTS, N_WORDS, N_TOPICS, WORDS_IN_DOCUMENT = 20_000, 10_000, 10, 102


def documents(seed=0):
    """Word counts, and each document's topic."""
    rng = np.random.default_rng(seed)
    topic = np.sort(rng.integers(N_TOPICS, size=N_DOCUMENTS))
    vocabularies = rng.dirichlet(np.full(N_WORDS, 0.5), N_TOPICS)
    words = np.concatenate(
        [rng.choice(N_WORDS, n * WORDS_IN_DOCUMENT, p=p) for n, p in zip(np.bincount(topic), vocabularies, strict=True)]
    )
    rows = np.repeat(np.arange(N_DOCUMENTS, dtype=np.int32), WORDS_IN_DOCUMENT)
    return sparse.csr_array((np.ones(len(words)), (rows, words.astype(np.int32))), (N_DOCUMENTS, N_WORDS)), topic


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def main(family="Bernoulli"):
    counts, topic = documents()
    matrix = counts > 0 if family == "Bernoulli" else counts
    before, began = peak_gigabytes(), time.perf_counter()
    fit = bm.fit(bm.Mixture(N_TOPICS, getattr(bm, family)()), matrix, "em", progress=False)
    agreement = np.zeros((N_TOPICS, N_TOPICS))
    np.add.at(agreement, (topic, fit.predict()), 1)
    matched = agreement[linear_sum_assignment(agreement, maximize=True)].sum() / N_DOCUMENTS
    seconds = time.perf_counter() - began
    print(
        f"{family}, K={N_TOPICS}, {matrix.nnz / N_DOCUMENTS / N_WORDS:.2%} filled: {seconds:.0f} s, "
        f"peak {peak_gigabytes():.2f} GB ({before:.2f} before the fit), {matched:.1%} of documents in their topic"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
