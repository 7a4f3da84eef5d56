"""Work out how far to pad each input and where to crop each output. `passes/pad.py` does it."""

from trtbuild.shapes.padding.lines import Cells, Line
from trtbuild.shapes.padding.plan import Padding, plan_padding, refusal, with_room_to_pad
from trtbuild.shapes.proof.patterns import Pattern

__all__ = ["Cells", "Line", "Padding", "Pattern", "plan_padding", "refusal", "with_room_to_pad"]
