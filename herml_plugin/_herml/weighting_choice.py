"""The choice of the frames' weights, made without a logarithm or a kernel."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from herml_protocols.hookspecs import Context, Floats, ImageSet, SetModels, Sets, Supervision
from herml_protocols.pipeline import Search

from .._common.gaussian import GaussianModeler
from .._common.weighting import Weighting

_MOST_SETS, _MOST_FRAMES = 1000, 20
# Weights that leave a set's effective number of frames above this share are as good as equal.
_NEARLY_EQUAL = 0.98
# Folds that choose alike share their kernels, so chance must not displace the first candidate.
_LEAST_GAIN = 0.01

Loss = Callable[[SetModels, Supervision], float]


def with_best_weighting(search: Search, loss_of: Loss) -> Search:
    """With only the variants whose weighting has the least loss, where there is one to choose."""
    name = "modeler.weighting"
    modelers = {
        variant.options[name]: variant.modeler
        for variant in search.variants
        if name in variant.options and isinstance(variant.modeler, GaussianModeler)
    }
    if len(modelers) < 2 or isinstance(search.sets, SetModels):
        return search
    rivals = list(modelers.values())
    best = list(modelers)[_least_loss(rivals, search.sets, search.supervision, loss_of, search.ctx)]
    return search.among(each for each in search.variants if each.options[name] == best)


def _least_loss(
    modelers: Sequence[GaussianModeler],
    sets: Sets,
    supervision: Supervision,
    loss_of: Loss,
    ctx: Context,
) -> int:
    """The position of the modeler whose means and scatters have the least loss, on a sample."""
    if not supervision.has_both_kinds:
        return 0
    sample = supervision.sample(_MOST_SETS, ctx.seed)
    thinned = Sets([_thinned(sets, position) for position in sample])
    columns = {name for position in sample for name in sets.columns(position)}
    plain = [each.plainer_options(columns).get("weighting", each.weighting) for each in modelers]
    counts = {each: _effective_counts(Weighting.parse(each), thinned) for each in set(plain)}
    rivals = [n for n, each in enumerate(plain) if _differ(counts[each], counts[plain[0]])]
    if not rivals:
        return 0

    def loss(number: int) -> float:
        moments = replace(modelers[number], statistics="mean", max_components=1)
        return loss_of(moments.model(thinned, ctx), supervision.take(sample))

    losses = {0: (1 - _LEAST_GAIN) * loss(0)} | {number: loss(number) for number in rivals}
    return min(losses, key=losses.__getitem__)


def _thinned(sets: Sets, position: int) -> ImageSet:
    whole = ImageSet(sets[position], **sets.columns(position))
    if len(whole) <= _MOST_FRAMES:
        return whole
    # Spread evenly in order of length, so that the order of the frames plays no part.
    order = np.argsort(np.linalg.norm(whole.frames, axis=1), kind="stable")
    return whole.take(
        order[((np.arange(_MOST_FRAMES) + 0.5) * len(whole) / _MOST_FRAMES).astype(int)]
    )


def _effective_counts(weighting: Weighting, sets: Sets) -> Floats:
    return np.array(
        [weighting(frames, sets.columns(i)).effective_count for i, frames in enumerate(sets)]
    )


def _differ(counts: Floats, others: Floats) -> bool:
    return bool(np.mean(np.minimum(counts / others, others / counts)) < _NEARLY_EQUAL)
