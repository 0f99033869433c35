"""Running Markov chains, and judging whether they have converged."""
