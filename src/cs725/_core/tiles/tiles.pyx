"""The tile functions for this process's SIMD level."""

from cs725._core.runtime cimport simd_level


cdef extern from "tiles/tile_ops.h" nogil:
    const tile_ops* tile_ops_for(int level)


cdef const tile_ops* tile_table() noexcept nogil:
    return tile_ops_for(simd_level())


def exp_in_place(double[::1] values):
    tile_table().exp(&values[0], values.shape[0])


def log_in_place(double[::1] values):
    """For positive, finite, normal numbers only."""
    tile_table().log(&values[0], values.shape[0])
