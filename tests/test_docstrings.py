"""The examples in the docstrings of public names run, and print what they say."""

import doctest
import functools
import inspect

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
import bayesmix.sklearn
import bayesmix.testing


def public_objects():
    for module in bm, bm.datasets, bm.plot, bayesmix.sklearn, bayesmix.testing:
        for name in module.__all__:
            if not inspect.ismodule(found := getattr(module, name)):
                yield f"{module.__name__}.{name}", found
    for owner in bm.Fit, bm.Mixture:
        for name, member in inspect.getmembers_static(owner):
            computed = inspect.isfunction(member) or isinstance(member, property | functools.cached_property)
            if computed and not name.startswith("_"):
                yield f"bayesmix.{owner.__name__}.{name}", member


PUBLIC = dict(public_objects())


def docstring(name):
    """Its own: one that is inherited describes something else."""
    return inspect.cleandoc(PUBLIC[name].__doc__ or "")


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_examples_print_what_they_say(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = doctest.DocTestParser().get_doctest(docstring(name), {"bm": bm, "np": np, "pd": pd}, name, None, 0)
    assert examples.examples, "every public name has an example"
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    runner.run(examples, out=report.append)
    assert not runner.failures, "".join(report)
