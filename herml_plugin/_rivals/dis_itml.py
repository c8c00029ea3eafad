"""DIS-ITML: ITML in a kernel's feature space, extended to new sets."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from herml_protocols.hookspecs import Context, Floats, Indices, SetModels, Supervision

from .._common.learning import (
    KernelLearner,
    MetricBuilder,
    StoredMetric,
    anchors_of,
    kernel_of,
)
from .._common.pairwise import pairs_by_probe
from .._common.solver import (
    Solver,
    draw_constraints,
    histogram_bounds,
    kernel_basis,
    laplacian,
    learned_basis,
)
from .._common.vectors import ProductMatcher, squared_lengths


@dataclass(frozen=True, eq=False)
class KernelCorrection(StoredMetric):
    """Within the span of the training sets, learned coordinates g replace the starting ones f.

    Minus the distance is 2 k(x, y) + 2 (gx'gy - fx'fy) - nx - ny, with n = k(x, x) + g'g - f'f.
    All but the first term is the product of `correction` and `counterpart`.
    """

    anchors: SetModels
    starting: Floats
    learned: Floats

    def transform(self, models: SetModels, ctx: Context) -> SetModels:
        def with_itself(index: int) -> float:
            one = models[[index]]
            return float(kernel_of(one, one, ctx)[0, 0])

        kernel = kernel_of(models, self.anchors, ctx)
        f, g, ones = kernel @ self.starting, kernel @ self.learned, np.ones(len(models))
        n = squared_lengths(g) - squared_lengths(f) + ctx.map_here(with_itself, range(len(models)))
        return anchors_of(models).with_fields(
            {
                "correction": np.column_stack([g, f, n, ones]),
                "counterpart": np.column_stack([2 * g, -2 * f, -ones, -n]),
            }
        )


class CorrectedKernelMatcher(ProductMatcher):
    """Twice the sets' kernel, plus the product of their vectors."""

    def enroll(self, models: SetModels, ctx: Context) -> SetModels:
        vectors = models.field("counterpart")
        return anchors_of(models).with_fields({"vector": vectors})

    def score(
        self, probes: SetModels, templates: SetModels, ctx: Context, pairs: Indices | None = None
    ) -> Floats:
        scores = super().score(
            SetModels({"vector": probes.field("correction")}), templates, ctx, pairs
        )
        if pairs is None:
            return scores + 2 * kernel_of(probes, templates, ctx)

        def add_kernel(group: Indices) -> None:
            probe, chosen = probes[pairs[group[:1], 0]], templates[pairs[group, 1]]
            scores[group] += 2 * kernel_of(probe, chosen, ctx)[0]

        ctx.map_here(add_kernel, pairs_by_probe(pairs))
        return scores


class KernelItmlLearner(KernelLearner):
    takes_pairs = True
    metric_type = KernelCorrection

    def __init__(self, max_sweeps: int, tol: float, **setting: Any) -> None:
        super().__init__(**setting)
        self._max_sweeps, self._tol = max_sweeps, tol

    def _prepare(self, models: SetModels, supervision: Supervision, ctx: Context) -> MetricBuilder:
        kernel = kernel_of(models, models, ctx)
        basis = kernel_basis(kernel)
        coordinates = (kernel - kernel.mean(axis=0)) @ basis
        gram = coordinates @ coordinates.T
        i, j = np.triu_indices(len(gram), 1)
        limits = histogram_bounds((gram[i, i] + gram[j, j] - 2 * gram[i, j]).clip(0))
        pairs, same = draw_constraints(supervision, ctx.seed)

        def build(gamma: float) -> KernelCorrection:
            solver = Solver(gamma, self._max_sweeps, self._tol)
            duals = solver.solve(gram[None], pairs, same, np.where(same, *limits), ctx).duals
            graph = laplacian(pairs, np.where(same, duals, -duals), len(gram))
            learned = learned_basis(basis, coordinates, graph)
            return KernelCorrection(anchors_of(models), basis, learned)

        return build
