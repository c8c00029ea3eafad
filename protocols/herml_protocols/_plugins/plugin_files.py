"""Plugins that are files, and are not installed.

Each file gets a private package, which also holds the modules that it imports from beside it.
`sys.path` is left alone, so no name in the file's folder can hide another module.
"""

import ast
import builtins
import hashlib
import inspect
import re
import sys
import traceback
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ..hookspecs import HermlError

PREFIX = "herml_file_"
LOADED: dict[str, "PluginFile"] = {}
"""By the name of the private package."""


class PluginFile:
    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path.expanduser().resolve()
        if not self._path.is_file():
            raise HermlError(f"There is no plugin file {path}.")
        if self._path.suffix != ".py":
            raise HermlError(f"The plugin file {path} must be Python source, ending in .py.")
        self.package = PREFIX + hashlib.sha256(bytes(self._path)).hexdigest()[:16]
        self._module = self.package + "." + re.sub(r"\W|^(?=\d)", "_", self._path.stem)
        self.sources: dict[Path, bytes] = {}
        """The file and all that it may import from beside it."""
        with self.locating_faults():
            self._gather(self._path)

    def load(self, hooks: Collection[str]) -> ModuleType:
        """The file's module. It is run again only if it or a helper has changed."""
        earlier = LOADED.get(self.package)
        if not (earlier and earlier.sources == self.sources and self._module in sys.modules):
            for name in [name for name in list(sys.modules) if name.startswith(self.package)]:
                del sys.modules[name]
            LOADED[self.package] = self
            if _Finder not in sys.meta_path:
                sys.meta_path.insert(0, _Finder)
            invalidate_caches()
        with self.locating_faults():
            module = import_module(self._module)
        self._check_hooks(module, hooks)
        return module

    def qualified(self, factory: str) -> str:
        """`module:Name`, with the private name of this file or of a helper."""
        module, colon, name = factory.partition(":")
        if module == self._path.stem:
            return self._module + colon + name
        return f"{self.package}.{factory}" if self._beside(module) else factory

    @contextmanager
    def locating_faults(self) -> Iterator[None]:
        """Turn any error of the file's code into one message, with the file and the line."""
        try:
            yield
        except SyntaxError as error:
            place = f"{error.filename or self.name}, line {error.lineno or 1}"
            raise HermlError(f"{place}: SyntaxError: {error.msg}") from error
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [
                f"{f.filename}, line {f.lineno}" for f in frames if Path(f.filename) in self.sources
            ]
            cause = " ".join(str(error).replace(f"{self.package}.", "").split())
            raise HermlError(f"{[self.name, *own][-1]}: {type(error).__name__}: {cause}") from error

    def _check_hooks(self, module: ModuleType, hooks: Collection[str]) -> None:
        functions = dict(inspect.getmembers(module, inspect.isfunction))
        for name, function in functions.items():
            mark, code = getattr(function, "herml_impl", None), inspect.unwrap(function)
            if mark and not mark["optionalhook"] and (mark["specname"] or name) not in hooks:
                fault = (
                    f"There is no hook {name}. Is {get_close_matches(name, hooks, 1, 0)[0]} meant?"
                )
            elif not mark and name in hooks:
                fault = f"The hook {name} needs @hookimpl above it."
            else:
                continue
            raise HermlError(
                f"{inspect.getfile(code)}, line {code.__code__.co_firstlineno}: {fault}"
            )
        if not any(hasattr(function, "herml_impl") for function in functions.values()):
            raise HermlError(
                f"{self.name} has no hooks. Mark a function such as herml_methods with @hookimpl."
            )

    def _gather(self, file: Path) -> None:
        if file not in self.sources:
            self.sources[file] = file.read_bytes()
            for name in sorted(_modules_named(self.sources[file])):
                for helper in self._beside(name):
                    self._gather(helper)

    def _beside(self, module: str) -> list[Path]:
        """The files of a helper module or package. An installed one of that name comes first."""
        top = module.partition(".")[0]
        if not top.isidentifier() or top in sys.stdlib_module_names:
            return []
        place = self._path.with_name(top)
        files = [f for f in (place.with_suffix(".py"), *sorted(place.rglob("*.py"))) if f.is_file()]
        # The first entry is the script's folder or the current one, where nothing is installed.
        installed = files and PathFinder.find_spec(top, sys.path[not sys.flags.safe_path :])
        return [] if installed and installed.origin else files

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """The `import` statement, as this file and its helpers have it."""
        if level or not self._beside(name):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.package}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[f"{self.package}.{name.partition('.')[0]}"]

    def _spec(self, name: str, folders: Sequence[str] | None) -> ModuleSpec | None:
        if name == self.package:
            package = ModuleSpec(name, None, is_package=True)
            package.submodule_search_locations = [str(self._path.parent)]
            return package
        is_own = name == self._module
        spec = (
            spec_from_file_location(name, self._path)
            if is_own
            else PathFinder.find_spec(name, folders)
        )
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        file = LOADED.get(name.partition(".")[0])
        return file._spec(name, path) if file else None


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        # Never from a .pyc, which misses an edit that keeps the size within one second.
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        file = LOADED[self.name.partition(".")[0]]
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": file._import}
        super().exec_module(module)


def _modules_named(source: bytes) -> set[str]:
    """By an import anywhere in the source, or by a factory written as `module:Name`."""
    names: set[str] = set()
    with suppress(SyntaxError, ValueError):  # which importing it will report
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Import(names=aliases) | ast.ImportFrom(module=None, names=aliases):
                    names.update(alias.name for alias in aliases)
                case ast.ImportFrom(module=str(name)):
                    names.add(name)
                case ast.Constant(value=str(text)) if re.fullmatch(r"[\w.]+:[\w.]*", text):
                    names.add(text.partition(":")[0])
    return names
