"""Every measure that the plugins offer, applied as one."""

import re
from collections.abc import Callable, Iterable, Mapping

from .._plugins import builtin
from .._plugins.registry import Registry
from .._scoring.measures import Rates, Weighted, WeightedMeasure
from ..hookspecs import Floats, Measure, warn

_ROUNDING = 1e-9


class OfferedMeasures:
    """A plugin's measure joins every run unasked, so one that fails is named and left out."""

    def __init__(self, registry: Registry, ranks: str | Iterable[int] | None = None) -> None:
        listed = re.findall(r"[^\s,+]+", ranks) if isinstance(ranks, str) else ranks
        self.ranks = "+".join(map(str, () if listed is None else listed))
        options = {} if listed is None else {"rank": {"ranks": self.ranks}}
        self._of_plugins = {
            name: registry.settle("measure", name, options.get(name, {}))
            for name in registry.offers["measure"]
        }
        self._built_in: dict[str, WeightedMeasure] = {
            part.name: self._of_plugins.pop(part.name).built for part in builtin.herml_measures()
        }
        self._owners: dict[str, str] = {}
        self.lower_is_better: dict[str, bool] = {}
        """For each rate that has been given."""

    def weighted(self, ask: Callable[[WeightedMeasure], Weighted]) -> Weighted:
        """What the built-in measures answer."""
        rates: dict[str, Floats] = {}
        for owner, measure in self._built_in.items():
            rates |= (found := ask(measure))
            self._owners |= dict.fromkeys(found, owner)
            self.lower_is_better |= dict.fromkeys(found, measure.lower_is_better)
        return rates

    def of_plugins(self, ask: Callable[[Measure], Mapping[str, float]]) -> Rates:
        """What the others answer."""
        rates: Rates = {}
        for owner, choice in list(self._of_plugins.items()):
            try:
                measure = choice.built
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
                del self._of_plugins[owner]
        return rates

    @property
    def has_plugins(self) -> bool:
        return bool(self._of_plugins)
