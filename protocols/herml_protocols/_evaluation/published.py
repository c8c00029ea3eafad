"""The published rates that may stand beside a run's own."""

from collections.abc import Mapping
from typing import Any

from ..hookspecs import Method, Plan


def published_rates(
    plan: Plan, specs: Mapping[str, str], methods: Mapping[str, Method]
) -> dict[str, Any] | None:
    """As `results.json` holds them. `specs` are by name; one with options has none."""
    experiments = {name for fold in plan.folds for name in fold.tests}
    sources, rows = [plan.published_in], []
    for name, spec in specs.items():
        rates = plan.published.get(spec.lower(), {})
        if not rates and plan.official and (method := methods.get(spec.lower())):
            rates = {key: rate for key, rate in method.published.items() if key[0] in experiments}
            sources.append(method.published_in if rates else "")
        rows += [
            {"method": name, "experiment": experiment, "measure": measure, "mean": rate}
            for (experiment, measure), rate in rates.items()
        ]
    source = "; ".join(dict.fromkeys(filter(None, sources)))
    return {"source": source, "results": rows} if plan.official or plan.published else None
