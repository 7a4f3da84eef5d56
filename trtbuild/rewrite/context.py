"""What a pass is given, and how it says what it did."""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Protocol

from trtbuild import shapes
from trtbuild.config import Config
from trtbuild.graph import Builder, Graph, Model, Node, Tensor, all_nodes, graph_outputs
from trtbuild.profiles import Profile
from trtbuild.records import Notes
from trtbuild.shapes import Analysis
from trtbuild.target import Target


class DeclinedError(Exception):
    """A rewrite cannot be exact here. The message says why."""


class Parser(Protocol):
    """The backend, as far as passes need to know it."""

    @property
    def target(self) -> Target: ...

    def refusals(
        self, model: Model, analysis: Analysis, profiles: Sequence[Profile]
    ) -> Mapping[Node, object]:
        """The nodes that it does not take as they stand."""


@dataclass(frozen=True)
class Record:
    rule: str
    nodes: tuple[str, ...]
    reason: str
    correction: bool = False
    is_doubt: bool = False


@dataclass
class Memory:
    """What passes remember from one sweep to the next. None of it is reported."""

    batch_is_tracked: bool = False
    batch_is_settled: bool = False
    batch_is_lifted: bool = False
    sizes_are_freed: bool = False
    traced_lengths_are_sought: bool = False
    folded_bytes: int = 0  # by which folding has grown the file


@dataclass
class Context:
    model: Model
    config: Config
    profiles: list[Profile]
    parser: Parser
    rule: str = ""
    changes: list[Record] = field(default_factory=list)
    refused: dict[Record, None] = field(default_factory=dict)
    warnings: dict[str, None] = field(default_factory=dict)
    notes: Notes = field(default_factory=lambda: Notes())
    memory: Memory = field(default_factory=Memory)
    focus: Node | None = None  # during a cascade, the one node that passes are shown
    from_shapes: set[Tensor] = field(default_factory=set)  # the tensors found to be computed from shapes
    _analysis: shapes.Analysis | None = None
    _outputs: set[Tensor] | None = None
    _counts: Counter[str] | None = None

    @property
    def shapes(self) -> shapes.Analysis:
        """Facts about the graph as it was when first asked for. Tensors made since then are unknown."""
        if self._analysis is None:
            self._analysis = shapes.infer(self.model, self.profiles)
        return self._analysis

    @property
    def target(self) -> Target:
        return self.parser.target

    def refused_nodes(self) -> Container[Node]:
        return self.parser.refusals(self.model, self.shapes, self.profiles)

    def forget(self) -> None:
        """Drop what is known about the graph. The driver does so after each pass that changed it."""
        self._analysis = self._outputs = self._counts = self.focus = None
        self.from_shapes = set()

    def follow(self, analysis: Analysis) -> None:
        """Answer from `analysis`, and from the graph as it is now, until `forget`."""
        self.forget()
        self.count()
        self._analysis, self._outputs = analysis, graph_outputs(self.model.graph)

    def note_outputs(self, body: Graph) -> None:
        """Tell `is_output` of a subgraph that was made or changed since it was first asked."""
        if self._outputs is not None:
            self._outputs |= graph_outputs(body)

    def nodes(self, *ops: str) -> Iterator[Node]:
        """The standard nodes of these types (all nodes, given none), in subgraphs too, unless replaced."""
        shown = all_nodes(self.model.graph) if self.focus is None else [self.focus]
        for node in [node for node in shown if not ops or (node.op in ops and not node.domain)]:
            if node.outputs:
                yield node

    def count(self, *ops: str) -> int:
        """How many standard nodes of these types the graph had when first asked."""
        if self._counts is None:
            self._counts = Counter(node.op for node in self.nodes() if not node.domain)
        return sum(self._counts[op] for op in ops)

    def is_output(self, tensor: Tensor) -> bool:
        """Whether the model or one of its subgraphs returns `tensor`."""
        if self._outputs is None:
            self._outputs = graph_outputs(self.model.graph)
        return tensor in self._outputs

    def is_used(self, tensor: Tensor | None) -> bool:
        return tensor is not None and (bool(tensor.outputs) or self.is_output(tensor))

    def sole_consumer(self, tensor: Tensor) -> Node | None:
        return tensor.outputs[0] if len(tensor.outputs) == 1 and not self.is_output(tensor) else None

    def edit(self, node: Node) -> Builder:
        return Builder.at(self.model, node)

    def changed(self, nodes: Node | Sequence[Node | str], reason: str, correction: bool = False) -> None:
        """Every change must be recorded: it is how the driver knows to tidy, analyse and go round again."""
        self.changes.append(replace(self._record(nodes, reason), correction=correction))

    def declined(self, nodes: Node | Sequence[Node | str], reason: str) -> None:
        """Say why a near match was left alone."""
        self.refused[self._record(nodes, reason)] = None

    @contextmanager
    def attempt(self, edit: Builder, nodes: Node | Sequence[Node]) -> Iterator[None]:
        """A DeclinedError inside takes back what `edit` built, and is recorded as the reason."""
        try:
            yield
        except DeclinedError as reason:
            edit.roll_back()
            self.declined(nodes, str(reason))

    def doubted(self, node: Node, reason: str) -> None:
        """As `declined`, where leaving the node may give a wrong engine. If that stands, it is a warning."""
        self.refused[replace(self._record(node, reason), is_doubt=True)] = None

    def warn(self, message: str) -> None:
        self.warnings[message] = None

    def _record(self, nodes: Node | Sequence[Node | str], reason: str) -> Record:
        subjects = [nodes] if isinstance(nodes, Node) else nodes
        return Record(self.rule, tuple(n if isinstance(n, str) else n.source_name for n in subjects), reason)


@dataclass(frozen=True)
class Pass:
    """`name` is in users' reports and in their `rewrite.skip`, so it never changes.

    A pass is `node_by_node` if it rewrites a node from what is known of those before it, adds nodes only
    beside it or in its subgraphs, and never rebuilds the graph. It can then be shown one node at a time.
    """

    name: str
    rewrite: Callable[[Context], None]
    node_by_node: bool = False

    def __call__(self, context: Context) -> None:
        context.rule = self.name
        self.rewrite(context)
