"""Runs one entry in a process of its own, and prints its figures as JSON."""

import importlib
import json
import resource
import sys

if __name__ == "__main__":
    entry, args, options = json.loads(sys.argv[1])
    module, function = entry.split(".")
    figures = getattr(importlib.import_module(f"benchmarks.{module}"), function)(*args, **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(json.dumps(figures | {"peak_mb": peak}))
