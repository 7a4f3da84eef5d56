"""Symbolic shapes, and the proof of which sizes in each profile run."""

from trtbuild.shapes.analysis import Analysis, annotate, infer
from trtbuild.shapes.facts import Demand, Dim
from trtbuild.shapes.proof.accepted import Accepted, accepted_by
from trtbuild.shapes.proof.nearest import remember_nearest_sizes
from trtbuild.shapes.proof.proving import Proof, prove
from trtbuild.shapes.symbolic.evaluation import evaluate
from trtbuild.shapes.symbolic.expr import Expr

__all__ = [
    "Accepted", "Analysis", "Demand", "Dim", "Expr", "Proof",
    "accepted_by", "annotate", "evaluate", "infer", "prove", "remember_nearest_sizes",
]  # fmt: skip
