"""Public names and signatures are for good: tests/api/ lists them, and a removal fails here.

After an addition, record it with ``python -m tests.test_public_api cs725.<module>``.
"""

import ast
import inspect
import sys
from pathlib import Path

import pytest

from tests.support import public_modules

RECORDS = Path(__file__).with_name("api")


class Text(str):
    __repr__ = str.__str__


def signature(function):
    def plain(p):
        simple = p.default is p.empty or not repr(p.default).startswith("<")
        return p.replace(annotation=p.empty, default=p.default if simple else Text("..."))

    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # built-in exceptions have none
        return "()"
    return str(inspect.Signature([plain(p) for p in parameters if p.name != "self"]))


def describe(module):
    """name -> signature, for the module's functions, classes and their members."""
    found = {}
    for name in module.__all__:
        item = getattr(module, name)
        found[name] = signature(item) if callable(item) else ""
        if inspect.isclass(item) and not issubclass(item, BaseException):
            for attribute, member in inspect.getmembers(item):
                if attribute[0] != "_" and not attribute.endswith("_request"):
                    if inspect.isroutine(member):
                        found[f"{name}.{attribute}"] = signature(member)
                    elif isinstance(member, property):
                        found[f"{name}.{attribute}"] = ""
    return found


def recorded(name):
    path = RECORDS / f"{name}.txt"
    lines = path.read_text().splitlines() if path.exists() else []
    return {name: bracket + rest for name, bracket, rest in (x.partition("(") for x in lines)}


def arguments(text):
    """The positional names in order, and each name's default."""
    args = ast.parse(f"def f{text or '()'}: pass").body[0].args
    positional = [arg.arg for arg in args.posonlyargs + args.args]
    defaults = [None] * (len(positional) - len(args.defaults)) + args.defaults + args.kw_defaults
    names = positional + [arg.arg for arg in args.kwonlyargs]
    return positional, {n: d and ast.unparse(d) for n, d in zip(names, defaults)}


def still_works(old, new):
    (old_order, old_defaults), (new_order, new_defaults) = arguments(old), arguments(new)
    return (
        new_order[: len(old_order)] == old_order
        and all(n in new_defaults and d in (None, new_defaults[n]) for n, d in old_defaults.items())
        and all(d is not None for n, d in new_defaults.items() if n not in old_defaults)
    )


@pytest.mark.parametrize("name", sorted(path.stem for path in RECORDS.glob("*.txt")))
def test_nothing_recorded_is_removed_or_changed(name):
    now = describe({module.__name__: module for module in public_modules()}[name])
    broken = [
        n for n, old in recorded(name).items() if n not in now or not still_works(old, now[n])
    ]
    assert not broken


@pytest.mark.parametrize("module", public_modules(), ids=lambda module: module.__name__)
def test_everything_public_is_recorded(module):
    assert describe(module) == recorded(module.__name__), __doc__


@pytest.mark.parametrize("new", ["(a)", "(b=1, a=0)", "(a, b=2)", "(a, *, b=1)", "(a, b=1, *, c)"])
def test_a_breaking_change_is_recognised(new):
    assert still_works("(a, b=1)", "(a=0, b=1, *, c=2)")
    assert not still_works("(a, b=1)", new)


if __name__ == "__main__":
    for module in public_modules():
        if module.__name__ in sys.argv[1:]:
            lines = sorted(f"{name}{text}\n" for name, text in describe(module).items())
            (RECORDS / f"{module.__name__}.txt").write_text("".join(lines))
