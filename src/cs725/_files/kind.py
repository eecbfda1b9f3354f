"""One entry of the closed list of what a file may hold."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

State = list[Any] | dict[str, Any]


class Kind(NamedTuple):
    """A class, with the way to take an instance apart and to put one together.

    `split` raises a ValueError, whose words follow the name of the thing, for an instance that
    cannot be stored. `build` must distrust its state.
    """

    home: str  # "module:Class". It is never written to a file, so a class is free to move.
    split: Callable[[Any], State]
    build: Callable[[Any, Any], Any]  # from the class and the state

    def find(self) -> Any:
        module, _, name = self.home.partition(":")
        return getattr(importlib.import_module(module), name)


def fields(*names: str) -> Callable[[Any], State]:
    return lambda value: {name: getattr(value, name) for name in names}


def expect(value: Any, *types: type) -> Any:
    """`value`, if it has exactly one of these types."""
    if type(value) not in types:
        wanted = " or ".join(kind.__name__ for kind in types)
        raise TypeError(f"{wanted} is expected, not {type(value).__name__}")
    return value
