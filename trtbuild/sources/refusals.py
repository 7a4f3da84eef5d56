"""What to say about a file that is not a model that can be built."""

from pathlib import Path

from trtbuild.errors import ModelError

ACCEPTED = (
    "trtbuild reads ONNX, TensorFlow (a frozen graph, a checkpoint, a SavedModel), Keras (.h5, .keras) "
    "and PyTorch (an exported program, TorchScript)."
)
AGAIN = "Copy, download or export the model again."
EXPORT_TORCH = (
    "Build the module in Python, load these weights into it, and save it with "
    "torch.export.save(torch.export.export(module.eval(), example_inputs), 'model.pt2'); "
    "or pass the module itself: trtbuild.build({'model': module, 'profiles': [...]})."
)
SAVE_KERAS = (
    "Build the model in Python, call model.load_weights() on this file, then model.save('model.keras'); "
    "or pass the model itself: trtbuild.build({'model': model})."
)
_UNPACK = "Unpack it, and point model.path at the model inside."
_ORIGINAL = "Point model.path at the model that it was made from, or convert it to ONNX first."

WRONG = {
    "empty": ("is empty", AGAIN),
    "zeros": ("begins with nothing but zero bytes, as an unfinished download does", AGAIN),
    "lfs": ("is a Git LFS pointer, not the file itself", "Run `git lfs pull` in its repository."),
    "annex": ("is a git-annex pointer, not the file itself", "Run `git annex get` on it."),
    "html": (
        "is an HTML page or a server's error, not a model",
        "Download it again from the link to the raw file, logged in if the site asks for that.",
    ),
    "zip": ("is a zip archive, not a model", _UNPACK),
    "tar": ("is a tar archive or a compressed file, not a model", _UNPACK),
    "archive": ("is a 7z or RAR archive, not a model", _UNPACK),
    "tflite": (
        "is a TFLite (LiteRT) model, which trtbuild does not read",
        "Use the model that it was made from, or run: "
        "python -m tf2onnx.convert --tflite FILE --output model.onnx",
    ),
    "caffe": ("is a Caffe model, which trtbuild does not read", "Convert it to ONNX first."),
    "darknet": ("is a Darknet configuration, which trtbuild does not read", "Convert it to ONNX first."),
    "coreml": ("is a Core ML model, which trtbuild does not read", _ORIGINAL),
    "openvino": ("is an OpenVINO model, which trtbuild does not read", _ORIGINAL),
    "tfjs": ("is a TensorFlow.js model, which trtbuild does not read", _ORIGINAL),
    "ort": ("is in ONNX Runtime's own .ort format, which trtbuild does not read", _ORIGINAL),
    "executorch": ("is an ExecuTorch program, which trtbuild does not read", _ORIGINAL),
    "gguf": ("is a GGUF file, which holds weights but no graph", _ORIGINAL),
    "plan": (
        "is a TensorRT engine (a serialized plan), which cannot be built again",
        "Give the model that it was built from; or, to `inspect`, the build's folder.",
    ),
    "safetensors": ("is a safetensors file, which holds weights but no graph", EXPORT_TORCH),
    "state-dict": ("is a PyTorch state_dict or training checkpoint: weights, but no graph", EXPORT_TORCH),
    "keras-weights": ("is a Keras weights-only file: it holds no architecture", SAVE_KERAS),
    "keras-json": (
        "is a Keras architecture in JSON, without its weights",
        "Load it with model_from_json(), call load_weights(), then model.save('model.keras').",
    ),
    "hdf5": ("is an HDF5 file that holds no Keras model", ACCEPTED),
    "pickle": (
        "is a Python pickle, which trtbuild does not load",
        "Load it yourself, and export the model as ONNX, a SavedModel, .keras or .pt2.",
    ),
    "numpy": ("holds NumPy arrays, not a model", "Sample inputs go in data.path."),
    "image": ("is an image, not a model", "Sample inputs go in data.path."),
    "tensor": ("is a single ONNX tensor, not a model", ACCEPTED),
    "onnx-text": (
        "is an ONNX model in text form",
        "Save it in binary form: onnx.save(onnx.load(FILE), 'model.onnx').",
    ),
    "text": ("is a text file, not a model", ACCEPTED),
    "unknown": ("is not in any model format that trtbuild knows, or is damaged", ACCEPTED),
}
_CUT = {
    "onnx": "an ONNX model",
    "graph": "a TensorFlow graph",
    "meta-graph": "a TensorFlow .meta graph",
    "saved-model": "a SavedModel",
    "hdf5": "an HDF5 file",
    "zip": "a zip archive (as .keras and PyTorch files are)",
    "pickle": "a PyTorch file",
}


def refusal(path: Path, word: str) -> ModelError:
    """The error for a file in which `sniff` found `word`."""
    if word.startswith("cut:"):
        return ModelError(f"{path} begins as {_CUT[word[4:]]}, but is truncated or damaged.", AGAIN)
    what, remedy = WRONG.get(word, WRONG["unknown"])
    return ModelError(f"{path} {what}.", remedy)


def untrusted(name: str, found: list[str], otherwise: str = "") -> ModelError:
    return ModelError(
        f"Reading {name} would run code from it.",
        f"If you trust its author, set model.trust_code: true. {otherwise}".strip(),
        details=list(dict.fromkeys(found))[:8],
    )
