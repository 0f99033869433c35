"""Format version 2, as docs/saving.md sets it out: a fit's state to a document of plain values and arrays, and back."""

from dataclasses import replace
from typing import Any

import numpy as np

from semibayes.design import Spec
from semibayes.design.layout import Layout
from semibayes.families import family_named
from semibayes.inference.monotone import Constraint
from semibayes.inference.posterior import Convergence, Draws, GroupEffects, Joint, Posterior, Spread
from semibayes.inference.process import DELTA_LEVELS, Chains, FollowUp, QuantileProcess, SharedEffects
from semibayes.inference.records import BayesRecord, Belief, LeastSquares, LocalRecord, Noise, Risk, TestRecord
from semibayes.inference.selection import STATES, Selection
from semibayes.linalg.covariance import Covariance
from semibayes.results.state import FitState, MeanState, Origin, QuantileState
from semibayes.storage.fields import Reader, Section
from semibayes.terms import KINDS, Curve, CurveBlock, RandomBlock, parse

# Each section's entries. A string is an array's axes: those of one name must agree throughout the file.
_ORIGIN = Section(
    Origin, rows=int, incomplete=int, censored=int, weights=str | None, cluster=str | None, cluster_count=int,
    response_mean=float, labels=tuple, trials=str | None,
)  # fmt: skip
_SPREAD = Section(
    Spread,
    log_scale="column",
    limits=tuple,
    levels="share",
    errors="share",
    group_shape="? share",
    log_stretch="? column",
    stretch_limits=tuple,
)
_COVARIANCE = Section(Covariance, dense="dense dense", variances="faint")
_PROCESS = Section(
    QuantileProcess,
    levels="level",
    errors="level",
    offset="column",
    directions="column direction",
    index="theta",
    shapes="level theta",
    mean="theta",
    covariance=_COVARIANCE,
    noise=_COVARIANCE,
    delta2="source penalty rank",
    edf="level coordinate",
    follow_up=Section(FollowUp, side=int, limit=float, unseen="level", blind="blind column", levels="blind"),
    t_df=float | None,
    chains=Section(
        Chains,
        theta="chain draw theta",
        delta2="source chain draw sampled",
        convergence=Section(Convergence, ess="one", rhat="one"),
    ),
    groups=Section(
        SharedEffects, mean="effect", blocks="group slot slot", regression="effect column", location="theta"
    ),
    spread=_SPREAD,
    bounds=tuple,
    constraints=[Section(Constraint, first=int, sign=int, weights=np.ndarray)],
)
_POSTERIOR = Section(
    Posterior,
    mean="series column",
    covariance="series column column",
    delta2="series penalty",
    edf="series coordinate",
    t_df=float | None,
    exact_draws=bool,
    draws=Section(
        Draws,
        coefficients="series chain draw column",
        delta2="? series chain draw penalty",
        sigma="? series chain draw",
    ),
    convergence=Section(Convergence, ess="series", rhat="series"),
    groups=Section(
        GroupEffects, mean="series effect", blocks="series group slot slot", covariance="series effect column"
    ),
    joint=Section(Joint, correlation="series series", own="series column own", shared="series column shared"),
    spread=_SPREAD,
)
_SELECTION = Section(Selection, names=tuple, probabilities="selected state")
_RISK = Section(Risk, profile="slope slope", bayes="slope slope")
_MODELS = {
    "quantile": Section(QuantileState, taus=tuple, kind=str, process=_PROCESS),
    "mean": Section(
        MeanState,
        family=Section(family_named, name=str, dispersion=float, power=float),
        least_squares=Section(
            LeastSquares,
            noise=Section(
                Noise, rss=float, residual_df=float, variance=float, variance_used=float, sigma_df=float | None,
                t_df=float | None,
            ),
            gram="slope slope", constant="linear linear", paper="slope slope",
        ),
        slope_dfs="slope",
        locals=[Section(LocalRecord, name=str, bandwidth=float, chosen=bool, edf=float)],
        liu=float | None,
        restrictions=str | None,
        test=Section(TestRecord, count=int, rss=float, wald="test", chi_square_p="test", f_p="test"),
        bayes=Section(
            BayesRecord,
            belief=Section(Belief, positions="believed", mean="believed", covariance="believed believed"),
            profile="slope", estimate="slope", theorem=_RISK, estimated=_RISK, conflict=float, worst=int,
        ),
    ),
}  # fmt: skip


def document(fit: FitState) -> dict[str, Any]:
    model = next(name for name, section in _MODELS.items() if isinstance(fit, section.record))
    own = _MODELS[model].write(fit) or {}
    return {
        "model": model,
        "design": _design_document(fit.spec),
        "origin": _ORIGIN.write(fit.origin),
        "doubts": fit.doubts,
        "selection": _SELECTION.write(fit.selection),
        "posterior": None if own.get("process") else _POSTERIOR.write(fit.posterior),
        model: own,
    }


def state(document: dict[str, Any]) -> FitState:
    """Anything that does not fit the rest is an error, as the kernels check no index."""
    reader, model = Reader(), document["model"]
    spec = _spec(document["design"], reader)
    reader.expect(series=len(document["quantile"]["taus"]) if model == "quantile" else 1, test=3)
    reader.expect(one=1, rank=len(DELTA_LEVELS), state=len(STATES))
    origin = _ORIGIN.read(document["origin"], reader, "origin")
    posterior = _POSTERIOR.read(document["posterior"], reader, "posterior")
    common = {"spec": spec, "posterior": posterior, "origin": origin, "doubts": document["doubts"]}
    common["selection"] = _SELECTION.read(document["selection"], reader, "selection")
    fit = _MODELS[model].read(document[model], reader, model, **common)
    if posterior is None:
        fit = replace(fit, posterior=(posterior := fit.process.at(fit.taus)))
    if (posterior.groups is None) != ("group" not in reader.expected):
        raise ValueError("its groups' effects do not match its formula")
    if model == "mean" and (fit.family is None) == (fit.least_squares is None):
        raise ValueError("it needs either a family or least squares")
    if any(curve.coordinates[1] > posterior.edf.shape[1] for curve in spec.curves):
        raise ValueError("its curves have more coordinates than its posterior")
    return fit


def _design_document(spec: Spec) -> dict[str, Any]:
    layout = spec.layout
    curves = [
        {"block": curve.block.name, "companions": [block.name for block in curve.companions]}
        | {
            key: getattr(curve, key)
            for key in ("level", "centred", "detrended", "coordinates", "penalties", "constant")
        }
        for curve in spec.curves
    ]
    return {
        "formula": layout.formula.text,
        "levels": list(layout.levels.items()),
        "zones": list(layout.zones.items()),
        "durations": layout.durations,
        "width": layout.width,
        "blocks": [
            {"kind": b.kind, "name": b.name, "first": b.first, "size": b.size} | b.record() for b in layout.blocks
        ],
        "linear_names": spec.linear_names,
        "linear_map": spec.linear_map,
        "curves": curves,
        "penalty_names": spec.penalty_names,
        "penalty_units": spec.penalty_units,
    }


def _spec(design: dict[str, Any], reader: Reader) -> Spec:
    formula, levels, width = parse(design["formula"]), dict(design["levels"]), design["width"]
    types = {kind.block_type.kind: kind.block_type for kind in KINDS}
    sizes = [record.pop("size") for record in design["blocks"]]
    blocks = tuple(types[record.pop("kind")].restore(record, levels) for record in design["blocks"])
    head = 1 + sum(block.size for block in blocks if not block.runs)
    for block, size in zip(blocks, sizes, strict=True):
        if block.size != size:
            raise ValueError(f"{block.name} has {block.size} columns, and should have {size}")
        if block.size and not 0 < block.first <= (width if block.runs else head) - block.size:
            raise ValueError(f"the columns of {block.name} lie outside the design")
    layout = Layout(formula, levels, dict(design["zones"]), blocks, width, design["durations"])
    names, penalties = design["linear_names"], design["penalty_names"]
    reader.expect(column=width, linear=len(names), slope=len(names) - formula.intercept, penalty=len(penalties))
    for block in layout.of(RandomBlock):
        if block.eliminated:
            reader.expect(
                group=len(block.levels), slot=len(block.effects), effect=len(block.levels) * len(block.effects)
            )
    curves = tuple(_curve(record, {b.name: b for b in layout.of(CurveBlock)}, reader) for record in design["curves"])
    linear_map = reader.array(design["linear_map"], "linear column", "design.linear_map")
    units = reader.array(design["penalty_units"], "penalty", "design.penalty_units")
    return Spec(layout, names, linear_map, curves, penalties, units)


def _curve(record: dict[str, Any], blocks: dict[str, CurveBlock], reader: Reader) -> Curve:
    block, companions = blocks[record["block"]], tuple(blocks[name] for name in record["companions"])
    if not 0 <= record["level"] < max(len(block.levels), 1):
        raise ValueError(f"{block.name} has no level {record['level']}")
    constant: np.ndarray | None = reader.array(record["constant"], "? column", "a curve's constant")
    record |= {"block": block, "companions": companions, "constant": constant}
    return Curve(**record)
