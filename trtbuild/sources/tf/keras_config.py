"""Look through a Keras model's config for what loading it would run or import."""

import re
from collections.abc import Iterator
from typing import Any

from trtbuild.sources.tf import vetting

_OWN_MODULES = re.compile(
    r"(tf_|tensorflow\.(python\.)?)?keras(\.src)?(\.(layers|models|ops|activations|initializers|regularizers"
    r"|constraints|engine|backend|dtype_policies|mixed_precision|quantizers|random|losses|metrics|optimizers"
    r"|legacy\.(layers|backend))(\.\w+)*)?"
)
# Only these of `keras.applications`, whose functions download files.
_APPLICATION_LAYERS = re.compile(
    r"(tf_)?keras\.src\.applications\."
    r"(convnext\.(LayerScale|StochasticDepth)|inception_resnet_v2\.CustomScaleLayer)"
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


def objects(config: Any) -> Iterator[dict[str, Any]]:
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


def names_of(item: dict[str, Any]) -> list[str]:
    """The names under which Keras looks the object up; the first is the one that a user would give."""
    own = item.get("config") if item["class_name"] == "function" else item["class_name"]
    registered = item.get("registered_name")
    return [
        str(own).rpartition(">")[2],
        str(own),
        *([str(registered)] if registered not in (None, "function") else []),
    ]


def risks_in(config: Any, custom: dict[str, Any]) -> Iterator[str]:
    for item in objects(config):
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
    from trtbuild.sources.tf.compat import dispatch, tf_export

    function = tf_export.get_symbol_from_name(symbol)
    harmful = _NOT_ARITHMETIC.search(symbol) or vetting.is_harmful(symbol.rpartition(".")[2])
    return not harmful and (function is None or hasattr(function, dispatch.FALLBACK_DISPATCH_ATTR))


def _is_tensor_method(owner: Any, method: Any) -> bool:
    return owner == "RaggedTensor" and str(method).startswith("from_")


def foreign(config: Any, custom: dict[str, Any]) -> list[str]:
    """The objects for which Keras would import a module that the file names."""
    found = []
    for item in objects(config):
        module, names = item.get("module"), names_of(item)
        builtin = module == "builtins" and item["class_name"] == "function"  # Keras only looks these up
        if (
            module
            and not builtin
            and not _OWN_MODULES.fullmatch(str(module))
            and not _APPLICATION_LAYERS.fullmatch(f"{module}.{item['class_name']}")
            and not custom.keys() & set(names)
        ):
            found.append(names[0])
    return list(dict.fromkeys(found))
