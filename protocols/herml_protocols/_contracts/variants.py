"""The variants of a method: one for each combination of its options' candidates."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from .._runtime.messages import HermlError
from .declarations import OptionValue, Part
from .parts import Matcher, MetricLearner, SetModeler

_MOST_VARIANTS = 1000


@dataclass(frozen=True, eq=False, kw_only=True)
class Variant:
    """A modeler, learner and matcher, with one value for each option that had candidates."""

    modeler: SetModeler
    learner: MetricLearner | None = None
    matcher: Matcher
    options: Mapping[str, OptionValue] = field(default_factory=dict)
    """Those values, by names such as `learner.gamma`."""

    @classmethod
    def grid(cls, method: str, **parts: tuple[Part[Any], Mapping[str, Any]]) -> list["Variant"]:
        """One for each combination of candidates, from each role's part and its options."""
        candidates = {
            role: {n: each for n, each in part.tunable().candidates(given).items() if each[1:]}
            for role, (part, given) in parts.items()
        }
        count = math.prod(len(each) for own in candidates.values() for each in own.values())
        if count > _MOST_VARIANTS:
            raise HermlError(f"{method} has {count:,} settings; the limit is {_MOST_VARIANTS:,}.")

        def built(role: str) -> list[tuple[Any, dict[str, OptionValue]]]:
            (part, given), own = parts[role], candidates[role]
            settings = (dict(zip(own, each, strict=True)) for each in product(*own.values()))
            return [
                (part.create(**{**given, **each}), {f"{role}.{n}": v for n, v in each.items()})
                for each in settings
            ]

        return [
            cls(
                **{role: part for role, (part, _) in zip(parts, chosen, strict=True)},
                options={name: value for _, own in chosen for name, value in own.items()},
            )
            for chosen in product(*map(built, parts))
        ]

    def parts(self) -> dict[str, Any]:
        return {"modeler": self.modeler, "learner": self.learner, "matcher": self.matcher}

    def options_of(self, role: str) -> dict[str, OptionValue]:
        """One part's `options`, by their own names."""
        own = (name for name in self.options if name.startswith(f"{role}."))
        return {name.removeprefix(f"{role}."): self.options[name] for name in own}

    def with_part(self, role: str, part: Any) -> "Variant":
        """With another part in this role, and so without that role's `options`."""
        options = {n: v for n, v in self.options.items() if not n.startswith(f"{role}.")}
        return replace(self, **{role: part}, options=options)

    def plain_modeler_options(self, columns: Collection[str]) -> dict[str, OptionValue]:
        """The plainest that give the same models, where sets have only these columns."""
        return {**self.options_of("modeler"), **self.modeler.plainer_options(columns)}
