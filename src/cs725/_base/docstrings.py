"""Docstrings that share paragraphs."""

from collections.abc import Callable, Mapping
from typing import TypeVar

Documented = TypeVar("Documented")


def with_sections(sections: Mapping[str, str]) -> Callable[[Documented], Documented]:
    """A decorator that fills in each line of a docstring that is a section's name in braces."""

    def fill(item: Documented) -> Documented:
        lines = []
        for line in (item.__doc__ or "").splitlines():
            indent, brace, name = line.partition("{")
            section = sections.get(name.removesuffix("}")) if brace and not indent.strip() else None
            lines += [indent + text for text in section.splitlines()] if section else [line]
        item.__doc__ = "\n".join(lines)
        return item

    return fill
