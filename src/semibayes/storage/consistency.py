"""Whether a loaded fit's parts belong together. The kernels check no index, so none may point outside an array."""

from collections.abc import Iterator

from semibayes.design.layout import Layout
from semibayes.results.fit import Fit


def is_consistent(fit: Fit) -> bool:
    return all(_blocks_fit(fit.spec.layout)) and all(_shapes_agree(fit))


def _blocks_fit(layout: Layout) -> Iterator[bool]:
    # The last of a run's four columns may lie beyond its block.
    yield 4 <= layout.width <= layout.full_width
    for linear in layout.linear:
        yield 0 < linear.first <= layout.width - 3 - linear.size and bool((linear.cells < linear.size).all())
    for random in layout.random:
        yield random.levels == layout.levels[random.group]
        yield random.first is None or 0 < random.first <= layout.width - 3 - random.size
    for curve in (*layout.curves, *layout.locals):
        yield all(spline.degree >= 0 and spline.breaks.ndim == 1 and len(spline.breaks) > 1 for spline in curve.splines)
        yield not curve.levels or curve.levels == layout.levels[str(curve.by)]
        room = layout.full_width if any(curve is local for local in layout.locals) else layout.width
        yield 0 < curve.first <= room - curve.size - (3 - curve.splines[-1].degree) % 4


def _shapes_agree(fit: Fit) -> Iterator[bool]:
    spec, posterior, grouping = fit.spec, fit.posterior, fit.spec.layout.grouping
    count, width = len(fit.taus) if fit.taus else 1, spec.layout.full_width
    blocks = {block.name: block for block in (*spec.layout.curves, *spec.layout.locals)}
    for block in (block for curve in spec.curves for block in (curve.block, *curve.companions)):
        yield (block.first, block.size) == (blocks[block.name].first, blocks[block.name].size)
    yield all(0 <= curve.level < max(len(curve.block.levels), 1) for curve in spec.curves)
    yield spec.linear_map.shape == (len(spec.linear_names), width)
    yield posterior.mean.shape == (count, width) and posterior.covariance.shape == (count, width, width)
    yield posterior.draws is None or posterior.draws.coefficients.shape[::3] == (count, width)
    if posterior.groups is not None:
        yield grouping is not None and posterior.groups.covariance.shape[1:] == (len(grouping.levels), width)
