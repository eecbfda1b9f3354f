"""Gaussian rows with missing entries: their densities, and the moments of their gaps."""
