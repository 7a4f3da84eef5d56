"""Symbolic shapes, and the proof of which sizes in each profile run."""

from trtbuild.shapes.analysis import Analysis, annotate, infer
from trtbuild.shapes.facts import Demand, Dim
from trtbuild.shapes.proof.accepted import Accepted
from trtbuild.shapes.proof.proving import Proof, accepted_by, prove
from trtbuild.shapes.symbolic.evaluation import evaluate
from trtbuild.shapes.symbolic.expr import Expr

__all__ = [
    "Accepted", "Analysis", "Demand", "Dim", "Expr", "Proof",
    "accepted_by", "annotate", "evaluate", "infer", "prove",
]  # fmt: skip
