"""Symbolic shapes, and the proof of which sizes in each profile run."""

from trtbuild.shapes.analysis import Analysis, annotate, infer
from trtbuild.shapes.facts import Demand, Dim
from trtbuild.shapes.symbolic.evaluation import evaluate
from trtbuild.shapes.symbolic.expr import Expr

__all__ = ["Analysis", "Demand", "Dim", "Expr", "annotate", "evaluate", "infer"]
