"""Sphinx settings. The reference is generated from each public module's ``__all__``."""

import inspect
from pathlib import Path

import cs725

project, release, copyright = "cs725", cs725.__version__, "the cs725 developers"
extensions = [
    "matplotlib.sphinxext.plot_directive",
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
]
exclude_patterns = ["_build"]
html_theme = "furo"
default_role = "literal"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_typehints = "none"
numpydoc_show_class_members = False
plot_formats = [("png", 100)]
plot_include_source = True
plot_html_show_formats = plot_html_show_source_link = False

# Every model has these, and "Conventions" describes them once.
COMMON = "get_params, set_params, get_metadata_routing, add_note, with_traceback"


def entry(module, name):
    item = getattr(module, name)
    if not inspect.isclass(item):
        return f".. auto{'function' if callable(item) else 'data'}:: {module.__name__}.{name}\n"
    hidden = ", ".join([COMMON, *(x for x in dir(item) if x.endswith("_request"))])
    options = [
        ":members:",
        ":inherited-members: BaseException, tuple",
        f":exclude-members: {hidden}",
    ]
    return "\n   ".join([f".. autoclass:: {module.__name__}.{name}", *options]) + "\n"


folder = Path(__file__).with_name("reference")
folder.mkdir(exist_ok=True)
for module in filter(inspect.ismodule, [cs725, *(getattr(cs725, name) for name in dir(cs725))]):
    title = [module.__name__, "=" * len(module.__name__), "", module.__doc__.splitlines()[0], ""]
    entries = [entry(module, name) for name in sorted(module.__all__)]
    (folder / f"{module.__name__}.rst").write_text("\n".join(title + entries))
