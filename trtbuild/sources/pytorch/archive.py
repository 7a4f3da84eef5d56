"""Check a .pt2 archive, and copy it with everything on the CPU.

PyTorch's loader unpickles, evaluates expressions and generates Python from the names in the file. It is
given only a copy whose every part has been looked at.
"""

import ast
import io
import json
import re
import shutil
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import torch

from trtbuild.errors import ModelError
from trtbuild.sources.refusals import untrusted
from trtbuild.sources.request import SourceSpec

_PLAIN = re.compile(r"[\w.:/+\- ]*")
_OPERATOR = re.compile(
    r"torch\.ops\.(aten|prims|quantized_decomposed|torchvision|export|onnx|onnx_symbolic)"
    r"\.(?!from_file|save|__class__|__dict__)\w+\.[A-Za-z]\w*"
    r"|torch\.ops\.higher_order\.(cond|while_loop\w*|scan|map_impl|wrap_with_\w+|flex_attention)"
    r"|torch\._?sym_[a-z]+|math\.[a-z]\w*"
    r"|_operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|pos|[lr]shift"
    r"|eq|ne|lt|le|gt|ge|and_|or_|not_)"
)
_SYMPY_NAME = re.compile(r"[A-Z]\w+|floor|ceiling|true|false|oo|int_oo|[suz]u?f?\d+")
_GUARD_NAME = re.compile(r"L|math|torch|max|min|abs|int|float|round|inf|[A-Z]\w+")
_GUARD_ATTRIBUTE = re.compile(r"size|stride|storage_offset|shape|floor|ceil|trunc|sqrt|log2|_?sym_[a-z]+")
_SYNTAX = (
    ast.Expression, ast.Call, ast.keyword, ast.Name, ast.Constant, ast.Load, ast.BinOp, ast.UnaryOp,
    ast.BoolOp, ast.Compare, ast.IfExp, ast.Tuple, ast.operator, ast.unaryop, ast.boolop, ast.cmpop,
)  # fmt: skip
_FREE_TEXT = ("metadata", "as_string", "as_strings", "torch_version")  # never evaluated, or quoted first


def copy_checked(request: SourceSpec, target: IO[bytes]) -> list[Any]:
    """Write the copy, and return the trees that describe the program's arguments and results."""
    trees: list[Any] = []
    risks: list[str] = []
    with zipfile.ZipFile(request.path) as source, zipfile.ZipFile(target, "w") as copy:
        for name in dict.fromkeys(source.namelist()):
            part = name.partition("/")[2].lower()
            if part.startswith(("data/aotinductor/", "data/executorch/", "data/mtia/", "extra/")):
                continue
            if part.startswith("models/") or part.endswith("_config.json"):
                document = json.loads(source.read(name), object_hook=_on_cpu)
                risks += _risks(document)
                trees += [
                    json.loads(spec) for key, spec in _texts(document) if key in ("in_spec", "out_spec")
                ]
                copy.writestr(name, json.dumps(document))
            elif part.endswith(".pt") or (not part and name.startswith("serialized_")):
                copy.writestr(name, _tensors_only(source.read(name), name, request, risks))
            else:
                with source.open(name) as stream, copy.open(name, "w", force_zip64=True) as into:
                    shutil.copyfileobj(stream, into, 1 << 22)
    if risks and not request.trust_code:
        raise untrusted(request.name, risks)
    if not trees and not request.trust_code:
        raise ModelError(
            f"{request.name} holds no exported graph: it is a compiled package, or is damaged.",
            "Save the program with torch.export.save.",
        )
    return trees


def _on_cpu(item: dict[str, Any]) -> dict[str, Any]:
    is_device = item.keys() == {"type", "index"} and item["type"] != "meta"
    return {"type": "cpu", "index": None} if is_device else item


def _tensors_only(data: bytes, name: str, request: SourceSpec, risks: list[str]) -> bytes:
    if name.startswith("serialized_") and "/" not in name:
        risks.append("it is in the format of PyTorch 2.7 or older, which is made of pickles")
        return data
    saved = io.BytesIO()
    try:
        torch.save(
            torch.load(io.BytesIO(data), map_location="cpu", weights_only=not request.trust_code), saved
        )
    except Exception:
        if data and "/sample_inputs/" not in name:  # the example inputs can be done without
            risks.append(f"{name} is a pickle")
        return b""
    return saved.getvalue()


def _texts(document: Any) -> Iterator[tuple[str, Any]]:
    """Each scalar that is not free text, with the key it stands under; keys count as scalars too."""
    pending = [("", document)]
    while pending:
        key, item = pending.pop()
        if isinstance(item, dict):
            pending += [("", name) for name in item]
            pending += [
                (name, value) for name, value in item.items() if name not in _FREE_TEXT or key == "config"
            ]
        elif isinstance(item, list):
            pending += [(key, value) for value in item]
        else:
            yield key, item


def _risks(document: Any) -> Iterator[str]:
    for key, value in _texts(document):
        if key == "use_pickle" and value:
            yield "a weight or a constant is stored as a pickle"
        elif not isinstance(value, str):
            continue
        elif key == "path_name" and not re.fullmatch(r"(weight|tensor)_\d+", value):
            yield f"the constant '{value[:80]}' is a pickled object"
        elif key in ("target", "as_operator"):
            if not _OPERATOR.fullmatch(value):
                yield f"it calls '{value[:80]}', which is not one of PyTorch's tensor operators"
        elif key in ("expr_str", "guards_code"):
            if not _is_arithmetic(value, is_guard=key == "guards_code"):
                yield f"the size expression '{value[:80]}' is more than arithmetic"
        elif key in ("in_spec", "out_spec", "context") and value.startswith(("[", "{", '"')):
            yield from _risks(json.loads(value))
        elif value in ("__enum__", "default_factory_module"):
            yield "its arguments or results name a module to import"
        elif not _PLAIN.fullmatch(value) and not _is_arithmetic(value, is_guard=False):
            yield f"the name {value[:80]!r} would be read as code"


def _is_arithmetic(text: str, *, is_guard: bool) -> bool:
    try:
        nodes = list(ast.walk(ast.parse(text, mode="eval")))
    except (SyntaxError, ValueError, RecursionError):
        return False
    # sympy evaluates a string wherever it expects an expression.
    labels = [n.slice for n in nodes if isinstance(n, ast.Subscript)]
    labels += [
        n.args[0]
        for n in nodes
        if isinstance(n, ast.Call) and n.args and getattr(n.func, "id", "") in ("Symbol", "Float")
    ]
    for node in nodes:
        if isinstance(node, ast.Name):
            allowed = bool((_GUARD_NAME if is_guard else _SYMPY_NAME).fullmatch(node.id))
        elif isinstance(node, ast.Attribute):
            allowed = is_guard and bool(_GUARD_ATTRIBUTE.fullmatch(node.attr))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
            allowed = node in labels and bool(_PLAIN.fullmatch(str(node.value)))
        else:
            allowed = isinstance(node, _SYNTAX) or (is_guard and isinstance(node, ast.Subscript))
        if not allowed:
            return False
    return True
