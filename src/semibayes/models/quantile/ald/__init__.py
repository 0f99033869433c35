"""The asymmetric Laplace posterior of Yang & Huang (2025), and its three samplers."""
