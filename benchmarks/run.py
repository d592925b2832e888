"""The benchmark: `python -m benchmarks.run [quick | SECTION ...]`. Run nothing else beside it.

With no argument it runs the sections in MAIN. Each entry gets a new process, and is timed after its imports.
Rows of a Markdown table are printed as they finish.
"""

import compileall
import statistics
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks import chains, choosing, deconvolution, growth, programs, reports, shell, wide
from benchmarks.table import SkippedError, compare_costs, compare_rates, compare_times, duration, header, measure, row

LARGE, SMALL = ("gaussian", (10_000, 4, 4)), ("gaussian", (500, 4, 4))
TALL, MILLION = ("gaussian", (200_000, 8, 8)), ("gaussian", (1_000_000, 8, 8))
PENGUINS, MNIST = ("penguins", (342, 4, 3)), ("mnist", (10_000, 784, 20))
SPARE = [("penguins", 4), ("penguins", 5), ("penguins", 6), ("penguins", "auto"), ("faithful", 4), ("wine27", 3)]


def _limit(ours, ratio):
    """A peer that would take many minutes is stopped a little after the target is met."""
    return round(1.05 * ratio * ours["seconds"])


def penguins():
    ours = measure("ours.exploring")
    compare_times("penguins, K=3, fit and summary; XLA", ours, measure("ours.exploring", "xla", 1), "8x")
    for name, step in zip(("then K=2", "then one column fewer"), ours["later"], strict=True):
        compare_costs(f"{name}; the first fit", step, ours, "at most 1, no compilation")


def em_small():
    ours, peer = (
        measure("ours.whole_fit", *PENGUINS, "em", starts=10),
        measure("peers.sklearn_fit", *PENGUINS, n_init=10),
    )
    compare_costs("penguins, EM, 10 starts; scikit-learn", ours, peer, "at most 3")


def em_tall():
    ours, peer = measure("ours.whole_fit", *TALL, "em", starts=10), measure("peers.sklearn_fit", *TALL, n_init=10)
    compare_times(f"gaussian{TALL[1]}, EM, 10 starts; scikit-learn", ours, peer, "10x")


def nuts(workload, peer_name, peer_entry, target=""):
    ours, peer = measure("ours.sampler", *workload), measure(peer_entry, *workload)
    compare_rates(f"{workload[0]}{workload[1]}, NUTS; {peer_name}", ours, peer, target)


def numpyro(workload, target):
    nuts(workload, "NumPyro", "peers.numpyro_nuts", target)


def bayesm():
    nuts(LARGE, "bayesm", "peers.bayesm_gibbs", "15x")
    ours, peer = measure("ours.sampler", *LARGE, "gibbs"), measure("peers.bayesm_gibbs", *LARGE)
    compare_rates(f"gaussian{LARGE[1]}, Gibbs; bayesm", ours, peer, "6x")


def own_program():
    ours, peer = measure("ours.own_program", *LARGE), measure("peers.numpyro_nuts", *LARGE, enumerate_z=True)
    compare_rates(f"gaussian{LARGE[1]}, from_numpyro; NumPyro's enumeration", ours, peer, "20x, under 700 MB")
    compare_rates(f"gaussian{LARGE[1]}, from_numpyro; the built-in", ours, measure("ours.sampler", *LARGE), "0.7x")


def wdbc():
    ours = measure("ours.default_fit", "wdbc", (2,))
    peer = measure("ours.default_fit", "wdbc", (2,), backend="xla", limit=max(_limit(ours, 8), 60))
    compare_times("wdbc, K=2, the default call; XLA", ours, peer, "8x")


def bfi():
    ours = measure("ours.default_fit", "bfi", (5,))
    peer = measure("ours.default_fit", "bfi", (5,), engine="nuts", backend="xla", limit=_limit(ours, 10))
    compare_times("bfi, K=5, the default call; NUTS on XLA", ours, peer, "10x")


def enumeration():
    ours = measure("latent_classes.ours", 6, 99)
    peer = measure("latent_classes.stepmix", 6, 99, limit=_limit(ours, 20))
    compare_times("election, K=1..6 with 99 bootstrap draws; StepMix", ours, peer, "20x")


def dependence_check():
    ours, without = (measure("latent_classes.checked_fit", checked) for checked in (True, False))
    compare_costs("bfi, K=4, EM; without the check of local dependence", ours, without, "near 1")


def select():
    ours, one = measure("ours.selection", 6), measure("ours.default_fit", *PENGUINS)
    compare_costs("penguins, select over K=1..6; one fit with K=3", ours, one, "at most 6")


def svi():
    ours = measure("ours.whole_fit", *MILLION, "svi", held_out=20_000)
    peer = measure("peers.sklearn_fit", *MILLION, bayesian=True, held_out=20_000, limit=_limit(ours, 20))
    compare_times(f"gaussian{MILLION[1]}, SVI; BayesianGaussianMixture", ours, peer, "20x")


def importing():
    def seconds(statement):
        script = f"import time; began = time.perf_counter(); {statement}; print(time.perf_counter() - began)"
        return float(subprocess.check_output([sys.executable, "-c", script]))

    runs = [(seconds("from bayesmix import fit"), seconds("import numpyro")) for _ in range(5)]
    ours, peer = ({"seconds": statistics.median(own)} for own in zip(*runs, strict=True))
    compare_costs("from bayesmix import fit; import numpyro", ours, peer, "at most 1.2")


def one_pass():
    for workload in (LARGE, TALL, MNIST):
        figures = measure("ours.one_pass", *workload)
        ours = {"seconds": figures["pass"], "check": f"one read takes {duration(figures['read'])}"}
        compare_costs(f"{workload[0]}{workload[1]}, one pass; its two products", ours, {"seconds": figures["products"]})


def spare():
    easy = measure("ours.spare_components", "penguins", (3,))
    for workload, k in SPARE:
        ours = measure("ours.spare_components", workload, (k,))
        ratios = f"{ours['seconds'] / easy['seconds']:.0f}x; first fits {ours['first'] / easy['first']:.1f}x"
        times = duration(ours["seconds"]), duration(easy["seconds"])
        check = f"{ours['n_ok']} of 10 are ok; the longest took {duration(ours['longest'])}"
        target = f"at most {12 if k == 'auto' else 8}"
        row(f"{workload}, K={k}, ten seeds; penguins, K=3", *times, ratios, target, check, "")


def em_iterations():
    for workload in (TALL, ("gaussian", (20_000, 50, 5))):
        ours, peer = measure("ours.em_iteration", *workload), measure("peers.sklearn_iteration", *workload)
        compare_times(f"gaussian{workload[1]}, an EM iteration; scikit-learn", ours, peer)
    for workload, many, peer_many in ((MNIST, 60, 30), (("election", (1311, 12, 3)), 3000, 300)):
        ours = measure("ours.em_iteration", *workload, many=many)
        peer = measure("peers.stepmix_iteration", *workload, many=peer_many)
        compare_times(f"{workload[0]}{workload[1]}, an EM iteration; StepMix", ours, peer)


def gaps():
    gappy, whole = measure("ours.sampler", "gaussian_with_gaps", LARGE[1]), measure("ours.sampler", *LARGE)
    compare_costs(f"gaussian{LARGE[1]}, NUTS, 10% gaps; none", gappy, whole, "at most 3")


def scaling():
    for engine, n_rows in (("em", 50_000), ("svi", 50_000), ("nuts", 3000), ("gibbs", 3000)):
        runs = (measure("ours.whole_fit", "gaussian", (n, 4, 4), engine, warm=True) for n in (10 * n_rows, n_rows))
        compare_costs(f"gaussian({10 * n_rows}, 4, 4), {engine}, warm; a tenth of the rows", *runs, "at most 11")


@contextmanager
def parquet_of(n_rows):
    with tempfile.TemporaryDirectory() as folder:
        measure("scale.write_parquet", path := f"{folder}/rows.parquet", n_rows)
        yield path


def streams():
    for n_rows in (2_000_000, 20_000_000):
        with parquet_of(n_rows) as path:
            for engine in ("em", "svi"):
                print(f"{engine}, {n_rows:,} rows of Parquet:", measure("scale.from_parquet", path, engine), flush=True)


def minibatches():
    with parquet_of(1_000_000) as path:
        print("SVI against Gibbs on 1,000,000 rows:", measure("scale.minibatches", path), flush=True)


def devices():
    for n_rows in (1000, 10_000, 100_000, 1_000_000):
        plain = measure("scale.one_pass", n_rows)
        compare_times(f"One pass, {n_rows:,} rows, two devices; one", measure("scale.one_pass", n_rows, 2), plain)
    compare_times("One pass, float32; float64", measure("scale.one_pass", n_rows, precision="float32"), plain)
    for n_rows in (10_000, 1_000_000):
        print(f"float32 against float64, {n_rows:,} rows:", measure("scale.single_precision", n_rows), flush=True)


def traits():
    for k, yes_no in (2, False), (3, False), (4, False), (2, True), (4, True):
        ours, plain = (measure("latent_classes.with_trait", k, yes_no, trait) for trait in (True, False))
        compare_costs(f"bfi{' as yes or no' * yes_no}, K={k}, EM with a trait; without", ours, plain, "at most 25")


MAIN = {
    "penguins": penguins,
    "em-small": em_small,
    "import": importing,
    "select": select,
    "enumeration": enumeration,
    "dependence": dependence_check,
    "traits": traits,
    "shell": shell.first_answer,
    **choosing.SECTIONS,
    **growth.SECTIONS,
    **chains.SECTIONS,
    "error_bars": deconvolution.error_bars,
    "wide": wide.wide,
    "pass": one_pass,
    "small": lambda: numpyro(SMALL, "40x"),
    "stan": lambda: nuts(SMALL, "Stan", "stan.nuts"),
    "em-tall": em_tall,
    "bayesm": bayesm,
    "wdbc": wdbc,
    "regression": lambda: numpyro(("regression", (10_000, 2, 3)), "30x"),
    "large": lambda: numpyro(LARGE, "130x"),
    "program": own_program,
    "bfi": bfi,
    "svi": svi,
    "bernoulli": lambda: numpyro(("bernoulli", (5000, 30, 5)), "70x"),
}
SECTIONS = MAIN | {
    "report": reports.report_cost,
    "programs": programs.against_numpyro,
    "spare": spare,
    "stan-large": lambda: nuts(LARGE, "Stan", "stan.nuts"),
    "nutpie": lambda: nuts(LARGE, "PyMC with nutpie", "peers.nutpie_nuts"),
    "iterations": em_iterations,
    "gaps": gaps,
    "scaling": scaling,
    "streams": streams,
    "minibatches": minibatches,
    "devices": devices,
}
QUICK = ["penguins", "em-small", "import", "pass", "small"]


def main(names):
    names = QUICK if names == ["quick"] else names or list(MAIN)
    if unknown := set(names) - set(SECTIONS):
        sys.exit(f"There is no section {', '.join(sorted(unknown))}. Choose from {', '.join(SECTIONS)}.")
    # pip does this when it installs a package, as it has for the peers.
    compileall.compile_dir(Path(__file__).parents[1] / "bayesmix", quiet=1)
    header()
    for name in names:
        try:
            SECTIONS[name]()
        except SkippedError as reason:
            print(f"Not measured: {name} ({reason})", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
