"""Many small quadratic programmes with one matrix, by Lawson & Hanson's active set."""

import numpy as np

from semibayes.linalg.jit import doubles, kernel

_MET = 1e-7  # of a constraint whose SD is 1


def multipliers(gram: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row x of `values`, the m >= 0 that minimises `m @ gram @ m / 2 + m @ x`. Then `x + gram @ m >= 0`."""
    out = np.zeros(values.shape)
    _solve(doubles(gram), doubles(values), out)
    return out


@kernel
def _solve(gram: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    size = len(gram)
    active, lower, trial, slack = np.empty(size, np.int64), np.empty((size, size)), np.empty(size), np.empty(size)
    for row in range(len(values)):
        x, m, count, factored = values[row], out[row], 0, 0
        for _ in range(10 * size):
            for j in range(size):
                slack[j] = x[j]
            for a in range(count):
                for j in range(size):
                    slack[j] += m[active[a]] * gram[active[a], j]
            worst, least = -1, -_MET
            for j in range(size):
                if slack[j] < least and m[j] == 0:
                    worst, least = j, slack[j]
            if worst < 0:
                break
            active[count], count = worst, count + 1
            while count:
                for a in range(factored, count):  # Cholesky's rows, from the first that changed
                    for b in range(a + 1):
                        total = gram[active[a], active[b]]
                        for c in range(b):
                            total -= lower[a, c] * lower[b, c]
                        lower[a, b] = total / lower[b, b] if b < a else np.sqrt(max(total, 1e-16))
                factored = count
                for a in range(count):
                    trial[a] = -x[active[a]]
                    for c in range(a):
                        trial[a] -= lower[a, c] * trial[c]
                    trial[a] /= lower[a, a]
                for a in range(count - 1, -1, -1):
                    for c in range(a + 1, count):
                        trial[a] -= lower[c, a] * trial[c]
                    trial[a] /= lower[a, a]
                share, leaving = 1.0, -1
                for a in range(count):
                    if trial[a] <= 0 and m[active[a]] <= share * (m[active[a]] - trial[a]):
                        share, leaving = m[active[a]] / (m[active[a]] - trial[a] + 1e-300), a
                for a in range(count):
                    m[active[a]] = max(m[active[a]] + share * (trial[a] - m[active[a]]), 0.0)
                if leaving < 0:
                    break
                m[active[leaving]], count, factored = 0.0, count - 1, leaving
                for a in range(leaving, count):
                    active[a] = active[a + 1]
