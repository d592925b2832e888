"""One of two processes on this machine: `python -m tests.runtime.worker PORT NUMBER FOLDER JOB...`."""

import sys
from pathlib import Path

import jax
import pandas as pd

import bayesmix as bm
from bayesmix.fitting import intake
from bayesmix.runtime import Progress
from benchmarks.workloads import gaussian
from tests import conftest
from tests.helpers import checked_fit

MODEL = bm.Mixture(2)
CELLS, Z = gaussian(14_000, 2, 2)
# In order of cluster, so that neither share is like the whole. Only the first has gaps.
TABLE = pd.DataFrame(CELLS[Z.argsort()], columns=["a", "b"]).assign(a=lambda table: table["a"].mask(table.index < 40))
SHARES = slice(0, 3001), slice(3001, None)
ENGINES = {"em": bm.EM(tol=1e-14), "nuts": bm.NUTS(draws=300), "gibbs": bm.Gibbs(draws=300), "svi": bm.SVI()}


def work(job, number, folder, mesh):
    own = TABLE[SHARES[number]]
    if job == "endless":
        stage = Progress.stage
        Progress.stage = lambda self, name, total=1: print(name, flush=True) or stage(self, name, total)
        checked_fit(MODEL, own, bm.NUTS(draws=100_000), mesh=mesh)
    elif job == "refuse":
        try:
            checked_fit(MODEL, folder / "absent" if number else own, "em", mesh=mesh)
        except bm.DataError as error:
            (folder / f"refuse-{number}.txt").write_text(str(error))
    elif job == "stream":
        intake.DIGEST_CELLS = 0
        pd.concat([own, own]).to_parquet(path := folder / f"{number}.parquet")
        for _ in range(2):  # the second time from the checkpoint
            fit = checked_fit(MODEL, path, ENGINES["em"], mesh=mesh, checkpoint=folder / "checkpoint")
        fit.save(folder / f"stream-{number}.nc")
    else:
        fit = checked_fit(MODEL, own, ENGINES[job], mesh=mesh)
        fit.save(folder / f"{job}-{number}.nc")
        fit.assignments().to_parquet(folder / f"{job}-{number}.parquet")


if __name__ == "__main__":
    port, number, folder, *jobs = sys.argv[1:]
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        2,
        int(number),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
        heartbeat_timeout_seconds=20,
    )
    conftest.pytest_configure(None)
    for job in jobs:
        work(job, int(number), Path(folder), jax.make_mesh((jax.device_count(),), ("rows",)))
