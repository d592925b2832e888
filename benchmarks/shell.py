"""How soon the command line answers when it has nothing to fit. The baseline is importing JAX, which it avoids."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.table import compare_costs


def _seconds(*arguments):
    def once():
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], capture_output=True)
        return time.perf_counter() - began

    return {"seconds": statistics.median(once() for _ in range(5))}


def first_answer():
    baseline = _seconds("-c", "from bayesmix import fit")
    compare_costs("bayesmix --help; importing bm.fit", _seconds("-m", "bayesmix", "--help"), baseline, "under 1 s")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        path.write_text("x,y\n" + "".join(f"{n}.5,{n % 7}\n" for n in range(500)) + "oops,3\n")
        refused = _seconds("-m", "bayesmix", "fit", path)
    compare_costs("A file with a word among its numbers; importing bm.fit", refused, baseline, "under 1 s")
