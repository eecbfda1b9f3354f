"""The missing entries of Gaussian rows, given the observed ones."""
