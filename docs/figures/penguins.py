"""Draws penguins.png, beside this file."""

from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

import bayesmix as bm

columns = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
found = bm.cluster(bm.datasets.penguins()[columns].dropna()).clusters
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), width_ratios=(5, 4), layout="constrained")
bm.plot.clusters(found, columns[:2], ax=left).set_title("Clusters, with their components' ellipses")
bm.plot.assignments(found, most=12, ax=right).set_title("The least certain birds")
right.set_xlabel("probability, with 89% interval")
right.get_legend().remove()
path = Path(__file__).with_suffix(".png")
figure.savefig(path, dpi=90)
Image.open(path).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
