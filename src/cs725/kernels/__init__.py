"""Kernels: objects that add, multiply, scale and normalise, for every kernel method."""

from cs725.kernels._algebra import Kernel, Normalized, OnColumns, Power, Product, Scaled, Sum
from cs725.kernels._definite import is_psd
from cs725.kernels._objects import FromFunction, Spectrum
from cs725.kernels._vectors import Gaussian, Laplacian, Linear, Polynomial, Sigmoid

__all__ = [
    "FromFunction",
    "Gaussian",
    "Kernel",
    "Laplacian",
    "Linear",
    "Normalized",
    "OnColumns",
    "Polynomial",
    "Power",
    "Product",
    "Scaled",
    "Sigmoid",
    "Spectrum",
    "Sum",
    "is_psd",
]
