"""Every measure that the plugins offer, applied as one."""

from collections.abc import Callable, Mapping

from .._plugins.plain_classes import with_defaults
from .._plugins.registry import Registry
from .._scoring.measures import Rates
from ..hookspecs import Measure, warn

_ROUNDING = 1e-9


class OfferedMeasures:
    """A measure joins every run unasked, so one that fails is named and left out."""

    def __init__(self, registry: Registry) -> None:
        self._choices = {n: registry.choose("measure", n) for n in registry.offers["measure"]}
        self._owners: dict[str, str] = {}
        self.lower_is_better: dict[str, bool] = {}
        """For each rate that has been given."""

    def rates(self, ask: Callable[[Measure], Mapping[str, float]]) -> Rates:
        """What all measures answer."""
        rates: Rates = {}
        for owner, choice in list(self._choices.items()):
            try:
                measure = with_defaults(choice.built, Measure)
                if not isinstance(answer := ask(measure), Mapping):
                    raise TypeError(f"it must give a dict of rates by name, not {answer!r:.40}")
                found = {str(name): float(rate) for name, rate in answer.items()}
                for name, rate in found.items():
                    if self._owners.setdefault(name, owner) != owner:
                        raise ValueError(f"{name} belongs to the measure {self._owners[name]}")
                    if not -_ROUNDING <= rate <= 1 + _ROUNDING:
                        raise ValueError(f"{name} is {rate}, and rates run from 0 to 1")
                self.lower_is_better |= dict.fromkeys(found, bool(measure.lower_is_better))
                rates |= found
            except Exception as error:
                warn(f"The measure {owner} failed, and is left out from here on: {error!r}")
                del self._choices[owner]
        return rates
