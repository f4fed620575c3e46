"""Runs a fit: from checked settings and rows, through a solver, to fitted attributes."""
