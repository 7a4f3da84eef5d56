"""The one reader of the builder's verbose log, whose format NVIDIA does not document."""

import re
from collections.abc import Sequence

from trtbuild.engine.plan.listing import Layer, Listing, Port, UnreadableError

_LAYERS, _ACTIVATIONS, _WEIGHTS = WANTED = ("Layers:", "Total Activation Memory", "Total Weights Memory")
_END = re.compile(r"\n\n(?:I/O Tensors|Bindings):")
_LAYER = re.compile(
    r"(?P<name>.*?), LayerType: (?P<type>[^,]*), Inputs: \[(?P<inputs>.*?)\], "
    r"(?:Constants: \[(?P<constants>.*?)\], )?Outputs: \[(?P<outputs>(?:.*?\})??)\], "
    r"(?P<settings>.*?)Metadata: ?(?P<metadata>.*)",
    re.DOTALL,
)
_PORT = re.compile(
    r"\{ Name: (.*?), (?:Location: \w+, )?Dimensions: \[([-\d,]*)\], "
    r"(?:Strides: \[([-\d,]*)\], )?(.*?) \}",
    re.DOTALL,
)


def read(messages: Sequence[str]) -> Listing:
    """From the messages that start with one of `WANTED`."""
    listed = next((message for message in messages if message.startswith(_LAYERS)), None)
    if listed is None:
        raise UnreadableError("the builder's log has no list of layers")
    head, *entries = _END.split(listed)[0].split("\nName: ")
    if head.strip() != _LAYERS:
        raise UnreadableError("the builder's log lists its layers in a form that is not known")
    layers = [_layer(entry) for entry in entries]
    return Listing.of("log", layers, _most(messages, _ACTIVATIONS), weight_bytes(messages))


def weight_bytes(messages: Sequence[str]) -> int | None:
    return _most(messages, _WEIGHTS)


def _layer(entry: str) -> Layer:
    if not (found := _LAYER.fullmatch(entry)):
        raise UnreadableError(
            f"the builder's log describes a layer in a form that is not known: {entry[:80]}"
        )
    tactic = re.search(r"TacticName: ([^,]*)", found["settings"])
    inputs, constants, outputs = (_ports(found[part] or "") for part in ("inputs", "constants", "outputs"))
    return Layer(
        found["name"],
        found["type"],
        tactic[1] if tactic else "",
        inputs,
        constants,
        outputs,
        found["metadata"],
    )


def _ports(text: str) -> tuple[Port, ...]:
    found = _PORT.findall(text)
    if len(found) < text.count("{ Name: "):
        raise UnreadableError(
            f"the builder's log describes a tensor in a form that is not known: {text[:80]}"
        )
    return tuple(
        Port.of(name, _numbers(dims), said, _numbers(strides)) for name, dims, strides, said in found
    )


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"-?\d+", text)]


def _most(messages: Sequence[str], title: str) -> int | None:
    figures = (re.match(rf"{title}: (\d+)", message) for message in messages)
    return max((int(found[1]) for found in figures if found), default=None)
