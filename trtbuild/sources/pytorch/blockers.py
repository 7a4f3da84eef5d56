"""What cannot be exported, in the user's terms: their operator, its module and line, and what builds."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from trtbuild.errors import ModelError
from trtbuild.sources.request import first_line

_LIBRARY_CODE = re.compile(
    r"[/\\](torch|trtbuild[/\\]sources|onnx\w*|sympy|lib[/\\]python[\d.]+(?![\d.]|[/\\]site))[/\\]"
    r"|^<(?!dynamic-code)"
)
# By a pattern for the operator that the exporter met.
_NEAREST = {
    r"pinv|lstsq": "for a matrix of full rank, torch.linalg.solve(A.mT @ A, A.mT @ B) builds",
    r"svd|eig": "power iteration with a fixed number of steps builds, as do linalg.qr and cholesky",
    r"matrix_exp": "a Taylor series with torch.linalg.matrix_power builds",
    r"geqrf": "torch.linalg.qr builds",
    r"ldl": "torch.linalg.cholesky, lu_factor and solve build",
    r"cholesky|linalg_(lu|qr|slogdet)|logdet": "torch.linalg.det, inv and solve build up to 64 rows",
    r"fractional_max_pool": "adaptive max pooling builds",
    r"histogram": "torch.histc with a given range builds, and so does torch.bucketize",
    r"polynomial": "for a fixed degree, the polynomial's recurrence in a Python loop builds",
    r"ctc_loss|_backward": "it serves training, so return the scores before it",
    r"nextafter": "adding torch.finfo(x.dtype).eps * x.abs() builds",
    r"sparse|to_dense": "dense tensors build, and so does index_add over a list of edges",
    r"^quantized\.|quantize_per": "the fake-quantized model, before it is converted, builds",
}
PLACE = "trtbuild_place"  # in a node's custom metadata, for a model that has no Python frames
WRAPPED = "model."  # begins the paths of a module, once it is wrapped for the export
REMEDY = "Use other operators in the model, end it before them, or translate them in model.handlers."


class BlockedError(ModelError):
    """The model is one graph, and some of its nodes have no translation."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def frames_in(text: str) -> list[tuple[str, Any, str]]:
    return re.findall(r'File "([^"]+)", line (\d+), in (\S+)', text)


def own_lines(frames: Iterable[tuple[str, Any, str]]) -> list[str]:
    """Those of the model's own code. cloudpickle does not keep the file of a class that it copies."""
    return [
        f"line {line}, in {function}()" if file == "<dynamic-code>" else f"{Path(file).name}:{line}"
        for file, line, function in frames
        if not _LIBRARY_CODE.search(file)
    ]


def nearest(operator: str) -> str:
    return next((f"; {advice}" for pattern, advice in _NEAREST.items() if re.search(pattern, operator)), "")


def refusal(failures: dict[Any, Exception], opset: int, *, is_wrapped: bool) -> BlockedError:
    places = defaultdict(list)
    for node, error in failures.items():
        operator = str(getattr(node.target, "overloadpacket", getattr(node.target, "__name__", node.target)))
        called = str(node.meta.get("torch_fn", ("", operator))[1]).split(".")[:2][
            -1
        ]  # as "OpOverload.add.Tensor"
        places[called, _why(operator, error) + nearest(operator)].append(_place(node, is_wrapped))
    details = [f"{called} {_some(where)}: {why}" for (called, why), where in places.items()]
    return BlockedError(f"PyTorch cannot export the model to ONNX opset {opset}.", REMEDY, details=details)


def _some(places: list[str]) -> str:
    distinct = list(dict.fromkeys(places))
    return " and ".join(distinct[:3]) + (f" and {len(distinct) - 3} more" if distinct[3:] else "")


def _why(operator: str, error: Exception) -> str:
    if "No ONNX function found" not in str(error):
        return first_line(list(causes(error))[-1])
    return f"the exporter lacks '{operator}'" + (
        " for complex numbers" if "complex-valued" in str(error) else ""
    )


def _place(node: Any, is_wrapped: bool) -> str:
    path, kind = [("", ""), *(node.meta.get("nn_module_stack") or {}).values()][-1]
    path = f"{path}.".removeprefix(WRAPPED)[:-1] if is_wrapped else path
    own = spelt_place(path, str(kind).rpartition(".")[2], frames_in(node.meta.get("stack_trace") or ""))
    return str(node.meta.get("custom", {}).get(PLACE, own) or f"at node '{node.name}'")


def spelt_place(path: str, kind: str, frames: Iterable[tuple[str, Any, str]]) -> str:
    module = [f"in '{path}' ({kind})"] if path else []
    return " ".join([*module, *(f"at {line}" for line in own_lines(frames)[-1:])])
