"""Kernels written out pair by pair, sharing no code with the library."""

import numpy as np

from cs725.kernels import Gaussian, Laplacian, Linear, Polynomial, Sigmoid

WIDTH = 4
S = np.array([[2.0, 1, 0, 0], [1, 2, 1, 0], [0, 1, 2, 0], [0, 0, 0, 0]])
D = np.array([0.5, 0, 2, 1])


def gaussian(x, z, gamma=0.3):
    return np.exp(-gamma * (x - z) @ (x - z))


def cubic(x, z):
    return (0.5 * x @ z + 1) ** 3


KERNELS = {
    "linear": (Linear(), lambda x, z: x @ z),
    "linear-matrix": (Linear(S), lambda x, z: x @ S @ z),
    "linear-diagonal": (Linear(D), lambda x, z: x @ (D * z)),
    "polynomial": (Polynomial(3, 0.5, 1.0), cubic),
    "polynomial-matrix": (Polynomial(2, 0.5, 2.0, S), lambda x, z: (0.5 * x @ S @ z + 2) ** 2),
    "gaussian": (Gaussian(0.3), gaussian),
    "gaussian-matrix": (Gaussian(0.3, S), lambda x, z: np.exp(-0.3 * (x - z) @ S @ (x - z))),
    "gaussian-diagonal": (Gaussian(0.3, D), lambda x, z: np.exp(-0.3 * D @ (x - z) ** 2)),
    "laplacian": (Laplacian(0.4), lambda x, z: np.exp(-0.4 * np.abs(x - z).sum())),
    "sigmoid": (Sigmoid(0.1, -0.2), lambda x, z: np.tanh(0.1 * x @ z - 0.2)),
    "normalized": (
        Polynomial(3, 0.5, 1.0).normalized(),
        lambda x, z: cubic(x, z) / np.sqrt(cubic(x, x) * cubic(z, z)),
    ),
    "nested": (
        Linear().on([3]) + 2.0 * (Gaussian(0.3).on(slice(2)) * (Linear() + Gaussian(0.3) ** 2)),
        lambda x, z: x[3] * z[3] + 2 * gaussian(x[:2], z[:2]) * (x @ z + gaussian(x, z) ** 2),
    ),
}


def gram(function, X, Z):
    return np.array([[function(x, z) for z in Z] for x in X])
