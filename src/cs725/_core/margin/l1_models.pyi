from typing import final

from cs725._core.margin.design import Design
from cs725._core.margin.objective import Objective

class L1Model:
    def __init__(self, objective: Objective) -> None: ...

@final
class MatrixModel(L1Model): ...

@final
class ColumnModel(L1Model):
    def __init__(self, objective: Objective, columns: Design) -> None: ...
