"""Load a Keras file with the Keras that wrote it, after checking that loading runs nothing from it."""

import importlib
import importlib.util
import json
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from trtbuild.errors import ConfigError, ModelError, listed, missing_extra, suggest
from trtbuild.sources.refusals import AGAIN, SAVE_KERAS, untrusted
from trtbuild.sources.request import Request, first_line
from trtbuild.sources.tf import vetting

_KEY = ("model", "custom_objects")
_OWN_MODULES = re.compile(
    r"(tf_|tensorflow\.(python\.)?)?keras(\.src)?(\.(layers|models|ops|activations|initializers|regularizers"
    r"|constraints|engine|backend|dtype_policies|mixed_precision|quantizers|random|losses|metrics|optimizers"
    r"|legacy\.(layers|backend))(\.\w+)*)?"
)
_RUNS_CODE = {
    "__lambda__": "a function is stored as Python bytecode",
    "TorchModuleWrapper": "a TorchModuleWrapper holds a pickle",
    "TFSMLayer": "a TFSMLayer loads another model",
    "JaxLayer": "a JaxLayer names Python functions",
    "FlaxLayer": "a FlaxLayer names Python functions",
}
_NOT_ARITHMETIC = re.compile(
    r"(^|\.)(io|data|summary|gfile|print|Print|py_func\w*|numpy_function|load_\w+)(\.|$)"
)
_KERAS_OPS = ("numpy", "nn", "math", "core", "image", "linalg")


def read(request: Request) -> tuple[Any, Any]:
    """The model, and the Keras package that it belongs to."""
    path = request.path
    try:
        version, config, risks = _describe(path)
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise ModelError(f"{path} is truncated or damaged.", AGAIN, details=[first_line(error)]) from error
    keras = _package(version)
    custom = {name: _import(name, target) for name, target in request.custom_objects.items()}
    if not request.trust_code:
        if risks := risks + list(_risks(config, custom)):
            raise untrusted(str(path), risks)
        if foreign := _foreign(config, custom):
            raise _needs_custom_objects(foreign)
    if h5py.is_hdf5(path) and not version.startswith(("1", "2")):
        custom = _operations(config, keras) | custom
    try:
        return _load(keras, path, custom | _registered_names(config, custom), request.trust_code), keras
    except Exception as error:
        unknown = (
            r"(?:Unknown [\w ]+: ?|Could not locate \w+ |Cannot deserialize object of type )['`]?([\w>.]*\w)"
        )
        if missing := re.findall(unknown, str(error)):
            raise _needs_custom_objects(missing[-1:]) from error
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


def _objects(config: Any) -> Iterator[dict[str, Any]]:
    """Every serialized object that loading without compiling builds."""
    pending = [config]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += item
        elif isinstance(item, dict):
            pending += [value for key, value in item.items() if key != "compile_config" or item is not config]
            if "class_name" in item:
                yield item


def _names(item: dict[str, Any]) -> list[str]:
    """The names under which Keras looks the object up; the first is the one that a user would give."""
    own = item.get("config") if item["class_name"] == "function" else item["class_name"]
    registered = item.get("registered_name")
    return [
        str(own).rpartition(">")[2],
        str(own),
        *([str(registered)] if registered not in (None, "function") else []),
    ]


def _risks(config: Any, custom: dict[str, Any]) -> Iterator[str]:
    for item in _objects(config):
        kind = str(item["class_name"]).rpartition(">")[2]
        settings = item["config"] if isinstance(item.get("config"), dict) else {}
        layer = f"the layer '{settings.get('name', '?')}'"
        if kind in _RUNS_CODE:
            yield _RUNS_CODE[kind]
        elif kind == "Lambda" and not _calls_only(settings, custom):
            yield f"{layer} is a Lambda, which holds Python bytecode or names any Python function"
        elif kind.endswith("OpLambda") and not _is_arithmetic(str(settings.get("function"))):
            yield f"{layer} calls tf.{settings.get('function')}"
        elif kind == "ClassMethod" and not _is_tensor_method(
            settings.get("cls_symbol"), settings.get("method_name")
        ):
            yield f"{layer} calls tf.{settings.get('cls_symbol')}.{settings.get('method_name')}"
        elif kind == "TensorFlowOpLayer" and vetting.is_harmful(str(settings.get("node_def", {}).get("op"))):
            yield f"{layer} holds the operator {settings['node_def']['op']}"
        elif isinstance(settings.get("vocabulary"), str):
            yield f"{layer} reads the file {settings['vocabulary']}"


def _calls_only(settings: dict[str, Any], custom: dict[str, Any]) -> bool:
    """Whether a Lambda's functions are all ones that the config itself supplies."""
    functions = [settings.get("function")]
    for extra in ("output_shape", "mask"):
        if settings.get(f"{extra}_type", "raw") != "raw":
            functions.append(settings.get(extra))
    named = [
        f.get("config") if isinstance(f, dict) and f.get("class_name") == "function" else f for f in functions
    ]
    stored = "lambda" in (settings.get(f"{part}_type") for part in ("function", "output_shape", "mask"))
    return not stored and all(isinstance(name, str) and name in custom for name in named)


def _is_arithmetic(symbol: str) -> bool:
    """Keras makes these layers only for functions that dispatch on tensors, but would load any symbol."""
    from tensorflow.python.util import dispatch, tf_export

    function = tf_export.get_symbol_from_name(symbol)
    harmful = _NOT_ARITHMETIC.search(symbol) or vetting.is_harmful(symbol.rpartition(".")[2])
    return not harmful and (function is None or hasattr(function, dispatch.FALLBACK_DISPATCH_ATTR))


def _is_tensor_method(owner: Any, method: Any) -> bool:
    return owner == "RaggedTensor" and str(method).startswith("from_")


def _foreign(config: Any, custom: dict[str, Any]) -> list[str]:
    """The objects for which Keras would import a module that the file names."""
    found = []
    for item in _objects(config):
        module, names = item.get("module"), _names(item)
        builtin = module == "builtins" and item["class_name"] == "function"  # Keras only looks these up
        if (
            module
            and not builtin
            and not _OWN_MODULES.fullmatch(str(module))
            and not custom.keys() & set(names)
        ):
            found.append(names[0])
    return list(dict.fromkeys(found))


def _registered_names(config: Any, custom: dict[str, Any]) -> dict[str, Any]:
    """The custom objects again, under the `package>Name` that the file may know them by."""
    groups = (_names(item) for item in _objects(config))
    return {alias: custom[name] for names in groups for name in names if name in custom for alias in names}


def _operations(config: Any, keras: Any) -> dict[str, Any]:
    """Keras 3 writes `keras.ops` into .h5 files, but does not look for them when it reads one."""
    wanted = {
        item["class_name"] for item in _objects(config) if not hasattr(keras.layers, str(item["class_name"]))
    }
    modules = [importlib.import_module(f"keras.src.ops.{name}") for name in _KERAS_OPS]
    found = {
        name: getattr(module, name, None) for module in modules for name in wanted if hasattr(module, name)
    }
    return {
        name: cls for name, cls in found.items() if isinstance(cls, type) and issubclass(cls, keras.Operation)
    }


def _needs_custom_objects(names: list[str]) -> ConfigError:
    plain = names[0].rpartition(">")[2]
    return ConfigError(
        f"The model uses {listed(names)}, which Keras does not define.",
        f"Say where each is defined, with model.custom_objects: {{{plain}: 'layers.py:{plain}'}}",
        key=_KEY,
    )


def _import(name: str, target: str) -> Any:
    place, _, attribute = target.rpartition(":")
    try:
        found = _run_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
    except Exception as error:
        raise ConfigError(
            f"{place} cannot be imported: {type(error).__name__}: {first_line(error)}", key=(*_KEY, name)
        ) from error
    for part in attribute.split("."):
        if not hasattr(found, part):
            public = [each for each in dir(found) if not each.startswith("_")]
            raise ConfigError(
                f"{place} does not define '{attribute}'.", suggest(part, public), key=(*_KEY, name)
            )
        found = getattr(found, part)
    return found


def _run_file(path: Path) -> Any:
    """Run a file as a module. It may import its neighbours, and is listed for AutoGraph to find its source."""
    spec = importlib.util.spec_from_file_location(f"custom_objects_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    spec.loader.exec_module(module)
    return module


def _load(keras: Any, path: Path, custom: dict[str, Any], trusted: bool) -> Any:
    """Keras' public loader goes by the file's suffix; the two behind it go by content."""
    keras.backend.clear_session()
    legacy = "legacy.saving.legacy_h5_format" if keras.__name__ == "keras" else "saving.legacy.hdf5_format"
    if h5py.is_hdf5(path):
        reader = importlib.import_module(f"{keras.__name__}.src.{legacy}")
        scope = importlib.import_module(f"{keras.__name__}.src.saving.serialization_lib").SafeModeScope
        with scope(not trusted):
            return reader.load_model_from_hdf5(str(path), custom_objects=custom, compile=False)
    reader = importlib.import_module(f"{keras.__name__}.src.saving.saving_lib")
    if path.is_dir() or path.suffix == ".keras":
        return reader.load_model(str(path), custom, compile=False, safe_mode=not trusted)
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copyfile(path, Path(folder, "model.keras"))
        return reader.load_model(str(copy), custom, compile=False, safe_mode=not trusted)
