"""`fit`, `predict` and `summary`. Each returns whether its fit is `ok`, and the text to print.

Each refuses what it can before it imports the modules that need JAX.
"""

import gc
import warnings
from argparse import Namespace
from collections.abc import Iterable

from bayesmix.cli import inputs
from bayesmix.cli.arguments import fits_one_model
from bayesmix.cli.output import require_format, require_room, result_files
from bayesmix.errors import ModelError

Outcome = tuple[bool, Iterable[str]]


def fit(options: Namespace) -> Outcome:
    _require_agreement(options)
    if options.out:
        require_room(result_files(options).values(), [options.data, options.model], options.force)
    data, roles = inputs.training_data(options)
    if options.out:
        require_format(result_files(options)["assignments"], getattr(data, "n_rows", None) or len(data))

    _start_jax()
    from bayesmix.cli import analysis, display, results

    found = analysis.analyse(options, data, roles)
    files = results.write(found, options) if options.out else []
    return found.fit.diagnostics.ok, [
        display.as_json(found, options, files) if options.json else display.as_text(found)
    ]


def predict(options: Namespace) -> Outcome:
    if options.out:
        require_room([options.out], [options.data, options.fit, options.fit / "fit.nc", options.model], options.force)
        require_format(options.out)
    opened = inputs.open_data(options)

    _start_jax()
    from bayesmix.cli import prediction

    return prediction.predict(options, opened)


def summary(options: Namespace) -> Outcome:
    options.fit.stat()  # a missing file is refused at once

    _start_jax()
    from bayesmix.cli import analysis, display, prediction

    found = analysis.Analysis.of(prediction.load_fit(options), options.prob)
    text = display.as_json(found, options, []) if options.json else display.as_text(found, every_parameter=True)
    return found.fit.diagnostics.ok, [text]


def _require_agreement(options: Namespace) -> None:
    """Refuse flags that contradict each other, or that would have no effect."""

    def given(*names: str) -> list[str]:
        return [f"--{name.replace('_', '-')}" for name in names if getattr(options, name)]

    survey = given("weights", "strata", "psu")
    described = given(
        "family", "regression", "censored", "event", "truncated", "binned", "errors", "time", "by", "nested"
    )
    built_in = described + given("gated", "groups", "sandwich") + survey
    if options.model and built_in:
        raise ModelError(f"--model is a whole model, so it takes no {built_in[0]}. Leave one of them out.")
    if not options.regression and (flags := given("shared", "random_covariance", "sigma_by", "proportional_hazards")):
        raise ModelError(f"{flags[0]} is about a regression. Give its formula with --regression.")
    if options.adjust and not options.outcomes:
        raise ModelError("--adjust is about distal outcomes. Name them with --outcomes.")
    if options.reference is not None and not given("predictors", "gated", "outcomes"):
        raise ModelError("--reference is the class that --predictors, --gated and --outcomes compare with. Give one.")
    if not options.time and (flags := given("transitions", "initial")):
        raise ModelError(f"{flags[0]} is about classes over time. Name the column of waves with --time.")
    if options.time and (flags := given("gated", "nested")):
        raise ModelError(f"--time can't go with {flags[0]}. Give covariates to --initial or --transitions.")
    if options.n_classes is not None and not options.nested:
        raise ModelError("--n-classes counts classes of units. Name those with --nested, or give -k for the rows'.")
    if options.criterion == "lrt":
        if options.varying is None or not fits_one_model(options):
            raise ModelError("--criterion lrt tests --varying against equal items. Give --by, --varying and one -k.")
    elif fits_one_model(options) and (flags := given("bootstrap", "criterion")):
        raise ModelError(f"{flags[0]} compares numbers of components. Give a range, such as -k 1-6.")
    if options.criterion and options.k is None and not described:
        raise ModelError("With no -k, the criterion is part of the search. To use --criterion, give a range: -k 1-6.")
    if options.bootstrap and (flags := survey + given("labels")):
        raise ModelError(f"--bootstrap draws independent rows of unknown class, so it can't go with {flags[0]}.")
    if options.bootstrap < 0:
        raise ModelError("--bootstrap is a number of simulated tables, such as 99.")
    if options.max_components is not None and options.k != "auto":
        raise ModelError("--max-components is for -k auto. To compare up to some K, give a range such as -k 1-6.")
    if options.frequencies and survey:
        raise ModelError(f"--frequencies counts rows, and can't go with {survey[0]}. Multiply it into --weights.")
    if options.format != "csv" and not options.out:
        raise ModelError("--format is that of the files in --out. Name a folder with --out.")
    if options.show_rows and not options.out:
        raise ModelError("--show-rows is about the report that --out writes. Name a folder with --out.")


def _start_jax() -> None:
    """Compiling is most of a small fit's time on XLA, so keep its code. A cache that the user has set up is left."""
    import jax
    import platformdirs

    gc.enable()  # `main` paused it, and the work from here on makes garbage
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("bayesmix"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    # A cache that can't be used only costs time.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
