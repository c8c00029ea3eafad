"""The version of what is behind a result: its code, and the files that its options name."""

import ast
import hashlib
import inspect
import os
import site
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, reduce
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from .plugin_files import LOADED

_MOST_FILES = 1_000_000  # that an option may name, for its results to be cached
_STARTED = time.time()
_SUFFIXES = (".py", *EXTENSION_SUFFIXES)
_SEEN_BEFORE_IMPORT: set[tuple[Path, str]] = set()
_IMPORTS: dict[int, tuple[object, str]] = {}  # holds each spec, so that its id is not used again


def module_of(factory: object) -> str | None:
    """The module whose files say all that a part's factory does.

    None for what a notebook or a script defines, and for what holds values of its own: a closure,
    a class made in a function, a partial or an instance.
    """
    if isinstance(factory, str):
        name = factory.partition(":")[0]
    elif inspect.isfunction(factory) or inspect.isclass(factory):
        name, path = factory.__module__, factory.__qualname__.split(".")
        found: object = reduce(lambda at, key: getattr(at, key, None), path, sys.modules.get(name))
        if found is not factory and not _is_plain_function(factory):
            return None
    else:
        return None
    return name if name != "__main__" and _places(name) else None


def _is_plain_function(factory: object) -> bool:
    return (
        inspect.isfunction(factory)
        and not (factory.__closure__ or factory.__defaults__ or factory.__kwdefaults__)
        and factory.__code__.co_filename == factory.__globals__.get("__file__")
    )


def digest_packages(modules: Iterable[str]) -> str:
    """Of these modules' packages alone, and the same on any machine."""
    files = dict.fromkeys(file for name in sorted(modules) for file in _files(_places(name)))
    return _digest("".join(_digest(file.read_bytes()) for file in files).encode())


def digest_with_imports(modules: Iterable[str]) -> str:
    """Also of what they import. An installed library is known by when it was installed."""
    libraries = [Path(folder) for folder in (*site.getsitepackages(), site.getusersitepackages())]
    loaded = {
        str(vars(module).get("__file__")): module.__spec__
        for module in list(sys.modules.values())
        if type(module) is type(sys)
    }
    waiting, stamps = _files(p for name in sorted(modules) for p in _places(name)), {}
    met = {*sys.stdlib_module_names, "__main__"}
    while waiting:
        if (file := waiting.pop()) in stamps:
            continue
        source = file.read_bytes()
        stamps[file] = _stamp(file, _digest(source), loaded.get(str(file)))
        for name in sorted(_imports(source) - met):
            met.add(name)
            for place in _places(name):
                if any(map(place.is_relative_to, libraries)):
                    stamps.setdefault(place / "installed", _installed_at(place))
                else:
                    waiting += _files([place])
    return _digest(repr(list(stamps.values())).encode())


def _stamp(file: Path, digest: str, spec: object) -> str:
    """A file that was saved while Python ran may differ from what Python has imported.

    Results of such code are kept for that one import.
    """
    if spec is None:
        _SEEN_BEFORE_IMPORT.add((file, digest))
    if (file, digest) in _SEEN_BEFORE_IMPORT or file.stat().st_mtime < _STARTED:
        return digest
    return digest + _IMPORTS.setdefault(id(spec), (spec, uuid.uuid4().hex))[1]


def _installed_at(place: Path) -> str:
    start = place / "__init__.py"
    return str((start if start.is_file() else place).stat().st_mtime_ns)


def _places(module: str) -> list[Path]:
    """The folders of a module's top package, or else its one file. Nothing is imported."""
    top = module.partition(".")[0]
    if top in LOADED:  # whose folder may hold anything
        return list(LOADED[top].sources)
    if top in sys.modules:
        folders = getattr(sys.modules[top], "__path__", None)
        file = getattr(sys.modules.get(module, sys.modules[top]), "__file__", None)
    elif top and (spec := find_spec(top)):
        folders, file = spec.submodule_search_locations, spec.origin
    else:
        return []
    return [Path(place) for place in folders or [file] if place and Path(place).exists()]


def _files(places: Iterable[Path]) -> list[Path]:
    return [
        file
        for place in dict.fromkeys(places)
        for file in (sorted(place.rglob("*")) if place.is_dir() else [place])
        if file.name.endswith(_SUFFIXES) and file.is_file()
    ]


@cache
def _imports(source: bytes) -> frozenset[str]:
    """The top packages that a file imports, even within its functions."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # compiled code, or a file that cannot run
        return frozenset()
    nodes = ast.walk(tree) if b"import_module" in source else _statements(tree)
    return frozenset(name.partition(".")[0] for node in nodes for name in _imported_by(node))


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """As `ast.walk`, but without the expressions, which are nine nodes in ten."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)


def _imported_by(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Import(names=aliases):
            yield from (alias.name for alias in aliases)
        case (
            ast.ImportFrom(module=str(name), level=0)
            | ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            )
        ):
            yield name


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def stamp_files(text: str) -> str:
    """Changes whenever a file changes that `text` names: itself, in a folder, or joined by +."""
    names = [name for name in dict.fromkeys([text, *text.split("+")]) if name.strip(os.sep)]
    stamps = list(islice((stamp for name in names for stamp in _stamps(name)), _MOST_FILES))
    if len(stamps) == _MOST_FILES:
        return uuid.uuid4().hex
    return hashlib.sha256(repr(sorted(stamps)).encode()).hexdigest() if stamps else ""


def _stamps(name: str) -> Iterator[tuple[str, int, int, int]]:
    with suppress(OSError, ValueError, RuntimeError):  # most text is no path
        path = Path(name).expanduser()
        walk = os.walk(path, followlinks=True)
        for file in [path] if path.is_file() else (Path(f, n) for f, _, ns in walk for n in ns):
            with suppress(OSError):  # a broken link
                status = file.stat()
                yield str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns
