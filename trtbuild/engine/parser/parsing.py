"""What the real parser says of a model. Runs in the builder's child."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trtbuild.engine.library import Library
from trtbuild.engine.parser.wiring import Wiring, trace


@dataclass(frozen=True)
class Complaint:
    """`node` is empty before TensorRT 10, and `index` is -1 if no node is at fault."""

    node: str
    index: int
    function: str
    text: str


@dataclass(frozen=True)
class Parsed:
    """`wiring` is empty unless the model parsed."""

    complaints: list[Complaint] = field(default_factory=list)
    wiring: Wiring = field(default_factory=Wiring)


def complaints(parser: Any) -> list[Complaint]:
    errors = [parser.get_error(index) for index in range(parser.num_errors)]
    return [
        Complaint(error.node_name() if hasattr(error, "node_name") else "", error.node(), error.func(), text)
        for error in errors
        if (text := _description(error))
    ]


def _description(error: Any) -> str:
    try:
        return str(error.desc()) or "false"
    except UnicodeDecodeError:
        return "false"


def parse_each(library: Library, models: Sequence[bytes], folder: Path) -> list[Parsed]:
    """What becomes of each serialized model, whose external weights are in `folder`."""
    answers = []
    for model in models:
        network = library.new_network()
        parser = library.new_parser(network)
        if parser.parse(model, str(folder / "model.onnx")):
            answers.append(Parsed(wiring=trace(library.trt, network)))
        else:
            answers.append(Parsed(complaints(parser)))
        del parser, network
    return answers
