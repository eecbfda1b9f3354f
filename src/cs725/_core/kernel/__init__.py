"""Kernels compiled to flat programs, and the products and Gram matrices built from them."""
