"""The names by which `dims` knows a graph's axes: the model's own, and what each axis is for."""

import re

from trtbuild.around.ends import picture_layout
from trtbuild.config import dims
from trtbuild.config.dims import Axis
from trtbuild.graph import Model, Variable
from trtbuild.shapes.caches import Caches, caches_of

_BATCH = re.compile(r"batch|^(n|b|bs)$", re.IGNORECASE)
_NOT_BATCH = re.compile(
    r"seq|len|time|step|frame|token|point|node|edge|box|sample|height|width", re.IGNORECASE
)
SOUND = re.compile(r"audio|wav|pcm|signal|speech|input_values", re.IGNORECASE)
_SEQUENCE = re.compile(r"seq|token|len", re.IGNORECASE)


def axes_of(model: Model) -> dict[str, list[Axis] | None]:
    caches = caches_of(model)
    return {x.name: None if x.shape is None else _axes(x, caches) for x in model.graph.inputs}


def is_batch(name: str, place: int) -> bool:
    return bool(_BATCH.search(name) or (place == 0 and not _NOT_BATCH.search(name)))


def _axes(tensor: Variable, caches: Caches) -> list[Axis]:
    found = []
    for place, size in enumerate(tensor.shape or ()):
        names = (size if isinstance(size, str) else "", _role(tensor, place, caches))
        found.append(Axis(size if isinstance(size, int) else None, tuple(dict.fromkeys(filter(None, names)))))
    return found


def _role(tensor: Variable, place: int, caches: Caches) -> str:
    shape = tuple(tensor.shape or ())
    own = [size if isinstance(size, str) else "" for size in shape]
    name, is_last = own[place], place == len(shape) - 1
    if tensor.name in caches and caches[tensor.name]["axis"] == place:
        return dims.PAST
    batch = next(
        (at for at, each in enumerate(own) if _BATCH.search(each)), 0 if is_batch(own[0], 0) else None
    )
    if place == batch:
        return dims.BATCH if len(shape) > 1 or not isinstance(shape[0], int) else ""
    if tensor.name not in caches and not _SEQUENCE.search(" ".join(own)) and len(shape) == 4:
        sides = (1, 2) if picture_layout(shape) == "nhwc" else (2, 3)
        return dict(zip(sides, (dims.HEIGHT, dims.WIDTH), strict=True)).get(place, "")
    if isinstance(shape[place], int):
        holds_tokens = tensor.dtype is not None and tensor.dtype.kind in "iub" and len(shape) == 2
        return dims.SEQUENCE if holds_tokens else ""
    if "encoder" in f"{tensor.name} {name}":
        return dims.ENCODED
    if caches and is_last and "mask" in tensor.name:
        return dims.TOTAL
    if is_last and SOUND.search(tensor.name):
        return dims.SAMPLES
    free = [at for at, size in enumerate(shape) if at != batch and not isinstance(size, int)]
    return dims.SEQUENCE if free == [place] or _SEQUENCE.search(name) else ""
