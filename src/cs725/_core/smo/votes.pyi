import numpy as np
from numpy.typing import NDArray

def pair_table(n_classes: int) -> NDArray[np.intp]: ...
def tally(
    decisions: NDArray[np.float64], n_classes: int, first_wins_ties: bool
) -> tuple[NDArray[np.float64], NDArray[np.float64]]: ...
