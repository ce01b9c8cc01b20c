"""All that differs between operating systems. `posix` and `windows` offer the same names."""

import sys

if sys.platform == "win32":
    from foldpar.system import windows as system
else:
    from foldpar.system import posix as system

__all__ = ["system"]
