"""Load a Keras file with the Keras that wrote it, after checking that loading runs nothing from it."""

import importlib
import importlib.util
import inspect
import json
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from trtbuild.errors import ConfigError, ModelError, listed, missing_extra
from trtbuild.sources.refusals import AGAIN, SAVE_KERAS, untrusted
from trtbuild.sources.request import SourceSpec, first_line
from trtbuild.sources.tf import custom_code, keras_config

_KEY = ("model", "custom_objects")
# Keras' own layers that `keras.layers` does not list.
_UNLISTED = re.compile(
    r"Functional|Sequential|Model|\w+Op(Lambda|Layer)|Instance\w+|ClassMethod|Add(Loss|Metric)"
)
_KERAS_OPS = ("numpy", "nn", "math", "core", "image", "linalg")


def read(request: SourceSpec) -> tuple[Any, Any]:
    """The model, and the Keras package that it belongs to."""
    path = request.path
    try:
        version, config, risks = _describe(path)
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise ModelError(f"{path} is truncated or damaged.", AGAIN, details=[first_line(error)]) from error
    keras = _package(version)
    custom = custom_code.imported(request.custom_objects, keras)
    if not request.trust_code:
        if risks := risks + list(keras_config.risks_in(config, custom)):
            raise untrusted(str(path), risks)
        if foreign := keras_config.foreign(config, custom):
            raise _needs_custom_objects(foreign)
    if h5py.is_hdf5(path) and not version.startswith(("1", "2")):
        custom = _operations(config, keras) | custom
    try:
        return _load(keras, path, custom | _registered_names(config, custom), request.trust_code), keras
    except Exception as error:
        unknown = (
            r"(?:Unknown [\w ]+: ?|Could not locate \w+ |Cannot deserialize object of type )['`]?([\w>.]*\w)"
        )
        if missing := _unknown_layers(config, keras, custom) or re.findall(unknown, str(error))[-1:]:
            raise _needs_custom_objects(missing) from error
        cause = str(error).rpartition("Exception encountered")[2].lstrip(": ")
        raise ModelError(
            f"Keras {keras.__version__} cannot load {path}, which Keras {version} wrote.",
            "Load it where it was trained, and export it as a SavedModel.",
            details=[" ".join(cause.split())[:300]],
        ) from error


def _describe(path: Path) -> tuple[str, Any, list[str]]:
    """The version of Keras that wrote the file, the model's config, and what is unsafe in its weights."""
    if path.is_dir():
        metadata, config = (
            json.loads((path / name).read_bytes()) for name in ("metadata.json", "config.json")
        )
        with h5py.File(path / "model.weights.h5") as weights:
            return metadata["keras_version"], config, list(_outside(weights))
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            if "model_config" not in file.attrs:
                raise ModelError(
                    f"{path} is a Keras weights-only file: it holds no architecture.", SAVE_KERAS
                )
            version = file.attrs.get("keras_version", "2")
            text = version.decode() if isinstance(version, bytes) else str(version)
            return text, json.loads(file.attrs["model_config"]), list(_outside(file))
    with zipfile.ZipFile(path) as archive:
        metadata, config = (json.loads(archive.read(name)) for name in ("metadata.json", "config.json"))
        if "model.weights.h5" not in archive.namelist():
            return (
                metadata["keras_version"],
                config,
                ["its weights are in a .npz file, which may hold pickles"],
            )
        with archive.open("model.weights.h5") as stream, h5py.File(stream) as weights:
            return metadata["keras_version"], config, list(_outside(weights))


def _outside(file: Any) -> Iterator[str]:
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    for name, link in links.items():
        item = file[name] if isinstance(link, h5py.HardLink) else None
        stored_outside = isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)
        if stored_outside or isinstance(link, h5py.ExternalLink):
            yield f"the weight '{name}' is read from another file"


def _package(version: str) -> Any:
    name = "tf_keras" if version.startswith(("1", "2")) else "keras"
    if importlib.util.find_spec(name) is None:
        raise missing_extra(f"{name}, which reads the files of Keras {version},", "tf")
    return importlib.import_module(name)


def _registered_names(config: Any, custom: dict[str, Any]) -> dict[str, Any]:
    """The custom objects again, under the `package>Name` that the file may know them by."""
    groups = (keras_config.names_of(item) for item in keras_config.objects(config))
    return {alias: custom[name] for names in groups for name in names if name in custom for alias in names}


def _operations(config: Any, keras: Any) -> dict[str, Any]:
    """Keras 3 writes `keras.ops` into .h5 files, but does not look for them when it reads one."""
    wanted = {
        item["class_name"]
        for item in keras_config.objects(config)
        if not hasattr(keras.layers, str(item["class_name"]))
    }
    modules = [importlib.import_module(f"keras.src.ops.{name}") for name in _KERAS_OPS]
    found = {
        name: getattr(module, name, None) for module in modules for name in wanted if hasattr(module, name)
    }
    return {
        name: cls for name, cls in found.items() if isinstance(cls, type) and issubclass(cls, keras.Operation)
    }


def _unknown_layers(config: Any, keras: Any, custom: dict[str, Any]) -> list[str]:
    layers = [
        item
        for item in keras_config.objects(config)
        if isinstance(item.get("config"), dict) and "trainable" in item["config"]
    ]
    known = {*dir(keras.layers), *custom}
    names = [keras_config.names_of(item)[0] for item in layers]
    return list(dict.fromkeys(name for name in names if name not in known and not _UNLISTED.fullmatch(name)))


def _needs_custom_objects(names: list[str]) -> ConfigError:
    plain = names[0].rpartition(">")[2]
    return ConfigError(
        f"The model uses {listed(names)}, which Keras does not define.",
        f"Say where each is defined, with model.custom_objects: {{{plain}: 'layers.py:{plain}'}}",
        key=_KEY,
    )


def _load(keras: Any, path: Path, custom: dict[str, Any], trusted: bool) -> Any:
    """Keras' public loader goes by the file's suffix; the two behind it go by content."""
    keras.backend.clear_session()
    legacy = "legacy.saving.legacy_h5_format" if keras.__name__ == "keras" else "saving.legacy.hdf5_format"
    if h5py.is_hdf5(path):
        reader = importlib.import_module(f"{keras.__name__}.src.{legacy}")
        scope = importlib.import_module(f"{keras.__name__}.src.saving.serialization_lib").SafeModeScope
        takes = inspect.signature(reader.load_model_from_hdf5).parameters
        options = {"safe_mode": not trusted} if "safe_mode" in takes else {}
        with scope(not trusted):
            return reader.load_model_from_hdf5(str(path), custom_objects=custom, compile=False, **options)
    reader = importlib.import_module(f"{keras.__name__}.src.saving.saving_lib")
    if path.is_dir() or path.suffix == ".keras":
        return reader.load_model(str(path), custom, compile=False, safe_mode=not trusted)
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copyfile(path, Path(folder, "model.keras"))
        return reader.load_model(str(copy), custom, compile=False, safe_mode=not trusted)
