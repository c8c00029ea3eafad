"""Light declarations of parts and methods, which can be listed without importing their code."""

import math
import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

from .._runtime.messages import HermlError

OptionValue: TypeAlias = bool | int | float | str
Built = TypeVar("Built", covariant=True)

TRUTH_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class Option:
    """A typed setting of a part. Its type is the type of its default."""

    name: str
    default: OptionValue
    help: str
    _: KW_ONLY
    choices: Sequence[str] = ()
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    is_path: bool = False
    """Made absolute, so that a stored model finds it again, and free to change when it moves."""

    @classmethod
    def among(cls, name: str, values: Sequence[Any], help: str, **limits: Any) -> "Option":
        """An option of a modeler, learner or matcher whose best value is chosen on inner folds.

        The user may fix it with one value, or give other candidates, as in `floor=0.1+1`. With too
        little data, the first is used. `limits` are the keywords of `Option`.
        """
        single = cls(name, values[0], help, **limits)
        default = "+".join(map(str, values)) if len(values) > 1 else values[0]
        return Candidates(name, default, f"Best of: {help}", single=single)

    def parse(self, value: object) -> OptionValue:
        """Check a value, given as itself or as command-line text."""
        text = str(value).strip()
        if isinstance(self.default, bool):
            if text.lower() not in TRUTH_WORDS:
                raise self._refusal("true or false", value)
            return TRUTH_WORDS[text.lower()]
        if not isinstance(self.default, str):
            number = self._parse_number(text, type(self.default))
            if self.choices and number not in map(float, self.choices):
                raise self._refusal("one of " + ", ".join(map(str, self.choices)), value)
            return number
        if self.is_path and text:
            return str(Path(text).expanduser().absolute())
        if not self.choices:
            return text
        for choice in self.choices:
            if choice.lower() == text.lower():
                return choice
        raise self._refusal("one of " + ", ".join(self.choices), value)

    def _parse_number(self, text: str, kind: type[float]) -> float:
        try:
            number = kind(text)
        except ValueError:
            raise self._refusal("a whole number" if kind is int else "a number", text) from None
        if kind is float and not math.isfinite(number):
            raise self._refusal("finite", number)
        if self.at_least is not None and number < self.at_least:
            raise self._refusal(f"at least {self.at_least}", number)
        if self.above is not None and number <= self.above:
            raise self._refusal(f"above {self.above}", number)
        if self.at_most is not None and number > self.at_most:
            raise self._refusal(f"at most {self.at_most}", number)
        return number

    def _refusal(self, expected: str, value: object) -> HermlError:
        return HermlError(f"Option {self.name} must be {expected}, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Candidates(Option):
    """Values joined by +, each checked as the option `single` would be."""

    single: Option

    def parse(self, value: object) -> OptionValue:
        values = self.values(value)
        if len(values) == 1 and not isinstance(self.default, str):  # usually a plain number
            return values[0]
        return "+".join(str(each).replace("e+", "e") for each in values)

    def values(self, value: object) -> tuple[OptionValue, ...]:
        return tuple(map(self.single.parse, re.split(r"(?<![\d.][eE])\+", str(value))))


def by_option_name(
    given: Mapping[str, object], options: Iterable[Option], owner: str
) -> dict[str, object]:
    """`given` under the names that the options declare. Case counts only where it must."""
    known = list(dict.fromkeys(option.name for option in options))
    named = {}
    for name, value in given.items():
        matches = [name] if name in known else [k for k in known if _plain(k) == _plain(name)]
        if len(matches) != 1:
            raise HermlError(
                f"{owner} has no option {name!r}. Its options: {', '.join(known) or 'none'}."
            )
        named[matches[0]] = value
    return named


def _plain(name: str) -> str:
    return name.lower().replace("-", "_")


@dataclass(frozen=True)
class Part(Generic[Built]):
    """A named detector, encoder, set modeler, metric learner, matcher, measure or protocol.

    `factory` is called with every option as a keyword. Give it as `"package.module:Name"` to put
    off the import until the part is used.
    """

    name: str
    factory: str | Callable[..., Built]
    summary: str = ""
    options: Sequence[Option] = ()
    takes_candidates: bool = False
    """Whether `factory` gets a tuple of all the candidates of each `Option.among`, to give as its
    `candidate_settings`. Otherwise it is called once for each."""

    def settle(self, given: Mapping[str, object]) -> dict[str, OptionValue]:
        """Every option's value: the given one, checked, or else its default."""
        given = by_option_name(given, self.options, self.name)
        return {o.name: o.parse(given.get(o.name, o.default)) for o in self.options}

    def create(self, **options: Any) -> Built:
        """Build the part with these options."""
        factory: Callable[..., Built] = (
            pkgutil.resolve_name(self.factory) if isinstance(self.factory, str) else self.factory
        )
        values: dict[str, Any] = self.settle(options)
        for option in self.options:
            if isinstance(option, Candidates):
                candidates = option.values(values[option.name])
                values[option.name] = candidates if self.takes_candidates else candidates[0]
        return factory(**values)


@dataclass(frozen=True)
class Method:
    """A named choice of parts, each given by its name, and from any plugin.

    The method's options are those of its parts; `defaults` overrides their defaults. A name
    such as `learner.ridge` sets one part's option alone. Without an `encoder`, the method takes the
    one that the user chose.
    """

    name: str
    summary: str
    _: KW_ONLY
    modeler: str
    matcher: str
    learner: str | None = None
    encoder: str | None = None
    defaults: Mapping[str, OptionValue] = field(default_factory=dict)
    in_all: bool = True
    """Whether `--method all` runs it. One that takes hours, or needs an extra, should opt out."""
    in_demo: bool = False
    """Whether `herml demo` runs it."""
    is_fallback: bool = False
    """Whether `herml fit` may use it, as it needs no training, on clips that can train no other."""
    is_default_for_galleries: bool = False
    published: Mapping[tuple[str, str], float] = field(default_factory=dict)
    """Its published rates, by experiment and measure. They are shown beside a full official run."""
    published_in: str = ""
    """Their source."""
