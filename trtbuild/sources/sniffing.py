"""What a file holds, judged by its content."""

import mmap
import re
from pathlib import Path
from typing import IO

_HEAD_BYTES = 1 << 16
_TABLE_MAGIC = bytes.fromhex("57fb808b247547db")  # ends a checkpoint's index
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_HDF5_END_ADDRESS = {0: 40, 1: 44, 2: 28, 3: 28}  # by superblock version
_TORCH_LEGACY_MAGIC = bytes.fromhex("8a0a6cfc9c46f9206aa85019")
_MAGIC = (
    (0, b"version https://git-lfs", "lfs"),
    (0, b"/annex/objects/", "annex"),
    (0, b"\x1f\x8b", "tar"),
    (0, b"BZh", "tar"),
    (0, b"\xfd7zXZ", "tar"),
    (0, b"\x28\xb5\x2f\xfd", "tar"),
    (257, b"ustar", "tar"),
    (0, b"7z\xbc\xaf", "archive"),
    (0, b"Rar!", "archive"),
    (4, b"TFL3", "tflite"),
    (4, b"ORTM", "ort"),
    (4, b"ET12", "executorch"),
    (0, b"ftrt", "plan"),
    (0, b"ptrt", "plan"),
    (0, b"vtrt", "plan"),
    (0, b"GGUF", "gguf"),
    (0, b"\x93NUMPY", "numpy"),
    (0, b"\x89PNG", "image"),
    (0, b"\xff\xd8\xff", "image"),
)
_TEXTS = (
    (r"(?is)\A\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)*<(!doctype html|html|head|body|script|meta)", "html"),
    (r"\A\s*(<\?xml[^>]*>\s*)?<net\b", "openvino"),
    (r"\A\s*(<\?xml[^>]*>\s*)?<Error>", "html"),
    (r"(?m)^model_checkpoint_path\s*:", "checkpoint-state"),
    (r"(?m)^(saved_model_schema_version|meta_graphs)\b", "saved-model"),
    (r"(?m)^(meta_info_def|graph_def)\s*:?\s*\{", "meta-graph"),
    (r"(?m)^\s*(ir_version\s*:|<\s*ir_version)", "onnx-text"),
    (r"(?ms)^\s*node\s*:?\s*\{.*?\bop\s*:", "graph"),
    (r"(?ms)^\s*layers?\s*:?\s*\{.*?\b(top|bottom)\s*:", "caffe"),
    (r"(?m)^\[(net|convolutional)\]", "darknet"),
    (r'(?s)\A\s*\{.*"(modelTopology|weightsManifest)"', "tfjs"),
    (r'(?s)\A\s*\{.*"class_name"', "keras-json"),
)


def sniff(path: Path) -> str:
    """A word for the content: a kind that can be read, a key of `refusals.WRONG`, or "cut:" and a kind."""
    size = path.stat().st_size
    if not size:
        return "empty"
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        for offset, magic, word in _MAGIC:
            if head.startswith(magic, offset):
                return word
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return _zip(path)
        if head.startswith(_HDF5_MAGIC):
            return _hdf5(path, head, size)
        if head[:1] == b"\x80" and head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05"):
            return _pickle(file, head)
        if head[8:10] == b'{"' and b'"data_offsets"' in head:
            return "safetensors"
        file.seek(max(0, size - len(_TABLE_MAGIC)))
        if file.read() == _TABLE_MAGIC:
            return "checkpoint-table"
        if is_text(head):
            text = head.decode("utf-8-sig", errors="replace")
            return next((word for pattern, word in _TEXTS if re.search(pattern, text)), "text")
        return _protobuf(file, size) if any(head) else "zeros"


def is_text(head: bytes) -> bool:
    return not re.search(rb"[\x00-\x08\x0e-\x1a]", head)


def contains(path: Path, *needles: bytes) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return any(data.find(needle) >= 0 for needle in needles)


def _protobuf(file: IO[bytes], size: int) -> str:
    from trtbuild.sources.protobufs import classify

    word, whole = classify(file, size)
    if word in ("onnx", "graph", "meta-graph", "saved-model") and not whole:
        return f"cut:{word}"
    return word if word and (whole or word == "caffe") else "unknown"


def _hdf5(path: Path, head: bytes, size: int) -> str:
    at = _HDF5_END_ADDRESS.get(head[8] if size > 8 else 0, 40)
    if size < at + 8 or int.from_bytes(head[at : at + 8], "little") > size:
        return "cut:hdf5"
    if contains(path, b"model_config"):
        return "keras"
    return "keras-weights" if contains(path, b"layer_names", b"keras_version", b"vars\0") else "hdf5"


def _zip(path: Path) -> str:
    import io
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            inner = {name.partition("/")[2]: name for name in names}
            if "config.json" in names and any(name.startswith("model.weights.") for name in names):
                return "keras"
            if "archive_format" in inner or "serialized_exported_program.json" in names:
                return "exported-program"
            if "constants.pkl" in inner and "data.pkl" in inner:
                return "torchscript"
            if "data.pkl" in inner:
                return _torch_pickle(io.BytesIO(archive.read(inner["data.pkl"])))
    except (zipfile.BadZipFile, zlib.error, EOFError):
        return "cut:zip"
    except RuntimeError:  # encrypted, or packed by an unknown method
        return "zip"
    return "numpy" if names and all(name.endswith(".npy") for name in names) else "zip"


def _pickle(file: IO[bytes], head: bytes) -> str:
    if _TORCH_LEGACY_MAGIC not in head[:32]:
        return "pickle"
    file.seek(0)
    return _torch_pickle(file, pickles=4)  # the magic number, the protocol, system facts, then the object


def _torch_pickle(file: IO[bytes], pickles: int = 1) -> str:
    """Read the pickle's opcodes, without running them: every nn.Module has a `_parameters` attribute."""
    import pickletools

    try:
        for _ in range(pickles):
            if any(argument == "_parameters" for _, argument, _ in pickletools.genops(file)):
                return "torch-module"
    except ValueError:
        return "cut:pickle"
    return "state-dict"
