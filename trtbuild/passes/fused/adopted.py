"""Operators that ONNX Runtime had before the standard took them over."""

from trtbuild.passes.fused.call import Call, Results

STANDARD_SINCE = {"GridSample": 16, "Trilu": 14}
_MODES_RENAMED = 20


def standard(call: Call) -> Results:
    attrs = dict(call.fused.attrs)
    if "mode" in attrs and call.model.opset >= _MODES_RENAMED:
        attrs["mode"] = attrs["mode"].removeprefix("bi")
    return [call.op(call.fused.op, *call.fused.inputs, **attrs)]
