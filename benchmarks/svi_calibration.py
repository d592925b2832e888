"""How far SVI is from calibrated, by the check that NUTS and Gibbs pass: `python -m benchmarks.svi_calibration`."""

from tests import calibration

if __name__ == "__main__":
    for model in calibration.MODELS:
        ranks = calibration.ranks(model, "svi")
        print(
            model,
            "p:",
            calibration.uniformity(ranks).round(4),
            "80% coverage:",
            calibration.coverage(ranks),
            flush=True,
        )
