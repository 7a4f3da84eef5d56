"""Which release of Triton loads a plan or a graph. docs/triton.md names the sources of both tables."""

from trtbuild.graph.versions import Versions
from trtbuild.target.description import Version, version_of

# Other releases may have the same TensorRT.
_WITH_TENSORRT: dict[Version, str] = {
    (8, 6, 1): "23.05 to 24.01", (8, 6, 3): "24.02 to 24.04", (10, 0, 1): "24.05", (10, 1, 0): "24.06",
    (10, 2, 0): "24.07", (10, 3, 0): "24.08", (10, 4, 0): "24.09", (10, 6, 0): "24.11", (10, 7, 0): "24.12",
    (10, 8, 0): "25.01 and 25.02", (10, 9, 0): "25.03", (10, 11, 0): "25.06", (10, 13, 3): "25.10",
    (10, 14, 1): "25.12",
}  # fmt: skip
# The first release whose ONNX Runtime reads up to this IR version and opset.
_READS = (
    ("23.05", 9, 19), ("24.04", 9, 20), ("24.05", 10, 21), ("25.03", 10, 22), ("25.08", 11, 23),
    ("26.02", 13, 25), ("26.07", 13, 26),
)  # fmt: skip
_LAST_KNOWN = "26.08"
_HOW_TO_CHECK = "`printenv TRT_VERSION` in a Triton image shows its TensorRT."


def for_plan(tensorrt: str | None) -> list[str]:
    if releases := _WITH_TENSORRT.get(version_of(tensorrt or "")[:3]):
        return [f"TensorRT {tensorrt} goes with Triton {releases}.", _HOW_TO_CHECK]
    return [
        f"trtbuild knows of no Triton release with TensorRT {tensorrt}.",
        f"{_HOW_TO_CHECK} If none has this one, build in the TensorRT container of your Triton's month.",
    ]


def for_graph(versions: Versions) -> list[str]:
    needs = f"IR version {versions.ir} and opset {versions.opset}"
    for release, ir, opset in _READS:
        if versions.ir <= ir and versions.opset <= opset:
            return [f"Triton {release} and later read {needs}."]
    return [f"No Triton up to {_LAST_KNOWN} reads {needs}. Export the model at an older opset."]
