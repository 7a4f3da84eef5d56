"""Keras 2 and 3: trace the model for inference, from a file in the child or from memory in the caller."""

import dataclasses
import inspect
import pickle
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from trtbuild.errors import ConfigError, ModelError, listed
from trtbuild.graph import Array
from trtbuild.profiles import match_name
from trtbuild.sources.request import Feed, Loaded, SourceSpec, first_line, unknown_name
from trtbuild.sources.tf import graphdef, grappler, keras_compat, keras_files, vetting
from trtbuild.sources.tf.loaded import LoadedGraph
from trtbuild.sources.tf.program import Program, hollow, strip_leftovers


def load(request: SourceSpec) -> Loaded:
    if request.in_memory:
        program = pickle.loads(request.path.read_bytes())  # written by `store`, in this build's own folder
    else:
        model, keras = keras_files.read(request)
        program = _traced(model, keras, request)
        _take_any_size(model, keras)
    roots = [*program.inputs.values(), *program.outputs.values()]
    vetting.require_known_operators(program.graph)
    strip_leftovers(program.graph)
    program.graph = hollow(grappler.inlined(program.graph, roots), program.weights)
    return LoadedGraph(program, request)


def _take_any_size(model: Any, keras: Any) -> None:
    """The layers can then answer for a size that the model's Input fixes and the profile frees."""
    for layer in model._flatten_layers():
        for each in (layer, getattr(layer, "_functional", None)):
            if isinstance(each, keras.Model) and getattr(each, "inputs", None):
                each.input_spec = None


def store(model: Any, request: SourceSpec) -> None:
    """Only the caller has the model's Python classes, so the child is sent its graph and weights."""
    package = next(
        c.__module__ for c in type(model).__mro__ if c.__module__.startswith(("keras.", "tf_keras."))
    )
    keras = sys.modules[package.partition(".")[0]]
    if (backend := keras.backend.backend()) != "tensorflow":
        raise ModelError(
            f"This Keras model runs on {backend}, and only one on TensorFlow can be taken from memory.",
            "Call model.save('model.keras'), and give that path.",
        )
    if not model.built:
        raise ModelError("The Keras model has no weights yet.", "Call it once, and load its weights.")
    request.path.write_bytes(pickle.dumps(dataclasses.replace(_traced(model, keras, request), native=None)))


def _traced(whole: Any, keras: Any, request: SourceSpec) -> Program:
    if getattr(whole, "inputs", None):
        model, input_names, output_names = _between_layers(whole, keras, request)
        call, specs = partial(_call_functional, model), _declared_specs(model, input_names)
    else:
        model, output_names = whole, []
        call, specs = partial(_call_subclassed, model), _given_specs(model, request)

    def serve(*tensors: Any) -> Any:
        return call(dict(zip(specs, tensors, strict=True)))

    try:
        with keras_compat.faithful_layers(keras):
            function = tf.function(serve).get_concrete_function(*specs.values())
    except Exception as error:
        raise ModelError("Keras cannot trace the model for inference.", details=[_fault(error)]) from error
    names = _output_names(function.structured_outputs, output_names)
    graph, variables = _with_captures(function)
    declared = tf.nest.flatten(model.outputs) if output_names else []
    return Program(
        graph,
        read_variables=partial(_chosen, variables),
        inputs={name: tensor.name for name, tensor in zip(specs, function.inputs, strict=False)},
        outputs={name: tensor.name for name, tensor in zip(names, function.outputs, strict=True)},
        output_dims={
            t.name: tuple(own.shape)
            for t, own in zip(function.outputs, declared, strict=False)
            if _ranked(own)
        },
        native=partial(_run, serve, list(specs), names),
        framework=f"Keras {keras.__version__} on TensorFlow {tf.__version__}",
    )


def _fault(error: Exception) -> str:
    """The innermost layer and its reason, from among the stack traces in which Keras wraps them."""
    lines = [line.strip() for line in re.sub(r"\x1b\[\d+m", "", str(error)).splitlines() if line.strip()]
    where = ""
    for place, line in reversed(list(enumerate(lines[:-1]))):
        if layer := re.search(r"Exception encountered when calling (.*?)\.?$", line):
            where, lines = f"in {layer[1]}: ", lines[place + 1 :]
            break
    return where + next((line for line in reversed(lines) if "Error: " in line), "".join(lines[:1]))[:300]


def _ranked(tensor: Any) -> bool:
    return getattr(tensor.shape, "rank", 0) is not None


def _between_layers(model: Any, keras: Any, request: SourceSpec) -> tuple[Any, list[str], list[str]]:
    """The model, cut where the config names layers, with the names of its inputs and outputs."""
    inputs, outputs = _named(model, "input"), _named(model, "output")
    layers = {layer.name: layer for layer in model.layers}

    def chosen(wanted: list[str] | None, own: dict[str, Any], key: str) -> dict[str, Any]:
        found = {}
        for index, name in enumerate(wanted or []):
            if known := match_name(name, own):
                found[known] = own[known]
            elif known := match_name(name, layers):
                found[known] = _output_of(layers[known], model, ("model", key, index))
            elif "/" in name or ":" in name:
                return own  # a tensor of the traced graph, which is cut later
            else:
                raise unknown_name(name, "layer", [*own, *layers], ("model", key, index))
        return found or own

    starts, ends = chosen(request.inputs, inputs, "inputs"), chosen(request.outputs, outputs, "outputs")
    if starts.keys() - inputs.keys():
        starts |= {name: tensor for name, tensor in inputs.items() if name in request.constants}
    elif ends.keys() - outputs.keys():  # Keras wants every input used; the graph is cut later
        starts, ends = inputs, outputs | ends
    else:
        return model, list(inputs), list(outputs)
    try:
        return keras.Model(list(starts.values()), list(ends.values())), list(starts), list(ends)
    except ValueError as error:
        raise ConfigError(
            f"The outputs do not follow from {listed(starts)} alone.",
            details=[first_line(error)],
            key=("model", "inputs"),
        ) from error


def _output_of(layer: Any, model: Any, key: tuple[str, str, int]) -> Any:
    """A layer may have been called more than once; a loaded Sequential calls each again as it grows."""
    nodes = [
        node for level in getattr(model, "_functional", model)._nodes_by_depth.values() for node in level
    ]
    own = [
        node
        for node in nodes
        if getattr(node, "operation", None) is layer or getattr(node, "layer", None) is layer
    ]
    tensors = tf.nest.flatten([node.outputs for node in own])
    if len(tensors) != 1:
        raise ConfigError(
            f"The layer '{layer.name}' has {len(tensors)} outputs.", "Cut at a layer that has one.", key=key
        )
    return tensors[0]


def _named(model: Any, side: str) -> dict[str, Any]:
    """The model's inputs or outputs, flat, under their keys if it has any, or else their layers' names."""
    structure = _structure(model, side)
    tensors = tf.nest.flatten(structure)
    if isinstance(structure, dict) and len(structure) == len(tensors):
        return dict(zip(sorted(structure), tensors, strict=True))
    return dict(zip(_distinct([tensor._keras_history[0].name for tensor in tensors]), tensors, strict=True))


def _structure(model: Any, side: str) -> Any:
    return getattr(getattr(model, "_functional", model), side)


def _distinct(names: list[str]) -> list[str]:
    return [f"{name}_{names[:i].count(name)}" if name in names[:i] else name for i, name in enumerate(names)]


def _declared_specs(model: Any, names: list[str]) -> dict[str, Any]:
    tensors = tf.nest.flatten(_structure(model, "input"))
    return {name: tf.TensorSpec(t.shape, t.dtype) for name, t in zip(names, tensors, strict=True)}


def _given_specs(model: Any, request: SourceSpec) -> dict[str, Any]:
    """A subclassed model declares no inputs: they are the profile's, or the one that it was built for."""
    shapes = {name: [None, *wanted.dims[1:]][: len(wanted.dims)] for name, wanted in request.shapes.items()}
    first = next(iter(inspect.signature(model.call).parameters))
    built = (model.get_build_config() or {}).get("input_shape")
    if not shapes and isinstance(built, list | tuple) and all(isinstance(size, int | None) for size in built):
        shapes = {first: [None, *built[1:]]}
    if not shapes:
        raise ConfigError(
            "A subclassed Keras model does not record its inputs.",
            f"Give the shape of '{first}' in profiles.",
            key=("profiles",),
        )
    return {
        name: tf.TensorSpec(dims, request.input_types.get(name, "float32")) for name, dims in shapes.items()
    }


def _call_functional(model: Any, tensors: Feed) -> Any:
    return model(tf.nest.pack_sequence_as(_structure(model, "input"), list(tensors.values())), training=False)


def _call_subclassed(model: Any, tensors: Feed) -> Any:
    parameters = list(inspect.signature(model.call).parameters)
    if len(tensors) == 1:
        return model(*tensors.values(), training=False)
    if parameters[0] in tensors and tensors.keys() <= set(parameters):
        return model(tensors.pop(parameters[0]), **tensors, training=False)
    built = (model.get_build_config() or {}).get("input_shape")
    return model(tensors if isinstance(built, dict) else list(tensors.values()), training=False)


def _output_names(structure: Any, declared: list[str]) -> list[str]:
    count = len([tensor for tensor in tf.nest.flatten(structure) if tensor is not None])
    if len(declared) == count:
        return declared
    if isinstance(structure, dict) and len(structure) == count:
        return sorted(structure)
    return ["output"] if count == 1 else [f"output_{index}" for index in range(count)]


def _with_captures(function: Any) -> tuple[graphdef.GraphDef, dict[str, Array]]:
    """The function's graph, with a variable or a constant in place of each tensor that it captured."""
    graph, values = function.graph.as_graph_def(), {}
    nodes = graphdef.by_name(graph)
    by_handle = {id(variable.handle): variable for variable in function.graph.variables}
    for outside, inside in function.graph.captures:
        node = nodes[inside.op.name]
        if id(outside) in by_handle:
            values[node.name] = value = np.asarray(by_handle[id(outside)].numpy())
            graphdef.become_placeholder(node, tf.as_dtype(value.dtype).as_datatype_enum, value.shape)
            node.op, node.attr["shared_name"].s = "VarHandleOp", node.name.encode()
        elif outside.dtype == tf.resource:  # a lookup table, which is refused later with what reads it
            graphdef.become(
                node,
                "HashTableV2",
                key_dtype=tf.int64.as_datatype_enum,
                value_dtype=tf.int64.as_datatype_enum,
            )
        else:
            graphdef.become_constant(node, outside.numpy(), outside.dtype.as_datatype_enum)
    return graph, values


def _chosen(variables: dict[str, Array], names: list[str]) -> dict[str, Array]:
    return {name: variables[name] for name in names}


def _run(serve: Callable[..., Any], inputs: list[str], outputs: list[str], feed: Feed) -> Feed:
    """Eagerly: the traced function would agree with the converted graph wherever the trace is wrong."""
    results = tf.nest.flatten(serve(*(tf.convert_to_tensor(feed[name]) for name in inputs)))
    return dict(zip(outputs, (np.asarray(each) for each in results if each is not None), strict=True))
