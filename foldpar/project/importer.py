"""In a worker: import the user's modules from the text that the caller sent."""

from __future__ import annotations

import contextlib
import importlib.abc
import importlib.util
import linecache
import os
import sys
from collections.abc import Collection
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

from foldpar.errors import CannotTravel, StaleWorker
from foldpar.project.ownership import loaded_user_modules
from foldpar.project.paths import copy_under, is_absolute, parsed
from foldpar.project.sources import Source, compiled

FOLDER_VARIABLE = "FOLDPAR_PROJECT_FOLDER"  # where a worker may put the files that it lacks
_MOST_LINKS = 1000


def _holds(path: Path, content: bytes) -> bool:
    if not os.path.isfile(path):
        return False
    if path.suffix == ".py":  # a script is sent as Python read it, whatever its line endings
        return path.read_bytes().splitlines() == content.splitlines()
    return path.read_bytes() == content


class Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """A module is imported once for the life of the process. New source needs a new process."""

    def __init__(self) -> None:
        self._sources: dict[str, Source] = {}
        self._files: dict[str, bytes] = {}
        self._withheld: Collection[str] = ()
        self._moved: dict[PurePath, str] = {}  # the caller's paths, and their copies here
        self._roots: dict[str, None] = {}
        self._folder = os.environ.get(FOLDER_VARIABLE, "")

    @property
    def has_imported(self) -> bool:
        return self in sys.meta_path

    @property
    def is_on_cluster(self) -> bool:
        return bool(self._folder)

    def is_a_copy(self, path: str) -> bool:
        """Whether it is one of the caller's files or folders, as it was sent."""
        return os.path.realpath(path).startswith(os.path.realpath(self._folder) + os.sep)

    def offer(
        self, sources: dict[str, Source], files: dict[str, bytes], withheld: Collection[str]
    ) -> None:
        """`withheld` are the caller's other modules, which it may have changed since import."""
        for known, offered in ((self._sources, sources), (self._files, files)):
            if any(known.get(key, value) != value for key, value in offered.items()):
                raise StaleWorker
        for name in loaded_user_modules().keys() - self._sources.keys():
            del sys.modules[name]  # a fold imported it by a computed name, from the disk
        self._withheld = set(withheld) - sources.keys()
        if self._folder and (sources.keys() - self._sources.keys() or files != self._files):
            self._make_files(sources, files)
        self._sources |= sources
        self._files |= files
        if not self.has_imported:
            sys.meta_path.insert(0, self)

    def _make_files(self, sources: dict[str, Source], files: dict[str, bytes]) -> None:
        """On a cluster. Where a disk is shared, the project's large files are in reach as well."""
        texts = {each.path: each.text for each in sources.values() if each.path.endswith(".py")}
        is_here = all(map(os.path.isfile, texts)) and all(
            path in texts or _holds(Path(path), content) for path, content in files.items()
        )
        for path, content in () if is_here else (files | texts).items():
            for folder in reversed(parsed(path).parents):
                self._make_folder(folder)
            copy = self._moved[parsed(path)] = copy_under(self._folder, parsed(path))
            Path(copy).unlink(missing_ok=True)  # never write through a link
            Path(copy).write_bytes(content)
        tops = (each for name, each in sources.items() if "." not in name)
        roots = [parsed((each.package_folders or [each.path])[0]).parent for each in tops]
        self._roots |= dict.fromkeys(
            str(e) if is_here else copy_under(self._folder, e) for e in roots
        )

    def extend_search_paths(self) -> None:
        """So that the processes which a fold starts on a cluster find the project too."""
        if self._roots:
            sys.path[:0] = self._roots
            known = filter(None, [os.environ.get("PYTHONPATH")])
            os.environ["PYTHONPATH"] = os.pathsep.join([*self._roots, *known])

    def _make_folder(self, original: PurePath) -> None:
        """If this machine has the original in part, what was not sent is found through links."""
        if original in self._moved:
            return
        self._moved[original] = copy_under(self._folder, original)
        if (copy := Path(self._moved[original])).is_symlink():
            copy.unlink()
        copy.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(OSError):
            for name in os.listdir(original)[:_MOST_LINKS] if Path(original).is_absolute() else ():
                (copy / name).symlink_to(Path(original, name))

    def local_path(self, path: str) -> str:
        """Where one of the caller's files or folders is on this machine."""
        usual = parsed(path) if self._moved and is_absolute(path) else None
        if usual is None or usual not in self._moved:
            return path
        if os.path.isdir(usual) and not self._holds_code(usual):
            return path
        return self._moved[usual] + os.sep * path.endswith(("/", "\\"))

    def _holds_code(self, folder: PurePath) -> bool:
        homes = (parsed(each.path).parent for each in self._sources.values())
        return any(each == folder or each in folder.parents for each in homes)

    def with_the_callers_paths(self, text: str) -> str:
        if self._moved and self._folder in text:
            for original, copy in sorted(self._moved.items(), key=lambda each: -len(each[1])):
                is_root = original == original.parent
                text = text.replace(copy + os.sep * is_root, str(original))
        return text

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in self._withheld:
            raise CannotTravel.noted(f"The module {name} was not sent along.", needs=name)
        source = self._sources.get(name)
        if source is None:
            return None
        folders = source.package_folders and list(map(self.local_path, source.package_folders))
        spec = ModuleSpec(name, None)  # as it stands, of a namespace package
        spec.submodule_search_locations = folders or None
        if source.path.endswith(".py"):
            spec.loader, spec.origin, spec.has_location = self, self.get_filename(name), True
        return spec

    def get_filename(self, name: str) -> str:
        return self.local_path(self._sources[name].path)

    def get_data(self, path: str) -> bytes:
        return Path(path).read_bytes()

    def get_resource_reader(self, name: str) -> Any:
        return SourceFileLoader(name, self.get_filename(name)).get_resource_reader(name)

    def exec_module(self, module: ModuleType) -> None:
        source, path = self._sources[module.__name__], self.get_filename(module.__name__)
        lines = importlib.util.decode_source(source.text).splitlines(keepends=True)
        remember_lines({source.path: lines, path: lines})
        exec(compiled(source.text, path), vars(module))


def remember_lines(lines: dict[str, list[str]]) -> None:
    """For tracebacks and `inspect`. Without a time, an entry is never checked against the disk."""
    linecache.cache.update({path: (0, None, each, path) for path, each in lines.items()})


importer = Importer()
