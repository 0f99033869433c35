"""Terms and columns to a frozen specification, and that and any rows to a design matrix."""

from semibayes.design.build import build
from semibayes.design.sample import Sample, training_sample
from semibayes.design.spec import Spec

__all__ = ["Sample", "Spec", "build", "training_sample"]
