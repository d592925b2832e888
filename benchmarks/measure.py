"""Runs one entry in a process of its own, and prints its figures as JSON."""

import importlib
import json
import sys

from benchmarks import scoring

if __name__ == "__main__":
    entry, args, options = json.loads(sys.argv[1])
    module, function = entry.split(".")
    scoring.limit = options.pop("limit", None)
    scoring.report(getattr(importlib.import_module(f"benchmarks.{module}"), function)(*args, **options))
