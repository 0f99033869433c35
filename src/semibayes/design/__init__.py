"""Terms and columns to a frozen specification, and that and any rows to a row-sparse matrix."""

from semibayes.design.build import build
from semibayes.design.sample import Sample, training_sample
from semibayes.design.spec import Curve, Spec

__all__ = ["Curve", "Sample", "Spec", "build", "training_sample"]
