"""The keywords that the Python entry points share, and what they set up."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import TypedDict

from .._runtime.context import Context, parse_memory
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
    device: str | None


@dataclass(frozen=True)
class Host:
    ctx: Context
    registry: Registry
    flags: Options
    """As the user gave them. `ReadConfig` settles those about frames."""

    @classmethod
    def of(cls, options: Options, seed: int = 0) -> "Host":
        if unknown := sorted(options.keys() - Options.__annotations__.keys()):
            raise TypeError(f"Unexpected keyword argument {unknown[0]!r}.")
        memory = options.get("memory")
        ctx = Context(
            seed=seed,
            jobs=options.get("jobs"),
            memory_limit=None if memory is None else parse_memory(str(memory)),
            progress=options.get("progress", False),
            device=options.get("device") or "cpu",
        )
        return cls(ctx, Registry.load(options.get("plugins", ())), options)

    @property
    def asks_for_pixels(self) -> bool:
        """Whether `--size` or `--equalize` is given, which only the pixel encoder takes."""
        return bool(self.flags.get("size")) or self.flags.get("equalize") is not None

    @property
    def versions(self) -> dict[str, str]:
        """Of the plugins, and of the libraries that results depend on."""
        libraries = _LIBRARIES if self.ctx.device == "cpu" else (*_LIBRARIES, "torch")
        return {**self.registry.versions, **{name: version(name) for name in libraries}}

    def use_cache(self, folder: Path | None) -> None:
        code = digest_with_imports(self.registry.modules()) + repr(self.versions) if folder else ""
        self.ctx.use_cache(folder, code + self.ctx.device)  # devices differ in the last digits

    def without_flags(self) -> "Host":
        return replace(self, flags={})
