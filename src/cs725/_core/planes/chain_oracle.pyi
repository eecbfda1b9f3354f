from typing import Any

import numpy as np
from numpy.typing import NDArray

from cs725._core.planes.oracle import Oracle
from cs725._core.runtime import Monitor

SPARE: int

class ChainOracle(Oracle):
    def __init__(
        self,
        X: Any,
        offsets: NDArray[np.intp],
        codes: NDArray[np.intp],
        n_labels: int,
        slack: bool,
        monitor: Monitor,
    ) -> None: ...
