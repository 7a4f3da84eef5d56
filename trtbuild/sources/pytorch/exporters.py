"""PyTorch's two ONNX exporters, and their errors in a few lines."""

import re
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from trtbuild.errors import Error, ModelError
from trtbuild.shapes.guards import KEY
from trtbuild.sources.pytorch import blockers, compat
from trtbuild.sources.pytorch.blockers import causes
from trtbuild.sources.pytorch.capturing import capturing
from trtbuild.sources.pytorch.examples import Examples
from trtbuild.sources.pytorch.guards import guards_of
from trtbuild.sources.request import Feed, first_line

_VERSION = torch.__version__.partition("+")[0]
_ABOVE_ONE = re.compile(r"(!=|[<>]=?) *[012]\b|\b[012] *(!=|[<>])")
_THROUGH_A_CLOSURE = re.compile(r"^call\..*\.cell_contents")  # as a strict export finds the model
_NO_MODULE = ("", "_empty_nn_module_stack_from_metadata_hook")


def export_program(
    model: Any, target: Path, opset: int, names: list[str], files: tuple[Path, ...], **tracing: Any
) -> str:
    """Export an ExportedProgram, or a module with `args` and `dynamic_shapes`."""
    program = compat.export(model, opset, files, input_names=names, **tracing)
    # A fixed export writes these as plain pools, so only the name can tell that the window follows a size.
    adaptive = {
        n.name for n in program.exported_program.graph.nodes if "adaptive" in str(n.meta.get("torch_fn"))
    }
    for node in program.model.graph.all_nodes():
        if scopes := re.findall(r"'([^']*)'", node.metadata_props.get("pkg.torch.onnx.name_scopes", "")):
            own = node.name.removeprefix("node_")
            own = f"adaptive_{own}" if scopes[-1] in adaptive and "adaptive" not in own else own
            module = [_THROUGH_A_CLOSURE.sub("model", x) for x in scopes[-2:-1] if x not in _NO_MODULE]
            node.name = "/".join([*module, own])
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    for output in program.model.graph.outputs:
        if output.name in names and output.producer():  # an input that is returned as it is
            output.name += "~0"
    saved = isinstance(model, torch.export.ExportedProgram)
    guards = guards_of(
        program.exported_program, names, enforced=saved and any(map(_ABOVE_ONE.search, model._guards_code))
    )
    # A program that was saved without its example inputs no longer applies its guards.
    guards.complete &= not (saved and model._guards_code and not model.example_inputs)
    guards.complete &= torch.__version__ >= "2.12"  # 2.9 loses some; this compares as versions do
    if guards.firm or guards.soft or not guards.complete:
        program.model.metadata_props[KEY] = guards.to_text()
    program.save(target)
    return f"torch.export {_VERSION}"


def export_module(
    flat: Any, target: Path, opset: int, found: Examples, files: tuple[Path, ...]
) -> tuple[str, list[str]]:
    """`flat` takes the examples in order."""
    arguments = tuple(tensor.clone() for tensor in found.tensors.values())
    axes = tuple(dict.fromkeys(found.varying[name], torch.export.Dim.DYNAMIC) for name in found.tensors)
    with torch.no_grad(), capturing(flat) as warnings:
        names = list(found.tensors)
        exporter = export_program(flat, target, opset, names, files, args=arguments, dynamic_shapes=(axes,))
    return exporter, list(dict.fromkeys(warnings))


def export_script(
    model: Any, target: Path, opset: int, arguments: Feed, varying: dict[str, list[int]]
) -> str:
    torch.onnx.export(
        model,
        tuple(arguments.values()),
        str(target),
        input_names=[name for name, value in arguments.items() if value is not None],
        dynamic_axes={
            name: {axis: f"axis_{i}_{axis}" for axis in axes}
            for i, (name, axes) in enumerate(varying.items())
        },
        opset_version=opset,
        dynamo=False,
    )
    return f"the TorchScript exporter {_VERSION}"


def explained(error: Exception, opset: int, names: Sequence[str] = ()) -> Error:
    traceback.print_exception(error)  # into the log
    chain = list(causes(error))
    if known := [cause for cause in chain if isinstance(cause, Error)]:
        return known[0]
    text = "\n".join(map(str, chain))
    where = [f"at {place}" for place in _places(chain, text)[-1:]]
    if lacking := re.search(r"operator '?(\w+::\w+)'? to ONNX", text):
        detail = " ".join([f"it lacks '{lacking[1]}'", *where]) + blockers.nearest(lacking[1])
        return ModelError(
            f"PyTorch cannot export the model to ONNX opset {opset}.",
            "Use other operators in the model, or give the module or its exported program, for which more "
            "operators are translated.",
            details=[detail],
        )
    if type(chain[-1]).__name__ == "UnsupportedOperatorException":
        operator = str(chain[-1]).split()[0]
        detail = " ".join([f"torch.export cannot trace '{operator}'", *where]) + blockers.nearest(operator)
        return ModelError(
            f"PyTorch cannot export the model to ONNX opset {opset}.", blockers.REMEDY, details=[detail]
        )
    fixed = dict.fromkeys(re.findall(r"static shape of (\d+) for \S+ \S+\[(\d+)\]\.shape\[(\d+)\]", text))
    if fixed and names:
        return ModelError(
            "PyTorch can export the model only with sizes fixed that the profile varies.",
            "Fix them in the profile, or take int() and loops over sizes out of the model's code.",
            details=[f"axis {axis} of '{names[int(i)]}' is fixed at {size}" for size, i, axis in fixed],
        )
    if depends_on_data(error):
        return ModelError(
            "The model's Python code branches on the values in a tensor, so it is not one graph.",
            "Write the branch with torch.where or torch.cond, or script the module with torch.jit.script.",
            details=where,
        )
    return ModelError(
        f"PyTorch cannot export the model to ONNX opset {opset}.",
        "The log holds PyTorch's whole message.",
        details=[first_line(chain[-1]), *where],
    )


def depends_on_data(error: BaseException) -> bool:
    return any("DataDependent" in type(cause).__name__ for cause in causes(error))


def _places(chain: list[BaseException], text: str) -> list[str]:
    """The lines of the model's own code that the error passed through."""
    frames = [
        (f.filename, f.lineno, f.name) for cause in chain for f in traceback.extract_tb(cause.__traceback__)
    ]
    return blockers.own_lines([*frames, *blockers.frames_in(text)])
