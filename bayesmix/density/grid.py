"""Where a subject's random intercept is evaluated. Its posterior is held at mode + width sinh(GRID)."""

import numpy as np

# A posterior may be far wider on one side than at its mode, so the steps grow outward, to 15 sds.
GRID, GRID_STEP = np.linspace(-3.4, 3.4, 49, retstep=True)
MAX_NODES = 200  # of the quadrature, each of which is a pass over the subject
