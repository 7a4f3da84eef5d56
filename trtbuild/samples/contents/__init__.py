"""Inputs whose values must fit other inputs or each other: found in the graph, and sampled to suit."""

from trtbuild.samples.contents.arranging import arranged
from trtbuild.samples.contents.kinds import Contents, Kind, noted, write_notes
from trtbuild.samples.contents.recognizing import recognized

__all__ = ["Contents", "Kind", "arranged", "noted", "recognized", "write_notes"]
