"""Operators that ONNX Runtime had before the standard took them over."""

from trtbuild.rewrite.site import Results, Site

STANDARD_SINCE = {"GridSample": 16, "Trilu": 14}
_MODES_RENAMED = 20


def standard(site: Site) -> Results:
    mode = site.attrs.get("mode")
    is_renamed = mode and site.context.model.opset >= _MODES_RENAMED
    return site.again(site.inputs(), mode=str(mode).removeprefix("bi") if is_renamed else mode)
