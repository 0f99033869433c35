"""The sparse products, the precision with its groups and the blurred loss, against dense arithmetic."""

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import block_diag

from semibayes.linalg.groups import Groups, block_inverses, block_products, block_times
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.precision import Precision
from semibayes.linalg.rows import RowMatrix
from semibayes.models.quantile.loss import blurred


def random_rows(count, rng):
    """With runs that overlap, and the same matrix in dense form."""
    rows = RowMatrix(rng.normal(size=(count, 3, 4)), rng.integers(0, 8, (count, 3), dtype=np.int32), 11)
    dense = np.zeros((count, 11))
    np.add.at(dense, (np.arange(count)[:, None, None], rows.starts[..., None] + np.arange(4)), rows.values)
    return rows, dense


@pytest.mark.parametrize("count", [0, 1, 50, 60_001])
def test_the_products_are_those_of_the_dense_matrix(count):
    rng = np.random.default_rng(count)
    (rows, dense), weights, vector = random_rows(count, rng), rng.random(count), rng.normal(size=11)
    covariance = np.cov(rng.normal(size=(11, 30)))
    np.testing.assert_allclose(rows.dense(), dense, atol=1e-12)
    np.testing.assert_allclose(rows.times(vector), dense @ vector, atol=1e-10)
    np.testing.assert_allclose(rows.transpose_times(weights), weights @ dense, atol=1e-8)
    np.testing.assert_allclose(rows.gram(weights), (dense.T * weights) @ dense, atol=1e-8)
    np.testing.assert_allclose(rows.row_variances(covariance), ((dense @ covariance) * dense).sum(axis=1))


@pytest.mark.parametrize("head", [2, 7])
def test_dense_columns_give_the_same_gram_for_weights_of_any_sign(head):
    rng = np.random.default_rng(head)
    starts = np.column_stack([np.tile(4 * np.arange(head), (5000, 1)), rng.integers(4 * head - 2, 37, (5000, 2))])
    rows = RowMatrix(rng.normal(size=(5000, head + 2, 4)), starts.astype(np.int32), 40, head)
    dense, weights = rows.dense(), rng.normal(size=(2, 5000)) * (rng.random(5000) < 0.9)
    np.testing.assert_allclose(rows.grams(weights.T), (dense.T * weights[:, None]) @ dense, atol=1e-9)
    np.testing.assert_allclose(rows.take(slice(9)).gram(weights[0, :9]), (dense[:9].T * weights[0, :9]) @ dense[:9])


@pytest.mark.parametrize("slopes", [0, 1, 2])
def test_eliminating_the_groups_changes_nothing(slopes):
    rng = np.random.default_rng(1)
    (rows, dense), basis, codes = random_rows(60, rng), rng.normal(size=(11, 6)), rng.integers(0, 7, 60, np.int32)
    covariates, size = rng.normal(size=(slopes, 60)), 6 + 7 * (1 + slopes)
    groups = Groups(codes, 7, (1.0, *covariates))
    design = DesignMatrix(rows, basis, np.ones((1, size)), dense.T @ dense, np.zeros(6, int), 0, False, groups)
    effects = np.eye(7)[codes, :, None] * np.column_stack([np.ones(60), *covariates])[:, None]
    whole, weights, prior = np.hstack([dense @ basis, effects.reshape(60, -1)]), rng.random(60), rng.random(size)
    matrix = (whole.T * weights) @ whole + np.diag(prior)
    precision, inverse = Precision(design.curvature(weights), prior), np.linalg.inv(matrix)
    np.testing.assert_allclose(design.times(prior), whole @ prior)
    np.testing.assert_allclose(design.transpose_times(weights), weights @ whole)
    np.testing.assert_allclose(precision.solve(np.eye(size)), inverse, atol=1e-12)
    np.testing.assert_allclose(precision.variances, inverse.diagonal())
    np.testing.assert_allclose(design.predictor_variances(precision), ((whole @ inverse) * whole).sum(axis=1))
    white = np.array([precision.draw(rng) for _ in range(4000)]) @ np.linalg.cholesky(matrix)
    np.testing.assert_allclose(white.T @ white / 4000, np.eye(size), atol=4 * np.sqrt(2 / 4000))


def test_the_blurred_loss_has_its_closed_form():
    residuals, sd, tau = np.linspace(-20, 20, 401), 2.0, 0.3
    total, scores, curvatures = blurred(residuals, np.full(401, sd**2), np.full(401, 1.5), tau)
    below, density = stats.norm.cdf(-residuals / sd), stats.norm.pdf(residuals / sd)
    np.testing.assert_allclose(scores, 1.5 * (tau - below), atol=1e-6)
    np.testing.assert_allclose(curvatures, 1.5 * density / sd, atol=2e-6)
    assert total == pytest.approx(1.5 * (residuals @ (tau - below) + sd * density.sum()), rel=1e-7)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_block_arithmetic_is_the_dense_one(size):
    rng = np.random.default_rng(size)
    roots, left, right = rng.normal(size=(7, size, size + 2)), *rng.normal(size=(2, 7 * size, 3))
    blocks = roots @ roots.swapaxes(1, 2)
    dense, (inverses, log_determinant) = block_diag(*blocks), block_inverses(blocks)
    np.testing.assert_allclose(inverses, np.linalg.inv(blocks))
    assert log_determinant == pytest.approx(np.linalg.slogdet(dense)[1])
    np.testing.assert_allclose(block_times(blocks, right), dense @ right)
    np.testing.assert_allclose(block_times(blocks, right[:, 1]), dense @ right[:, 1])
    np.testing.assert_allclose(block_diag(*block_products(left, right, size)), (dense != 0) * (left @ right.T))
