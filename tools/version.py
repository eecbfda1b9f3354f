#!/usr/bin/env python3
"""Print `cs725.__version__` for meson, which needs it before the package can be imported."""

import re
from pathlib import Path

source = (Path(__file__).parents[1] / "src" / "cs725" / "__init__.py").read_text("utf-8")
print(re.search(r'^__version__ = "(.+)"$', source, re.MULTILINE)[1])
