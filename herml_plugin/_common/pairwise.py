"""The loop of matchers that have work to do for each pair of sets."""

from abc import abstractmethod

import numpy as np

from herml_protocols.hookspecs import Context, Floats, HermlError, Indices, Matcher, SetModels

_TEMPLATES_AT_ONCE = 128


def require_same_dimension(probes: int, templates: int) -> None:
    if probes != templates:
        raise HermlError(
            f"The probes have {probes} values each, but the templates have {templates}."
        )


class PairwiseMatcher(Matcher):
    """Scores by minus a distance. Probes are prepared as templates are."""

    vectors_field: str
    """The templates' ragged field whose rows have the frames' dimension."""

    @abstractmethod
    def enroll(self, models: SetModels, ctx: Context) -> SetModels: ...

    @abstractmethod
    def distances(self, probe: SetModels, templates: SetModels, ctx: Context) -> Floats:
        """From one probe to each template."""

    def score(
        self, probes: SetModels, templates: SetModels, ctx: Context, pairs: Indices | None = None
    ) -> Floats:
        prepared = self.enroll(probes, ctx)
        require_same_dimension(
            *(each.field(self.vectors_field).values.shape[1] for each in (prepared, templates))
        )
        if pairs is not None:
            scores = np.empty(len(pairs))
            groups = pairs_by_probe(pairs)

            def fill(group: Indices) -> None:
                probe, chosen = prepared[pairs[group[:1], 0]], templates[pairs[group, 1]]
                scores[group] = -self.distances(probe, chosen, ctx)

            ctx.map_here(fill, groups)
            return scores

        matrix = np.empty((len(probes), len(templates)))

        def fill_columns(start: int) -> None:
            columns = slice(start, start + _TEMPLATES_AT_ONCE)
            block = SetModels.restore(templates[columns].state())  # packed once for all probes

            def fill_row(row: int) -> None:
                matrix[row, columns] = -self.distances(prepared[[row]], block, ctx)

            ctx.map_here(fill_row, range(len(probes)))

        ctx.map_here(fill_columns, range(0, len(templates), _TEMPLATES_AT_ONCE))
        return matrix


def pairs_by_probe(pairs: Indices) -> list[Indices]:
    """The rows of `pairs`, in groups that share their probe."""
    order = np.argsort(pairs[:, 0], kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(pairs[order, 0])) + 1)
    size = _TEMPLATES_AT_ONCE
    return [group[start : start + size] for group in groups for start in range(0, len(group), size)]
