"""The published rates that may stand beside a run's own."""

from collections.abc import Mapping
from typing import Any

from ..hookspecs import Method, Plan


def published_rates(
    plan: Plan, specs: Mapping[str, str], methods: Mapping[str, Method]
) -> dict[str, Any] | None:
    """As `results.json` holds them. `specs` are by name; one with options has none."""
    if not plan.official:
        return None
    experiments = {name for fold in plan.folds for name in fold.tests}
    sources, rows = dict[str, None](), []
    for name, spec in specs.items():
        method = methods.get(spec.lower())
        for (experiment, measure), rate in method.published.items() if method else ():
            if method and experiment in experiments:
                sources[method.published_in] = None
                rows.append(
                    {"method": name, "experiment": experiment, "measure": measure, "mean": rate}
                )
    return {"source": "; ".join(filter(None, sources)), "results": rows}
