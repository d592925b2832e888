"""An import path that released programs use. The code is in `bayesmix.density`."""
