"""Build the manual with `sphinx-build -W docs site`."""

import foldpar

project, release = "foldpar", foldpar.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_show_copyright = "furo", False
myst_heading_anchors = 3
default_role = "code"
autodoc_typehints = "none"
autodoc_default_options = {"inherited-members": "dict,tuple,BaseException"}
napoleon_use_ivar = True
napoleon_use_rtype = False


def skip_foreign(app, what, name, member, skip, options):
    """Names and methods that are scikit-learn's have its documentation."""
    home = getattr(getattr(member, "fget", member), "__module__", None) or ""
    return skip or name.startswith("set_") or not home.startswith("foldpar")


def setup(app):
    app.connect("autodoc-skip-member", skip_foreign)
