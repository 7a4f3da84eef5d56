"""What the real parser says of a model. Runs in the builder's child."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtbuild.engine.library import Library


@dataclass(frozen=True)
class Complaint:
    """`node` is empty before TensorRT 10, and `index` is -1 if no node is at fault."""

    node: str
    index: int
    function: str
    text: str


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


def parse_each(library: Library, models: Sequence[bytes], folder: Path) -> list[list[Complaint]]:
    """The complaints about each serialized model, whose external weights are in `folder`."""
    answers = []
    for model in models:
        network = library.new_network()
        parser = library.new_parser(network)
        answers.append([] if parser.parse(model, str(folder / "model.onnx")) else complaints(parser))
        del parser, network
    return answers
