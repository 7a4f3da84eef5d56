"""`config.pbtxt`, in protobuf's text format."""

from collections.abc import Collection

from trtbuild import records, text
from trtbuild.errors import ModelError
from trtbuild.report import facts
from trtbuild.serving import labels
from trtbuild.serving.triton.batching import Batching
from trtbuild.shapes.symbolic.evaluation import evaluate, parse
from trtbuild.shapes.symbolic.expr import symbols_of
from trtbuild.target import Target

HEADER = "# Written by `trtbuild triton`, which replaces this file for as long as this line is here."
_TYPES = {
    "bool": "BOOL", "float16": "FP16", "bfloat16": "BF16", "float32": "FP32", "float64": "FP64",
    "string": "STRING",
    **{f"{sign}int{bits}": f"{sign.upper()}INT{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}  # fmt: skip


def render(
    report: records.Report, name: str, batch: Batching, *, plan: bool, labelled: Collection[str] = ()
) -> str:
    lines = [
        HEADER,
        *(f"# {text.visible(sentence)}" for sentence in facts.valid_sizes(report)),
        f"name: {_quoted(name)}",
        f'platform: "{"tensorrt_plan" if plan else "onnxruntime_onnx"}"',
        f"max_batch_size: {batch.size}" + (f"  # {text.visible(batch.reason)}" if batch.reason else ""),
    ]
    # A plan holds the sizes that its profiles fix; the ONNX file still has their names.
    fixed = _fixed_symbols(report) if plan else {}
    for role in ("input", "output"):
        renamed = records.of(report, records.Engine)["renamed_outputs"] if plan and role == "output" else {}
        for tensor in report["inputs" if role == "input" else "outputs"]:
            fields = [
                f"name: {_quoted(renamed.get(tensor['name'], tensor['name']))}",
                f"data_type: {_data_type(report, tensor, plan)}",
                *_dims(tensor, fixed, batch.size > 0, plan),
            ]
            if plan and tensor["name"] in records.of(report, records.Engine)["shape_inputs"]:
                fields.append("is_shape_tensor: true")
            if role == "output" and tensor["name"] in labelled:
                fields.append(f'label_filename: "{labels.FILE}"')
            lines += [f"{role} {{", *(f"  {field}" for field in fields), "}"]
    if batch.size:  # only the TensorRT backend would add this by itself
        lines.append("dynamic_batching {}")
    if plan:  # left out, it means profile 0 only
        indices = ", ".join(f'"{index}"' for index in range(_profiles_in_plan(report)))
        lines += ["instance_group {", "  kind: KIND_GPU", f"  profile: [{indices}]", "}"]
    return "\n".join(lines) + "\n"


def _profiles_in_plan(report: records.Report) -> int:
    """With nothing that varies, the builder is given no profile, and the plan has just one."""
    dims = [dim for tensor in report["inputs"] for dim in tensor["shape"] or ()]
    varies = records.of(report, records.Engine)["shape_inputs"] or not all(isinstance(d, int) for d in dims)
    return len(report["profiles"]) if varies else 1


def _quoted(name: str) -> str:
    spelt = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}" for byte in name.encode()
    )
    return f'"{"".join(spelt)}"'


def _data_type(report: records.Report, tensor: records.Tensor, plan: bool) -> str:
    dtype = tensor["dtype"]
    if (
        plan
        and dtype == "int64"
        and not Target.named(report["backend"]["name"], report["backend"]["version"]).has_int64
    ):
        dtype = "int32"  # TensorRT 8 has no int64, and its parser narrows it
    if dtype not in _TYPES:
        raise ModelError(
            f"'{tensor['name']}' is {dtype}, for which Triton has no type.",
            "Cast it inside the model, and build again.",
        )
    return f"TYPE_{_TYPES[dtype]}"


def _fixed_symbols(report: records.Report) -> dict[str, int]:
    """The named dimensions that every profile holds at one size."""
    seen: dict[str, set[int]] = {}
    for tensor in report["inputs"]:
        for profile in report["profiles"]:
            span = profile[tensor["name"]]
            for dim, low, high in zip(tensor["shape"] or (), span["min"], span["max"], strict=True):
                if isinstance(dim, str):
                    seen.setdefault(dim, set()).update((low, high))
    return {symbol: min(sizes) for symbol, sizes in seen.items() if len(sizes) == 1}


def _size(dim: int | str | None, fixed: dict[str, int]) -> int:
    if isinstance(dim, str):
        dim = evaluate(dim, fixed) if symbols_of(parse(dim)) <= fixed.keys() else None
    return dim or -1  # Triton takes no 0


def _dims(tensor: records.Tensor, fixed: dict[str, int], batched: bool, plan: bool) -> list[str]:
    if tensor["shape"] is None:
        raise ModelError(
            f"The rank of '{tensor['name']}' is not known, and Triton's config must state it.",
            "Declare its shape in the model, and build again.",
        )
    if not plan and 0 in tensor["shape"]:
        raise ModelError(
            f"'{tensor['name']}' is always empty, and Triton's config cannot state a size of 0.",
            "Leave it out with `model.outputs` or `constants`, and build again.",
        )
    if sizes := [_size(dim, fixed) for dim in tensor["shape"][batched:]]:
        return [f"dims: {sizes}"]
    if batched:
        return ["dims: [1]", "reshape { shape: [] }"]
    if plan:
        raise ModelError(
            f"'{tensor['name']}' is a scalar, and Triton's TensorRT backend serves none.",
            "Give it the shape [1] in the model and build again, or lay out the ONNX graph with --onnx.",
        )
    return ["dims: [1]  # a scalar"]
