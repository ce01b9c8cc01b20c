"""Build the manual with `sphinx-build -W docs site`."""

import foldpar

project, release = "foldpar", foldpar.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_show_copyright = "furo", False
myst_heading_anchors = 3
default_role = "code"
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "inherited-members": "dict,tuple,BaseException"}
html_static_path, html_css_files = ["style"], ["tables.css"]
# Sphinx's own fields cannot hold several names, and would drop the underscore of `best_score_`.
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = napoleon_use_rtype = False
strip_signature_backslash = True


def skip_foreign(app, what, name, member, skip, options):
    """Names and methods that are scikit-learn's have its documentation."""
    home = getattr(getattr(member, "fget", member), "__module__", None) or ""
    return skip or name.startswith("set_") or not home.startswith("foldpar")


def setup(app):
    app.connect("autodoc-skip-member", skip_foreign)
