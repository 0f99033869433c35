"""What CONTRIBUTING.md promises: a new kind of term is a class and a line, and as is a new family."""

import inspect
from dataclasses import dataclass

import numpy as np
import pytest
from known import simulated
from scipy import optimize, special

import semibayes as sb
from semibayes import families, terms
from semibayes.design import build, training_sample
from semibayes.formula import Variable
from semibayes.formula.arguments import Arguments
from semibayes.inference.newton import solve
from semibayes.inference.priors import Shrinkage
from semibayes.terms.base import Block, Part, Term


@dataclass(frozen=True, kw_only=True)
class WaveBlock(Block):
    kind, size, runs = "wave", 2, 1
    covariate: str

    def fill(self, values, out, run):
        angle = 2 * np.pi * values[self.covariate]
        out.starts[:, run], out.values[:, run, :2] = self.first, np.column_stack([np.sin(angle), np.cos(angle)])

    def record(self):
        return {"covariate": self.covariate}

    @classmethod
    def restore(cls, record, levels):
        return cls(**record)


@dataclass(frozen=True)
class Wave(Term):
    """One shrunken harmonic."""

    written, stage, block_type = ("wave",), 1, WaveBlock
    name: str
    covariate: Variable

    @classmethod
    def read(cls, node):
        return cls(node.label, *Arguments(node, ()).covariates(1, "one covariate"))

    @property
    def variables(self):
        return (self.covariate,)

    def block(self, training, terms, earlier):
        return WaveBlock(name=self.name, covariate=self.covariate.label)

    def parts(self, block, training, gram):
        directions = {"free": np.empty((2, 0)), "penalised": np.eye(2), "penalties": np.ones((1, 2))}
        columns = slice(block.first, block.first + 2)
        return [Part(name=self.name, columns=columns, penalty_names=(self.name,), units=(1.0,), **directions)]


@pytest.mark.parametrize("fit_model", [sb.fit_mean, sb.fit_quantile])
def test_a_new_kind_of_term_fits_predicts_and_is_saved(fit_model, tmp_path):
    rows = simulated(2000)
    terms.KINDS.append(Wave)
    try:
        fit_model("y ~ x + wave(u) + s(v) + (1 | unit)", rows).save(tmp_path / "fit")
        fitted = sb.load(tmp_path / "fit").predict(rows)
    finally:
        terms.KINDS.remove(Wave)
    assert np.sqrt(np.mean((fitted.estimate - (rows.y - rows.e)) ** 2)) < 0.15  # without the wave it is 0.7


class Poisson:
    def __init__(self, design, counts):
        self.design, self.counts, self.means = design, counts, np.ones(len(counts))

    def derivatives(self, index):
        return self.design.transpose_times(self.counts - self.means), self.design.curvature(self.means)

    def advance(self, step):
        self.means = np.exp(self.design.times(step.mean + step.direction))
        return step.direction

    def settled(self, step, smoothing_change):
        return step.gain < 1e-12 and smoothing_change < 1e-6


def test_a_new_likelihood_is_solved_with_curves_and_groups():
    rows = simulated(600)
    rows["y"] = np.random.default_rng(1).poisson(np.exp(0.3 * (rows.y - rows.e + rows.effect)))
    formula = terms.parse("y ~ x + s(u, k=8) + (1 | unit)")
    design, counts = build(formula, training_sample(formula, rows))[1], rows.y.to_numpy()
    prior = Shrinkage.half_cauchy(design.penalties, 1.0)
    found = solve(Poisson(design, counts), prior, prior.mean, np.full(2, -1.0), 100)
    columns, lam = np.array([design.times(unit) for unit in np.eye(len(prior.mean))]), prior.precision(found.log_delta)
    mode = optimize.root(lambda b: columns @ (counts - np.exp(b @ columns)) - lam * b, prior.mean).x
    assert found.settled
    np.testing.assert_allclose(found.mean, mode, atol=1e-6)
    assert np.exp(found.log_delta[1]) == pytest.approx(0.3, abs=0.12)  # the groups' SD, from 40 of them


@dataclass(frozen=True)
class Geometric(families.Family):
    name, ratio, allowed = "geometric", "rate ratio", "counts"

    def outside(self, y, trials):
        return y < 0

    def derivatives(self, y, predictor, trials):
        going_on = special.expit(predictor)
        return np.array([y - (y + 1) * going_on, (y + 1) * going_on * (1 - going_on)])

    def deviance(self, y, predictor, trials):
        return 2 * (special.xlogy(y, y) - y * predictor + (y + 1) * (np.logaddexp(0, predictor) - np.log1p(y)))

    def describe(self):
        return ""

    def variance(self, mean, trials=1.0):
        return mean * (1 + mean)

    def cdf(self, y, mean, trials=1.0):
        return 1 - (mean / (1 + mean)) ** np.maximum(np.floor(y) + 1, 0)

    def draw(self, rng, mean, trials=1.0):
        return rng.geometric(1 / (1 + mean)) - 1.0


def test_a_new_family_fits_predicts_and_is_saved(tmp_path):
    rows = simulated(3000)
    truth = 0.5 * (rows.y - rows.e + rows.effect)
    rows["y"] = Geometric().draw(np.random.default_rng(1), np.exp(truth))
    families.FAMILIES.append(Geometric)
    try:
        sb.fit_mean("y ~ x + s(u) + s(v) + (1 | unit)", rows, family="geometric").save(tmp_path / "fit")
        fitted = sb.load(tmp_path / "fit").predict(rows)
    finally:
        families.FAMILIES.remove(Geometric)
    assert np.exp(truth).between(fitted.lower, fitted.upper).mean() == pytest.approx(0.95, abs=0.045)


def test_every_public_function_and_method_documents_its_parameters():
    found = [getattr(sb, name) for name in sb.__all__]
    for kind in (sb.Fit, sb.QuantileFit, sb.MeanFit):
        found += [member for name, member in vars(kind).items() if not name.startswith("_")]
    assert len(found) > 40
    for member in found:
        assert member.__doc__, member
        for name in inspect.signature(member).parameters if inspect.isfunction(member) else ():
            assert name == "self" or name in member.__doc__.partition("Parameters\n")[2], (member, name)
