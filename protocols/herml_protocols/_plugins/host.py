"""The keywords that the Python entry points share, and what they set up."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypedDict

from .._media.reading import ReadingFlags
from .._runtime.host_context import HostContext
from .code_version import digest_with_imports
from .registry import Registry

_LIBRARIES = ("numba", "numpy", "pillow", "scikit-learn", "scipy")


class Options(TypedDict, total=False):
    """The command line's shared flags, and two more."""

    size: str | tuple[int, int] | None
    equalize: bool | None
    detector: str | None
    encoder: str | None
    features: str | Path | None
    normalize: bool
    jobs: int | None
    memory: str | int | None
    progress: bool
    """Draw bars on stderr."""
    plugins: Iterable[object]
    """Modules or objects with hook implementations, used beside the installed ones."""


@dataclass(frozen=True)
class Host:
    ctx: HostContext
    registry: Registry
    flags: ReadingFlags

    @classmethod
    def of(
        cls, options: Options, seed: int = 0, context: type[HostContext] = HostContext
    ) -> "Host":
        given: dict[str, Any] = dict(options)
        if unknown := sorted(given.keys() - Options.__annotations__.keys()):
            raise TypeError(f"Unexpected keyword argument {unknown[0]!r}.")
        resources = {key: given.pop(key) for key in ("jobs", "memory", "progress") if key in given}
        ctx = context(seed=seed, **resources)
        return cls(ctx, Registry.load(given.pop("plugins", ())), ReadingFlags(**given))

    @property
    def versions(self) -> dict[str, str]:
        """Of the plugins, and of the libraries that results depend on."""
        return {**self.registry.versions, **{name: version(name) for name in _LIBRARIES}}

    def use_cache(self, folder: Path | None) -> None:
        code = digest_with_imports(self.registry.modules()) + repr(self.versions) if folder else ""
        self.ctx.use_cache(folder, code)

    def without_flags(self) -> "Host":
        return replace(self, flags=ReadingFlags())
