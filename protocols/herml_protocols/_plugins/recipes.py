"""From `name:key=value,...` to parts with their options settled, and to methods made of them."""

import json
import re
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from inspect import get_annotations
from typing import Any, Generic

from .._contracts.declarations import Built, Candidates, OptionValue
from ..hookspecs import (
    Detector,
    Encoder,
    EvaluationProtocol,
    HermlError,
    Matcher,
    Measure,
    MetricLearner,
    Part,
    SetModeler,
    TrainableEncoder,
    Variant,
    warn,
)
from .code_version import module_of, stamp_files

_ONNX_FILE = re.compile(r"((?![\w-]+:\w+=).+?\.onnx)(:.*)?", re.I)  # and not NAME:key=FILE.onnx

ROLES = ("encoder", "modeler", "learner", "matcher")
TUNED_ROLES = ROLES[1:]
_BASES: dict[str, type] = {
    "detector": Detector,
    "encoder": Encoder,
    "modeler": SetModeler,
    "learner": MetricLearner,
    "matcher": Matcher,
    "measure": Measure,
    "protocol": EvaluationProtocol,
}


def parse_spec(text: str) -> tuple[str, dict[str, str]]:
    """`name:key=value,...` as the name and its options."""
    name, _, rest = text.partition(":")
    options: dict[str, str] = {}
    for item in filter(str.strip, rest.split(",")):
        key, equals, value = item.partition("=")
        key = key.strip().replace("-", "_")
        role, dot, own = key.rpartition(".")
        # One letter keeps its case, since C and c may be two options.
        key = role.lower() + dot + (own.lower() if len(own) > 1 else own)
        if not equals or not key:
            hint = " A value cannot contain a comma; join candidates with +." if options else ""
            raise HermlError(f"In {text!r}, write {item.strip()!r} as key=value.{hint}")
        if key in options:
            raise HermlError(f"In {text!r}, the option {key} is given twice.")
        options[key] = value.strip()
    return name.strip(), options


def parse_part(kind: str, text: str) -> tuple[str, dict[str, str]]:
    """As `parse_spec`. An encoder may also be written `FILE.onnx:key=value,...`."""
    if kind == "encoder" and (file := _ONNX_FILE.fullmatch(text)):
        return "onnx", {**parse_spec(file[2] or "")[1], "model": file[1]}
    return parse_spec(text)


@dataclass(frozen=True)
class Choice(Generic[Built]):
    """A part with all its options settled."""

    kind: str
    part: Part[Built]
    options: Mapping[str, OptionValue]

    @cached_property
    def built(self) -> Built:
        names = [option.name for option in self.part.options]
        for name in sorted({name for name in names if names.count(name) > 1}):
            warn(f"The {self.kind} {self.part.name} declares {name} twice. The last one counts.")
        built = self.part.create(**{o.name: self.options[o.name] for o in self.part.options})
        require_base(built, _BASES[self.kind], f"The {self.kind} {self.part.name}")
        base = TrainableEncoder if self.kind == "encoder" else _BASES[self.kind]
        for name, meant in misspellings(built, base, self.options).items():
            warn(f"The {self.kind} {self.part.name} has a member {name}. Is {meant} meant?")
        return built

    def __getstate__(self) -> dict[str, Any]:
        return {"kind": self.kind, "part": self.part, "options": self.options}  # and not `built`

    def describe(self) -> dict[str, Any]:
        return {"name": self.part.name, "options": dict(self.options)}

    @property
    def has_known_code(self) -> bool:
        """Whether files say all that the part does. If not, its results must not be cached."""
        return module_of(self.part.factory) is not None

    def key(self) -> str:
        """What a cache must know of this part. The context adds the version of all known code."""
        return self._key

    @cached_property
    def _key(self) -> str:
        factory = self.part.factory
        # Lambdas share one name, so a function is known by its line too.
        line = getattr(getattr(factory, "__code__", None), "co_firstlineno", None)
        origin = [module_of(factory), getattr(factory, "__qualname__", str(factory)), line]
        free = [self.options[option.name] for option in self.part.options if not option.choices]
        files = [stamp_files(value) for value in free if isinstance(value, str)]
        return json.dumps([self.describe(), files, origin if origin[0] else uuid.uuid4().hex])


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A method as the user gave it, with its parts chosen."""

    name: str
    modeler: Choice[SetModeler]
    matcher: Choice[Matcher]
    learner: Choice[MetricLearner] | None = None
    encoder: Choice[Encoder] | None = None
    spec: str = ""
    """`NAME:key=value,...` without any label. It is empty for a stored model."""
    max_frames: int = 0
    """The most frames that a set keeps, or 0."""
    sweep: Mapping[str, str] | None = None
    """If it is one point of a sweep: the `method` that is swept, the `key` and the `value`."""

    def choices(self) -> dict[str, Choice[Any]]:
        return {role: choice for role in ROLES if (choice := getattr(self, role))}

    def describe(self) -> dict[str, Any]:
        return {role: choice.describe() for role, choice in self.choices().items()}

    def variants(self) -> list[Variant]:
        """The parts that tuning chooses among. There is one at least."""
        choices = self.choices()
        if (encoder := choices.pop("encoder", None)) and any(
            isinstance(option, Candidates) and option.values(encoder.options[option.name])[1:]
            for option in encoder.part.options
        ):
            raise HermlError(f"In {self.name}, an encoder's option takes one value, not several.")
        for choice in choices.values():
            choice.built  # noqa: B018  (this checks the part's class)
        return Variant.grid(self.name, **{r: (c.part, c.options) for r, c in choices.items()})


def require_base(part: object, base: type, called: str) -> None:
    if not isinstance(part, base):
        raise HermlError(
            f"{called} must inherit from herml_protocols.hookspecs.{base.__name__}, and "
            f"{type(part).__name__} does not."
        )


def misspellings(part: object, base: type, options: Collection[str]) -> dict[str, str]:
    """The part's members that are nearly one of `base`'s which it lacks, each with that one."""
    members = {name for kind in base.__mro__ for name in (*vars(kind), *get_annotations(kind))}
    classes = (kind for kind in type(part).__mro__ if kind not in base.__mro__)
    own = {name for each in (part, *classes) for name in getattr(each, "__dict__", ())}
    lacking = [name for name in members - own if not name.startswith("_")]
    return {
        name: meant[0]
        for name in sorted(own - members - set(options))
        if not name.startswith("_") and (meant := get_close_matches(name, lacking, 1, 0.82))
    }
