"""Read a graph's variables from a checkpoint, without running any of the graph."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf

from trtbuild.errors import ModelError
from trtbuild.graph import Array
from trtbuild.profiles import spell
from trtbuild.sources import checkpoints
from trtbuild.sources.request import first_line
from trtbuild.sources.tf import graphdef
from trtbuild.sources.tf.graphdef import GraphDef, NodeDef, node_of

Entry = tuple[str, str]  # a checkpoint's key, and the slice of it that one variable holds


@contextmanager
def _plainly_named(prefix: str) -> Iterator[str]:
    """TensorFlow takes a prefix for a pattern, and so misses one such as `runs/lr[0.1]/model`."""
    if not re.search(r"[][*?\\]", Path(prefix).as_posix()):
        yield prefix
        return
    with tempfile.TemporaryDirectory(prefix="trtbuild-") as folder:
        for file in checkpoints.files(prefix):
            Path(folder, "model" + file.name.removeprefix(Path(prefix).name)).symlink_to(file.absolute())
        yield str(Path(folder, "model"))


class Checkpoint:
    """A variable's key is the one that the graph's own saver restores it from, or else its name."""

    def __init__(self, prefix: str, graph: GraphDef, restore_op: str = "") -> None:
        self.prefix = prefix
        self.nodes = graphdef.by_name(graph)
        chosen = graphdef.ancestors(self.nodes, [restore_op]) if restore_op else set()
        self.by_saver = self._entries(node for node in graph.node if node.name in chosen)
        self.by_any_saver = self._entries(graph.node)

    def __call__(self, names: list[str]) -> dict[str, Array]:
        with _plainly_named(self.prefix) as prefix:
            return self._read(prefix, names)

    def _read(self, prefix: str, names: list[str]) -> dict[str, Array]:
        try:
            stored = tf.compat.v1.train.NewCheckpointReader(prefix).get_variable_to_shape_map()
            entries = {name: self._entry(name, stored) for name in names}
            if faults := [fault for name in names if (fault := self._fault(name, entries[name], stored))]:
                raise ModelError(
                    f"The checkpoint {self.prefix} does not fit {len(faults)} of the graph's variables.",
                    "Use the checkpoint that was saved from this graph (model.checkpoint).",
                    details=faults[:6],
                )
            values = tf.raw_ops.RestoreV2(
                prefix=prefix,
                tensor_names=[key for key, _ in entries.values()],
                shape_and_slices=[part for _, part in entries.values()],
                dtypes=[tf.as_dtype(self.nodes[name].attr["dtype"].type).base_dtype for name in names],
            )
        except (tf.errors.OpError, RuntimeError) as error:
            raise ModelError(
                f"The checkpoint {self.prefix} is truncated or damaged, or does not fit the graph.",
                "Copy all of its files again.",
                details=[first_line(error).rpartition("}} ")[2]],
            ) from error
        return {name: value.numpy() for name, value in zip(names, values, strict=True)}

    def _entry(self, name: str, stored: dict[str, list[int]]) -> Entry:
        shared = self.nodes[name].attr["shared_name"].s.decode()
        choices = [*self.by_saver[name], (name, ""), *self.by_any_saver[name], (shared, "")]
        return next((entry for entry in choices if entry[0] in stored), choices[0])

    def _fault(self, name: str, entry: Entry, stored: dict[str, list[int]]) -> str | None:
        key, part = entry
        if key not in stored:
            return f"'{key}' is not in the checkpoint"
        dims = graphdef.declared_dims(self.nodes[name])
        if dims and not part and not tf.TensorShape(dims).is_compatible_with(stored[key]):
            return f"'{key}' is {spell(stored[key])} in the checkpoint and {spell(dims)} in the graph"
        return None

    def _entries(self, nodes: Iterable[NodeDef]) -> dict[str, list[Entry]]:
        found: dict[str, list[Entry]] = defaultdict(list)
        texts: dict[str, list[bytes]] = {}
        for node in nodes:
            if node.op not in ("Assign", "AssignVariableOp"):
                continue
            variable, value = (self._origin(reference) for reference in node.input[:2])
            restore = self.nodes.get(node_of(value))
            if restore is None or restore.op != "RestoreV2":
                continue
            lists = [node_of(self._origin(reference)) for reference in restore.input[1:3]]
            if all(name in self.nodes and self.nodes[name].op == "Const" for name in lists):
                for name in set(lists) - set(texts):
                    texts[name] = tf.make_ndarray(self.nodes[name].attr["value"].tensor).ravel().tolist()
                key, part = (texts[name][graphdef.port_of(value)].decode() for name in lists)
                found[node_of(variable)].append((key, part))
        return found

    def _origin(self, reference: str) -> str:
        for _ in self.nodes:  # bounded, in case of a cycle
            node = self.nodes.get(node_of(reference))
            if node is None or node.op != "Identity":
                break
            reference = node.input[0]
        return reference
