"""Models that predict a whole structure, such as the labels of a sequence."""

__all__: list[str] = []
