"""A Hugging Face model in the child: export it, and run it as the reference."""

import functools
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from trtbuild import graph
from trtbuild.around import class_names
from trtbuild.config import dims
from trtbuild.errors import ConfigError, Error, ModelError, listed
from trtbuild.shapes import notes
from trtbuild.sources.hf import decoders, interface, loading, tasks
from trtbuild.sources.hf.interface import Interface
from trtbuild.sources.pytorch import module as modules
from trtbuild.sources.pytorch.examples import Examples
from trtbuild.sources.pytorch.loaded import LoadedTorch, to_numpy
from trtbuild.sources.request import Conversion, Feed, SourceSpec, first_line


def interface_of(request: SourceSpec) -> Interface:
    return _interface(loading.network(request), request.part)


@functools.lru_cache(1)
def _interface(network: loading.Network, part: str | None) -> Interface:
    try:
        if part:
            found = interface.encoder(network) if part == "encoder" else decoders.after_an_encoder(network)
        elif network.task == tasks.GENERATION:
            found = decoders.causal(network)
        elif network.config.is_encoder_decoder and network.module.can_generate():
            message = "The model has an encoder and a decoder, which are built as two parts."
            raise ConfigError(message, f"Set model.task: {network.task}.", key=("model",))
        else:
            found = interface.whole(network)
        return _without_random_outputs(found)
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise ModelError(
            f"{network.title} cannot run the model for {network.task}.",
            "Set model.task if it is for another. If it needs other inputs, wrap it in a torch module.",
            details=[first_line(error)],
        ) from error


def _without_random_outputs(found: Interface) -> Interface:
    """The library fills weights that are missing with random numbers. NaN shows where those end up."""
    network = found.network
    if not network.missing:
        return found
    with torch.no_grad():
        for name in network.missing:
            network.module.get_parameter(name).fill_(torch.nan)
        outputs = found.call(found.example({}))
        for name in network.missing:
            network.module.get_parameter(name).zero_()
    random = [name for name, tensor in outputs.items() if tensor.isnan().any()]
    if next(iter(outputs)) in random:
        raise ModelError(
            f"The files lack weights that {network.task} needs, so its results would be random.",
            "Give a model that was trained for it, or set model.task to what this one is for.",
            details=[listed(network.missing)],
        )
    return replace(found, call=lambda feed: {k: v for k, v in found.call(feed).items() if k not in random})


@dataclass
class LoadedHuggingFace(LoadedTorch):
    def convert(self, target: Path) -> Conversion:
        return replace(super().convert(target), notes=[f"for {interface_of(self.request).network.task}"])

    def rename(self, model: graph.Model) -> None:
        super().rename(model)
        found = interface_of(self.request)
        for tensor in model.graph.inputs:
            pairs = zip(tensor.shape or (), found.shapes[self.inputs[tensor.name]], strict=True)
            tensor.shape = [size if isinstance(size, int) else name for size, name in pairs]
        labels = getattr(found.network.config, "id2label", None)
        if labels and found.network.task.endswith(("classification", "detection", "segmentation")):
            notes.write(model, class_names.KEY, labels)

    def generate(self, prompt: Feed, for_the_encoder: Feed, count: int) -> graph.Array:
        ours, theirs = (
            {name: torch.tensor(x) for name, x in feed.items()} for feed in (prompt, for_the_encoder)
        )
        try:
            return to_numpy(decoders.generate(interface_of(self.request).network, ours, theirs, count))
        except MemoryError:
            raise
        except Exception as error:
            raise ModelError(
                f"{self.title} cannot generate with the model.", details=[first_line(error)]
            ) from error


def load(request: SourceSpec) -> LoadedHuggingFace:
    found = interface_of(request)
    if request.constants:
        raise ConfigError("A Hugging Face model's inputs cannot be frozen.", "Remove it.", key=("constants",))
    example = found.example(_example_sizes(found, request))
    varying = {
        name: [axis for axis, size in enumerate(wanted.dims) if size is None]
        if (wanted := request.wanted(name))
        else []
        for name in example
    }
    try:
        with torch.no_grad():
            result = found.call(example)
    except MemoryError:
        raise
    except Exception as error:
        raise ModelError(
            f"{found.network.title} cannot run the model at the sizes to tune for.",
            "Correct `dims`, or set model.task.",
            details=[first_line(error)],
        ) from error
    export = functools.partial(_export, found, Examples(example, varying, result, []), request)
    title = found.network.title
    return LoadedHuggingFace(
        request, found.types, list(result), found.call, export, found.warnings, title=title
    )


def _example_sizes(found: Interface, request: SourceSpec) -> dict[str, int]:
    """Near opt, but above 1 where they vary, and with a mask that covers the past."""
    sizes = {
        axis: size
        for name, shape in found.shapes.items()
        for axis, size in zip(shape, request.examples.get(name, ()), strict=False)
        if isinstance(axis, str)
    }
    if found.longest and dims.PAST in sizes:
        sizes[dims.SEQUENCE] = min(sizes[dims.SEQUENCE], found.longest - sizes[dims.PAST])
    return sizes


def _export(
    found: Interface, examples: Examples, request: SourceSpec, target: Path, opset: int
) -> tuple[str, list[str]]:
    module = found.network.module
    flat = modules.Flat(module, found.call, list(examples.tensors)).eval()
    experts = getattr(found.network.config, "_experts_implementation", None)
    # The other forms of a mixture of experts sort the tokens by the data, which is no one graph.
    with suppress(ValueError, AttributeError):
        module.set_experts_implementation("batched_mm")
    try:
        return modules.export(flat, examples, request.handlers, target, opset)
    finally:
        with suppress(ValueError, AttributeError):
            module.set_experts_implementation(experts)
