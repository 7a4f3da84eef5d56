"""All that reaches into the private parts of PyTorch's ONNX exporter.

Its public entry takes no decompositions, and reports only the first node that it cannot translate.
"""

import functools
import traceback
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from onnxscript import opset18, rewriter
from onnxscript.rewriter.rules.common import _min_max_to_clip, _no_op
from torch._higher_order_ops import effects
from torch.onnx._internal.exporter import _constants, _core, _decomp, _fx_passes, _registration

from trtbuild.errors import ConfigError
from trtbuild.sources import handlers
from trtbuild.sources.pytorch import blockers
from trtbuild.sources.pytorch.expanding import Expansion
from trtbuild.sources.pytorch.translations import DECOMPOSITIONS
from trtbuild.sources.pytorch.translations.kit import aten

# It raises for a singular matrix, which an engine cannot do.
_CHECK = aten._linalg_check_errors.default
_UNSOUND_RULES = (
    # These name their bounds after the tensor, so a second clip of it takes away those of the first.
    *_min_max_to_clip.rules,
    # These take an epsilon of 1e-8 for 0, and a factor of 1.00001 for 1.
    *_no_op.rules,
)
_SOUND_RULES = tuple(rule for rule in rewriter._DEFAULT_REWRITE_RULES if rule not in _UNSOUND_RULES)


def export(model: Any, opset: int, files: tuple[Path, ...], **settings: Any) -> Any:
    """As torch.onnx.export, with our decompositions and those in the user's `files`."""
    _describe_fake_quantizers()
    registry, expansion = _tables(max(opset, _constants.TORCHLIB_OPSET), files)
    implemented, prepare = _decomp.get_onnx_implemented_overloads, _core._prepare_exported_program_for_export
    translate, translate_all = (
        _core._handle_call_function_node_with_lowering,
        _core._exported_program_to_onnx_program,
    )
    failures: dict[Any, Exception] = {}

    def note(node: Any, error: Exception) -> None:
        traceback.print_exception(error)  # into the log
        failures.setdefault(node, error)

    def prepare_and_expand(*args: Any, **kwargs: Any) -> Any:
        effect_of = effects._get_effect
        with mock.patch.object(effects, "_get_effect", lambda op: None if op is _CHECK else effect_of(op)):
            program = prepare(*args, **kwargs)
        with torch.fx.experimental._config.patch(backed_size_oblivious=True):
            for node in [node for module in program.graph_module.modules() for node in module.graph.nodes]:
                if node.target is _CHECK:
                    node.graph.erase_node(node)
                    continue
                try:
                    expansion.expand(node)
                except Exception as error:
                    note(node, error)
        return program

    def translate_or_note(onnx_model: Any, node: Any, values: dict[str, Any], **kwargs: Any) -> None:
        try:
            translate(onnx_model, node, values, **kwargs)
        except Exception as error:
            note(node, error)
            values[node.name] = _stand_ins(node)

    def translate_all_or_refuse(*args: Any, **kwargs: Any) -> Any:
        try:
            return translate_all(*args, **kwargs)
        finally:
            if failures:
                raise blockers.refusal(failures, opset, is_wrapped=isinstance(model, torch.nn.Module))

    with (
        # What the exporter takes to be implemented, it does not decompose its own way.
        mock.patch.object(_decomp, "get_onnx_implemented_overloads", lambda r: [*implemented(r), *expansion]),
        mock.patch.object(rewriter, "_DEFAULT_REWRITE_RULES", _SOUND_RULES),
        mock.patch.multiple(
            _core,
            _prepare_exported_program_for_export=prepare_and_expand,
            _handle_call_function_node_with_lowering=translate_or_note,
            _exported_program_to_onnx_program=translate_all_or_refuse,
        ),
    ):
        return _core.export(model, registry=registry, opset_version=opset, verbose=False, **settings)


@functools.cache
def sort_stably() -> Any:
    """The order of equal values is free in a plain sort, and changes with the CPU. ONNX keeps it."""
    library = torch.library.Library("aten", "IMPL")
    library.impl(
        "sort", lambda x, dim=-1, descending=False: x.sort(dim=dim, descending=descending, stable=True), "CPU"
    )
    return library  # which holds while the cache keeps it


@functools.cache
def _describe_fake_quantizers() -> None:
    """PyTorch cannot tell the shapes of their results without running them."""
    for name in (
        "fake_quantize_per_tensor_affine_cachemask",
        "fake_quantize_per_channel_affine_cachemask",
        "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
    ):
        if not getattr(aten, name).default.has_kernel_for_dispatch_key(torch._C.DispatchKey.Meta):
            torch.library.register_fake(
                f"aten::{name}", lambda x, *_: (torch.empty_like(x), torch.empty_like(x, dtype=torch.bool))
            )
    for name in ("_fake_quantize_learnable_per_tensor_affine", "_fake_quantize_learnable_per_channel_affine"):
        if not getattr(aten, name).default.has_kernel_for_dispatch_key(torch._C.DispatchKey.Meta):
            torch.library.register_fake(f"aten::{name}", lambda x, *_: torch.empty_like(x))


@functools.cache
def _tables(opset: int, files: tuple[Path, ...]) -> tuple[Any, Expansion]:
    registry = _registration.ONNXRegistry.from_torchlib(opset)
    # The size of a complex tensor's axis is that of its pairs.
    registry.register_op(aten.sym_size.int, registry.get_decomps(aten.sym_size.int)[0].onnx_function, True)
    registry.register_op(aten.sym_numel.default, _count_elements)
    translations = _operators(files, "TRANSLATIONS")
    for op, function in translations.items():
        registry.register_op(op, function)
    ours = {op: f for op, f in DECOMPOSITIONS.items() if op not in translations}

    def is_translated(op: Any, is_complex: bool) -> bool:
        return any(each.is_complex == is_complex for each in registry.get_decomps(op))

    fallbacks = torch._decomp.decomposition_table
    promote = _fx_passes.insert_type_promotion_nodes
    return registry, Expansion(ours | _operators(files, "DECOMPOSITIONS"), fallbacks, is_translated, promote)


def _count_elements(x: Any) -> Any:
    return opset18.Size(x)


def _operators(files: tuple[Path, ...], name: str) -> dict[Any, Any]:
    """`aten.relu` stands for all of its overloads."""
    found: dict[Any, Any] = {}
    for key, function in handlers.table(files, name).items():
        if isinstance(key, torch._ops.OpOverloadPacket):
            found |= {getattr(key, overload): function for overload in key.overloads()}
        elif callable(key):
            found[key] = function
        else:
            raise ConfigError(
                f"{name} has the key {key!r}, which is not an operator.",
                "Write it as torch.ops.aten.relu.default.",
                key=handlers.KEY,
            )
    return found


def _stand_ins(node: Any) -> Any:
    """Values of the right types and shapes, so that the nodes after a failed one can be tried."""

    def stand_in(value: Any) -> Any:
        made = _core.ir.Value(name=node.name)
        _core._set_shape_type(made, value, complex_to_float=True)
        return made

    value = node.meta.get("val")
    return list(map(stand_in, value)) if isinstance(value, list | tuple) else stand_in(value)
