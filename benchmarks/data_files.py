"""Reading and writing svmlight text with a million seeded values."""

from io import BytesIO

import numpy as np
from scipy import sparse

from cs725.io import read_svmlight, write_svmlight


class Svmlight:
    params = ["whole", "17 digits"]
    param_names = ["values"]

    def setup(self, values):
        rng = np.random.default_rng(0)
        self.X = sparse.random(10_000, 10_000, 0.01, format="csr", random_state=rng)
        if values == "whole":
            self.X.data = np.ceil(20 * self.X.data)
        self.y = rng.choice([-1, 1], self.X.shape[0])
        write_svmlight(file := BytesIO(), self.X, self.y)
        self.text = file.getvalue()

    def time_read(self, values):
        read_svmlight(BytesIO(self.text))

    def peakmem_read(self, values):
        read_svmlight(BytesIO(self.text))

    def time_write(self, values):
        write_svmlight(BytesIO(), self.X, self.y)
