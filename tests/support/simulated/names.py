"""The names in the real bindings of each supported TensorRT, and objects that have no others."""

import csv
import enum
from pathlib import Path

with Path(__file__).with_name("tensorrt-api-names.tsv").open() as _file:
    _ROWS = list(csv.DictReader(_file, delimiter="\t"))

RELEASES = {"8.6": "8.6.1", "10.16": "10.16.1.11", "11.4": "11.4.0.1", "rtx-1.7": "1.7.1.116"}
NAMES = {column: {row["name"] for row in _ROWS if row[column] == "y"} for column in RELEASES}


class Real:
    """Named after a TensorRT class. Its public attributes exist only where that release has them."""

    _names: set = frozenset()

    def _require(self, attribute):
        if not attribute.startswith("_") and f"{type(self).__name__}.{attribute}" not in self._names:
            raise AttributeError(f"this release has no {type(self).__name__}.{attribute}")

    def __getattribute__(self, attribute):
        if not attribute.startswith("_"):
            self._require(attribute)
        return object.__getattribute__(self, attribute)

    def __setattr__(self, attribute, value):
        self._require(attribute)
        object.__setattr__(self, attribute, value)


def enumeration(column, name):
    members = sorted(entry.split(".")[1] for entry in NAMES[column] if entry.startswith(f"{name}."))
    values = [1 << bit if name == "EngineInvalidityDiagnostics" else bit for bit in range(len(members))]
    return enum.IntEnum(name, dict(zip(members, values, strict=True)))
