"""The file that TensorRT's calibrators wrote: a header, then `name: scale` with the float's bits in hex."""

import math
import re
import struct
from pathlib import Path

from trtbuild.config.text import decode
from trtbuild.errors import ConfigError
from trtbuild.graph import Tensor, source_name
from trtbuild.ops import COPIERS
from trtbuild.precision.formats import INT8
from trtbuild.profiles import match_name

KEY = ("precision", "calibration_cache")
_HEADER = re.compile(r"TRT-\d+-\w+")
_ENTRY = re.compile(r"(.+?)\s*:\s*([0-9a-fA-F]{1,8})")
_LARGEST_FILE = 64 << 20
_REMEDY = "Give the file that trtexec's --calib or a calibrator's write_calibration_cache wrote."


def read_limits(path: Path) -> dict[str, float]:
    """Each tensor's range."""
    if not path.is_file() or path.stat().st_size > _LARGEST_FILE:
        raise ConfigError(f"{path} is not a file of at most {_LARGEST_FILE >> 20} MiB.", _REMEDY, key=KEY)
    lines = [
        (n, line.strip()) for n, line in enumerate(decode(path.read_bytes()).splitlines(), 1) if line.strip()
    ]
    if not lines or not _HEADER.fullmatch(lines[0][1]):
        message = f"{path} is not a calibration cache: it does not start like TRT-8601-EntropyCalibration2."
        raise ConfigError(message, _REMEDY, key=KEY)
    limits = {}
    for number, line in lines[1:]:
        entry = _ENTRY.fullmatch(line)
        scale = struct.unpack(">f", bytes.fromhex(entry[2].zfill(8)))[0] if entry else math.nan
        if not entry or not 0 <= scale < math.inf or (scale and len(entry[2]) < 8):
            raise ConfigError(
                f"Line {number} of {path} is not a name and a scale: {line!r:.60}.", _REMEDY, key=KEY
            )
        limits[entry[1]] = scale * INT8.highest
    return limits


def limit_of(tensor: Tensor, limits: dict[str, float]) -> float | None:
    """A rewrite may have put a node that only moves values between the cache's tensor and the layer."""
    while not (name := match_name(tensor.name, limits) or match_name(source_name(tensor.name), limits)):
        if tensor.producer is None or tensor.producer.op not in COPIERS:
            return None
        tensor = tensor.producer.inputs[0]
    return limits[name]
