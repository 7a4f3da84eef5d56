"""The classes' names, as both servers read them."""

from trtbuild import records
from trtbuild.around import ends
from trtbuild.around.class_names import class_names
from trtbuild.graph import Model

FILE = "labels.txt"


def label_lines(model: Model) -> list[str]:
    """Each is one line, and has no semicolon, at which nvinfer would split it."""
    return [" ".join(name.replace(";", ",").split()) or str(n) for n, name in enumerate(class_names(model))]


def scored_outputs(report: records.Report, count: int) -> list[str]:
    """Those that have one score for each class. Triton names an entry by its place, never by its value."""
    return [
        y["name"]
        for y in report["outputs"]
        if (y["shape"] or [None])[-1] == count and y["name"] not in ends.OURS
    ]
