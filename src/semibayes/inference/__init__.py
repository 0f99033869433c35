"""What all models share: priors, the Newton solver, the sandwich, MCMC, and the form of a posterior."""
