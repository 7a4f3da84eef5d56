"""An exported program (.pt2). Its axes vary only where they did when it was exported."""

import json
import tempfile
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from trtbuild.errors import Error, ModelError
from trtbuild.profiles import match_name
from trtbuild.sources.pytorch import archive, blockers, exporters, guards
from trtbuild.sources.pytorch.loaded import LoadedTorch, output_names
from trtbuild.sources.refusals import AGAIN
from trtbuild.sources.request import Feed, Loaded, SourceSpec, first_line, unknown_name

_TRAINING_ARGUMENTS = ("train", "training")


def store(program: Any, request: SourceSpec) -> None:
    with request.path.open("wb") as file:
        torch.export.save(program, file)


def load(request: SourceSpec) -> Loaded:
    program = _read(request)
    nodes = {node.name: node for node in program.graph.nodes}
    specs = [spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
    # An argument that was not a tensor has the value that it was exported with.
    arguments = {spec.name: getattr(spec, "value", None) for spec in specs}
    values = {name: nodes[name].meta.get("val") for name in arguments}
    types = {name: value.dtype for name, value in values.items() if isinstance(value, torch.Tensor)}
    for name in types:
        _mend_derived_axes(values[name])
    for name in request.constants:
        if not match_name(name, types):
            raise unknown_name(name, "tensor input", types, ("constants", name))
    results = [s.arg for s in program.graph_signature.output_specs if s.kind.name == "USER_OUTPUT"]
    marks = [None if getattr(result, "value", 0) is None else 0 for result in results]
    outputs = output_names(pytree.tree_unflatten(marks, program.call_spec.out_spec))
    call = partial(_call, program.module(), program.call_spec.in_spec, arguments)
    limits = {name: [_limit(size, program) for size in values[name].shape] for name in types}
    export = partial(_export, program, list(types), request.handlers)
    return LoadedTorch(request, types, outputs, call, export, _warnings(program), limits)


def _mend_derived_axes(tensor: Any) -> None:
    """PyTorch's loader files the range and the example of an axis such as `32*s0` under the whole expression,
    where its exporter looks for them under `s0`.
    """
    for size in (size.node for size in tensor.shape if isinstance(size, torch.SymInt)):
        times, root, plus = guards.linear_parts(size.expr)
        if root.is_Symbol and root != size.expr:
            size.shape_env.var_to_range.pop(size.expr, None)
            examples = getattr(size.shape_env, "backed_var_to_val", None)
            if examples is not None and size.hint is not None:
                examples.setdefault(root, (size.hint - plus) // times)


def _limit(size: Any, program: Any) -> list[int | None] | None:
    """The range that the program was exported for."""
    bounds = program.range_constraints.get(size.node.expr) if isinstance(size, torch.SymInt) else None
    return None if bounds is None else list(guards.allowed_range(bounds))


def _read(request: SourceSpec) -> Any:
    with tempfile.TemporaryFile() as copy:
        try:
            for tree in archive.copy_checked(request, copy):
                _stand_in_for_classes(tree[1])
            copy.seek(0)
            return torch.export.load(copy)
        except (Error, MemoryError, OSError):
            raise
        except Exception as error:
            damaged = isinstance(error, zipfile.BadZipFile | json.JSONDecodeError)
            raise ModelError(
                f"PyTorch {torch.__version__} cannot load {request.name}.",
                AGAIN
                if damaged
                else "Export it again with this version of PyTorch, and without custom operators.",
                details=[first_line(list(blockers.causes(error))[-1])],
            ) from error


def _stand_in_for_classes(tree: dict[str, Any]) -> None:
    """Read a result of a library's own class, such as a transformers output, as a dictionary."""
    name = tree["type"]
    if name and name not in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
        cls = type(name.rpartition(".")[2], (dict,), {})

        def rebuild(items: Any, context: Any) -> Any:
            values = list(items)
            keys = context[0] if context and isinstance(context[0], list) else context  # as for a dataclass
            made = cls(
                zip(keys if keys and len(keys) == len(values) else range(len(values)), values, strict=True)
            )
            made.context = context
            return made

        pytree.register_pytree_node(
            cls,
            lambda made: (list(made.values()), made.context),
            rebuild,
            serialized_type_name=name,
            flatten_with_keys_fn=lambda made: (
                [(pytree.MappingKey(k), v) for k, v in made.items()],
                made.context,
            ),
        )
    for child in tree["children_spec"]:
        _stand_in_for_classes(child)


def _warnings(program: Any) -> list[str]:
    for node in program.graph.nodes:
        declared = getattr(getattr(node.target, "_schema", None), "arguments", ())
        given = dict(zip((argument.name for argument in declared), node.args, strict=False)) | dict(
            node.kwargs
        )
        if given.get("p") != 0 and any(given.get(name) is True for name in _TRAINING_ARGUMENTS):
            return [
                f"The program was exported in training mode (see its node '{node.name}'). "
                "Call module.eval() before torch.export.export."
            ]
    return []


def _call(module: Any, in_spec: Any, arguments: Feed, tensors: Feed) -> Any:
    args, kwargs = pytree.tree_unflatten(list((arguments | tensors).values()), in_spec)
    return module(*args, **kwargs)


def _export(
    program: Any, names: list[str], files: tuple[Path, ...], target: Path, opset: int
) -> tuple[str, list[str]]:
    try:
        return exporters.export_program(program, target, opset, names, files), []
    except Exception as error:
        raise exporters.explained(error, opset) from error
