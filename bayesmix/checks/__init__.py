"""The checks that give a fit its findings, a file for each group. `verdict.py` lists them."""
