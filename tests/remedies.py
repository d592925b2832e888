"""A call of `bm.fit` as data, and a finding's remedy applied to it."""

import inspect
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

import bayesmix as bm
from bayesmix.findings import Blank, Censor, Drop, SetOption, Truncate, UseEngine, UseFamily, UseRegression


class Call(NamedTuple):
    model: Any
    data: Any
    engine: Any = None
    options: dict | None = None

    def fit(self, **options):
        """Its findings are for the caller to read."""
        with warnings.catch_warnings(action="ignore", category=bm.FitWarning):
            return bm.fit(self.model, self.data, self.engine, progress=False, **(self.options or {}) | options)


def applied(remedy, call, fit):
    """The call as a user would change it on reading the message. `fit` is its result."""
    model, data = call.model, pd.DataFrame(call.data)
    blocks = {choice.columns: choice.family for choice in fit.record.binding.choices}

    def without(columns):
        left = {tuple(name for name in names if name not in columns): family for names, family in blocks.items()}
        return {names: family for names, family in left.items() if names}

    def with_block(columns, family):
        return call._replace(model=replace(model, family=bm.Columns(without(columns) | {columns: family})))

    match remedy:
        case Drop(columns):
            family = bm.Columns(without(columns)) if isinstance(model.family, bm.Columns) else model.family
            return call._replace(model=replace(model, family=family), data=data.drop(columns=list(columns)))
        case Blank(values):
            return call._replace(data=data.mask(data.isin(values)))
        case UseFamily(columns=()):
            return call._replace(model=replace(model, family=eval(remedy.code, vars(bm.families))))
        case UseFamily(columns):
            return with_block(columns, eval(remedy.code, vars(bm.families)))
        case Censor(column, lower, upper):
            family = next(family for names, family in blocks.items() if column in names)
            return with_block((column,), bm.Censored(family, lower, upper))
        case Truncate(column, lower, upper):
            names = next(names for names in blocks if column in names)
            return with_block(names, bm.Truncated(blocks[names], {column: lower}, {column: upper}))
        case UseRegression():
            regression = eval(remedy.code, vars(bm.families) | {"Regression": bm.Regression})
            return with_block((regression.response,), regression)
        case UseEngine(name, options):
            same = name == fit.engine.name
            return call._replace(engine=replace(fit.engine, **options) if same else getattr(bm, name)(**options))
        case SetOption(name, value) if name in inspect.signature(bm.fit).parameters:
            return call._replace(options=(call.options or {}) | {name: value})
        case SetOption(name, value) if hasattr(model, name):
            unset = {"k_prior": None} if name == "max_components" else {}
            return call._replace(model=replace(model, **{name: value}, **unset))
        case SetOption(name, value):
            return call._replace(model=replace(model, family=replace(model.family, **{name: value})))
    raise TypeError(f"{remedy!r} is no remedy")
