"""TensorArrays, which a graph holds as TensorLists, as plain tensors.

tf2onnx knows two uses, both in a loop: reading a list, and filling a new one in order to its end. It takes
any other loop that writes for the second. Here every list is brought to one of the two, or to no list at all.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from onnx import TensorProto
from tf2onnx import utils

from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.terms import INT64, Size, Term
from trtbuild.sources.request import Dims
from trtbuild.sources.tf.handlers.call import Call, Formula
from trtbuild.sources.tf.handlers.deferring import Deferred, dims_of, facts_of
from trtbuild.sources.tf.handlers.loop_steps import Steps, number, origin

_NOT_NUMBERS = (TensorProto.UNDEFINED, TensorProto.STRING)


@dataclass(frozen=True)
class _List:
    """Either `rows` holds it whole, or it has `count` elements, of which `items` have been written."""

    dtype: int
    element: Dims | None
    rows: str | None = None
    count: int | str = 0
    items: Mapping[int, str] = field(default_factory=dict)

    @property
    def is_blank(self) -> bool:
        return self.rows is None and not self.items

    @property
    def has_fixed_elements(self) -> bool:
        return self.element is not None and None not in self.element

    @property
    def in_order(self) -> list[str] | None:
        is_full = self.items and len(self.items) == self.count
        return [self.items[place] for place in sorted(self.items)] if is_full else None


def _merged(first: Dims | None, second: Dims | None) -> Dims | None:
    if first is None or second is None or len(first) != len(second):
        return second if first is None else first
    return tuple(b if a is None else a for a, b in zip(first, second, strict=True))


def _zeros(call: Call, count: Size, element: Term) -> Term:
    """`element` is the shape of each row."""
    return call.term(0, call.result_dtype).op(
        "Expand", call.term(count).unsqueeze(0).op("Concat", element, axis=0)
    )


def _written(call: Call, grows: bool) -> Term:
    """Inputs: the rows so far, the places, and the new rows."""
    rows, places, new = call.operands(3)
    places = places.to(INT64)
    if grows:
        missing = (places.op("ReduceMax", keepdims=0) + 1 - rows.dims(0)).at_least(0)
        rows = rows.op("Concat", _zeros(call, missing, new.shape().slice(0, 1)), axis=0)
    return rows.op("ScatterND", places.trailing(1), new)


class Lists:
    """The lists of one graph. `functions` are all bodies and branches, by name."""

    def __init__(self, host: Any, functions: Mapping[str, Any], deferred: Deferred) -> None:
        self.host, self.functions, self.deferred = host, functions, deferred
        self.known: dict[str, _List] = {}
        self.node: Any = None

    def resolve(self) -> None:
        host = self.host
        if any(node.type.startswith("TensorList") or node.is_while() for node in host.get_nodes()):
            host.topological_sort(host.get_nodes())
        for self.node in list(host.get_nodes()):
            try:
                self._visit(self.node)
            except DeclinedError as reason:
                self.deferred.refuse(self.node, str(reason))

    def _visit(self, node: Any) -> None:
        if node.is_while():
            self._loop(Steps(node, self.functions))
        elif node.type in ("If", "StatelessIf"):
            self._branches(node)
        elif node.input and node.input[0] in self.known:
            self._use(node, self.known[node.input[0]])
        elif node.get_attr_value("element_dtype", TensorProto.UNDEFINED) not in _NOT_NUMBERS:
            self._create(node, node.get_attr_value("element_dtype"))

    def _emit(
        self, write: Callable[[Call], Term], inputs: Sequence[str], dtype: int, dims: Dims | None
    ) -> str:
        node = self.host.make_node(
            self.node.type,
            list(inputs),
            op_name_scope=self.node.name,
            shapes=[_written_dims(dims)],
            dtypes=[dtype],
        )
        self.deferred.defer(node, Formula(write, 13, lambda _: True), facts_of(node))
        return str(node.output[0])

    def _emit_rows(self, state: _List, write: Callable[[Call], Term], *inputs: str) -> str:
        return self._emit(
            write, inputs, state.dtype, None if state.element is None else (None, *state.element)
        )

    def _constant(self, values: Any) -> str:
        return str(
            self.host.make_const(utils.make_name(self.node.name), np.array(values, np.int32)).output[0]
        )

    def _count(self, state: _List) -> str:
        if state.rows:
            return self._emit(lambda c: c.input().dims(0).to(np.int32), [state.rows], TensorProto.INT32, ())
        return self._constant(state.count) if isinstance(state.count, int) else state.count

    def _declared(self, tensor: str) -> Dims | None:
        node = self.host.get_node_by_output(tensor)
        if not node.is_const() or node.is_scalar():
            return None
        return tuple(None if size < 0 else size for size in node.get_tensor_value())

    def _create(self, node: Any, dtype: int) -> None:
        if node.type == "TensorListFromTensor":
            dims = dims_of(self.host, node.input[0])
            self.known[node.output[0]] = _List(dtype, dims and dims[1:], rows=node.input[0])
        elif node.type == "TensorListReserve":
            fixed = number(self.host, node.input[1])
            count = node.input[1] if fixed is None else fixed
            self.known[node.output[0]] = _List(dtype, self._declared(node.input[0]), count=count)
        elif node.type == "EmptyTensorList":
            self.known[node.output[0]] = _List(dtype, self._declared(node.input[0]))
        elif node.type == "TensorListSplit":
            self.known[node.output[0]] = self._split(node.input[0], node.inputs[2], dtype)
        elif node.type in ("TensorListScatter", "TensorListScatterV2"):
            count = node.input[3] if node.input[3:] and number(self.host, node.input[3]) != -1 else 0
            blank = _List(dtype, self._declared(node.input[2]), count=count)
            self.known[node.output[0]] = self._scattered(blank, node.input[1], node.input[0], True)

    def _split(self, whole: str, lengths: Any, dtype: int) -> _List:
        if not lengths.is_const():
            raise DeclinedError("the lengths at which a TensorArray is split must be constant")
        dims, ends = dims_of(self.host, whole), [0, *accumulate(lengths.get_tensor_value())]
        items = [
            self._emit(partial(_part, start, end), [whole], dtype, dims and (end - start, *dims[1:]))
            for start, end in pairwise(ends)
        ]
        return _List(dtype, dims and (None, *dims[1:]), count=len(items), items=dict(enumerate(items)))

    def _rows(self, state: _List, like: str | None = None) -> str:
        """`like` is a tensor with rows of the same shape. What was never written is zero."""
        if state.rows:
            return state.rows
        if state.items:
            places = sorted(state.items)
            like = self._emit_rows(state, _stacked, *(state.items[place] for place in places))
            if state.in_order:
                return like
            return self._rows(self._scattered(replace(state, items={}), self._constant(places), like, False))
        count = self._count(state)
        if state.has_fixed_elements:
            shape = np.array(state.element, INT64)
            return self._emit_rows(state, lambda c: _zeros(c, c.entry(0), c.term(shape)), count)
        if like is None:
            raise DeclinedError(
                "the size of the TensorArray's elements is not known; give it an element_shape"
            )
        return self._emit_rows(
            state, lambda c: _zeros(c, c.entry(0), c.input(1).shape().slice(0, 1)), count, like
        )

    def _scattered(self, state: _List, places: str, new: str, grows: bool) -> _List:
        dims = dims_of(self.host, new)
        state = replace(state, element=_merged(state.element, dims and dims[1:]))
        rows = self._emit_rows(state, lambda call: _written(call, grows), self._rows(state, new), places, new)
        return _List(state.dtype, state.element, rows)

    def _set(self, state: _List, index: str, item: str, grows: bool) -> _List:
        element = dims_of(self.host, item)
        place, state = number(self.host, index), replace(state, element=_merged(state.element, element))
        if place is not None and state.rows is None and (isinstance(state.count, int) or not grows):
            count = max(state.count, place + 1) if isinstance(state.count, int) else state.count
            return replace(state, count=count, items={**state.items, place: item})
        places = self._emit(_stacked, [index], TensorProto.INT32, (1,))
        return self._scattered(state, places, self._emit_rows(state, _stacked, item), grows)

    def _use(self, node: Any, state: _List) -> None:
        kind, given, result = node.type.removeprefix("TensorList"), node.input[1:], node.output[0]
        if kind == "Identity":
            self.known[result] = state
        elif kind == "SetItem":
            self.known[result] = self._set(state, given[0], given[1], _grows(node))
        elif kind == "PushBack":
            self.known[result] = self._set(state, self._count(state), given[0], True)
        elif kind == "ScatterIntoExistingList":
            self.known[result] = self._scattered(state, given[1], given[0], not state.count)
        elif result != state.rows:
            self.host.replace_all_inputs(result, self._read(kind, state, given))

    def _read(self, kind: str, state: _List, given: list[str]) -> str:
        dims = dims_of(self.host, self.node.output[0])
        if kind == "Length":
            return self._count(state)
        if kind == "Stack":
            return self._emit(Call.input, [self._rows(state)], state.dtype, dims)
        if kind == "GetItem" and (place := number(self.host, given[0])) is not None and place in state.items:
            return state.items[place]
        if kind in ("GetItem", "Gather"):
            return self._emit(
                lambda c: c.input().take(c.input(1)), [self._rows(state), given[0]], state.dtype, dims
            )
        if kind in ("Concat", "ConcatV2") and state.in_order:
            return self._emit(
                lambda c: c.input().op("Concat", *c.inputs()[1:], axis=0), state.in_order, state.dtype, dims
            )
        if kind in ("Concat", "ConcatV2"):
            return self._emit(_joined, [self._rows(state)], state.dtype, dims)
        raise DeclinedError(
            "a TensorArray's write, read, stack, unstack, gather, scatter, split, concat and size convert"
        )

    def _loop(self, steps: Steps) -> None:
        loop, inner = steps.loop, Lists(steps.body, self.functions, self.deferred)
        tests, carried = Lists(steps.condition, self.functions, self.deferred), []
        for place, tensor in enumerate(list(loop.input)):
            if (state := self.known.get(tensor)) is None:
                continue
            own, last = steps.body.input_names[place], origin(steps.body, steps.body.outputs[place])
            users, writer = _users(steps.body, own), steps.body.get_node_by_output(last)
            if (
                last == own
                and users
                and all(n.type == "TensorListGetItem" and n.input[0] == own for n in users)
            ):
                self._feed(place, "TensorListFromTensor", state, self._rows(state), self._constant(-1))
                self.known[loop.output[place]] = state
                continue
            if writer.type in ("TensorListSetItem", "TensorListPushBack"):
                state = replace(state, element=_merged(state.element, dims_of(steps.body, writer.input[-1])))
            if (
                users == [writer]
                and writer.type == "TensorListSetItem"
                and self._stack(steps, place, state, writer)
            ):
                continue
            self.host.replace_input(loop, tensor, self._rows(state), place)
            inner.adopt(own, state)
            tests.adopt(steps.condition.input_names[place], state)
            self.adopt(loop.output[place], state)
            carried.append(place)
        tests.resolve()
        inner.resolve()
        for place in carried:
            inner.give_rows(place)

    def _feed(self, place: int, op: str, state: _List, *inputs: str) -> None:
        """Give the loop its list from a node of its own, of the kind that tf2onnx looks for."""
        loop, maker = self.node, self.node.inputs[place]
        if (
            maker.type != op
            or _users(self.host, maker.output[0]) != [loop]
            or loop.input.count(maker.output[0]) > 1
        ):
            self.host.replace_input(
                loop, loop.input[place], self._list_node(op, list(inputs), state, None), place
            )

    def _list_node(self, op: str, inputs: list[str], state: _List, dims: Dims | None) -> str:
        made = self.host.make_node(
            op,
            inputs,
            {"element_dtype": state.dtype},
            op_name_scope=self.node.name,
            shapes=[_written_dims(dims)],
            dtypes=[state.dtype],
            skip_conversion=False,
        )
        return str(made.output[0])

    def _stack(self, steps: Steps, place: int, state: _List, writer: Any) -> bool:
        """Let the loop stack what it writes, and put that in its places afterwards, if they can be told."""
        progression, fixed = steps.progression(writer.input[1]), number(steps.body, writer.input[1])
        count, grows = self._count(state), _grows(writer)
        in_order = progression is not None and (number(self.host, progression[0]), *progression[1:]) == (
            0,
            0,
            1,
        )
        is_whole = in_order and state.is_blank and (state.count == 0 or steps.runs_exactly(count))
        keeps_last = fixed == 0 and state.count == 1
        if (
            not is_whole
            and not keeps_last
            and (progression is None or (state.has_fixed_elements and not grows))
        ):
            return False
        self._feed(place, "TensorListReserve", state, self._constant(-1), count)
        result = steps.loop.output[place]
        stacks = [node for node in self.host.find_output_consumers(result) if node.type == "TensorListStack"]
        if stacks and (is_whole or (keeps_last and _only_last_is_read(self.host, result, stacks))):
            self.known[result] = _List(state.dtype, state.element, stacks[0].output[0])
            return True
        dims = None if state.element is None else (None, *state.element)
        rows = self._list_node("TensorListStack", [result, self._constant(-1)], state, dims)
        if keeps_last:
            rows = self._emit_rows(state, lambda call: call.input().slice(0, -1), rows)
        if is_whole or progression is None:
            self.known[result] = _List(state.dtype, state.element, rows)
            return True
        start, offset, stride = progression
        places = self._emit(
            lambda c: c.arange(c.input(1).dims(0)) * stride + offset + c.entry(0),
            [start, rows],
            TensorProto.INT64,
            (None,),
        )
        self.known[result] = self._scattered(state, places, rows, grows)
        return True

    def _branches(self, node: Any) -> None:
        results: dict[int, _List] = {}
        given = {place: self.known[name] for place, name in enumerate(node.input[1:]) if name in self.known}
        for place, state in given.items():
            self.host.replace_input(node, node.input[place + 1], self._rows(state), place + 1)
        for name in ("then_branch", "else_branch"):
            branch = Lists(self.functions[node.get_attr_str(name)], self.functions, self.deferred)
            for place, state in given.items():
                branch.adopt(branch.host.input_names[place], state)
            branch.resolve()
            results |= {
                p: branch.give_rows(p) for p, t in enumerate(branch.host.outputs) if t in branch.known
            }
        for place, state in results.items():
            self.adopt(node.output[place], state)

    def adopt(self, tensor: str, state: _List) -> None:
        """This tensor was a list like `state`, and now holds its rows."""
        self.known[tensor] = _List(state.dtype, state.element, tensor)
        self._retype(tensor, state)

    def give_rows(self, place: int) -> _List:
        """Make an output of the graph the rows of the list that it was."""
        output = self.host.outputs[place]
        if (state := self.known.get(output)) is None:
            raise DeclinedError("a TensorArray in it is used in a way that does not convert")
        self.node = self.host.get_node_by_output(output)
        if not self.node.is_graph_input():
            self.host.replace_inputs(self.node, [self._rows(state)])
        self._retype(output, state)
        return state

    def _retype(self, tensor: str, state: _List) -> None:
        self.host.set_dtype(tensor, state.dtype)
        self.host._output_shapes[tensor] = (
            None if state.element is None else _written_dims((None, *state.element))
        )


def _written_dims(dims: Dims | None) -> list[int] | None:
    return None if dims is None else [-1 if size is None else size for size in dims]


def _grows(writer: Any) -> bool:
    return bool(writer.get_attr_value("resize_if_index_out_of_bounds"))


def _users(host: Any, tensor: str) -> list[Any]:
    """The nodes that read a tensor or its copies."""
    readers = host.find_output_consumers(tensor)
    copies = [user for node in readers if node.type == "Identity" for user in _users(host, node.output[0])]
    return [node for node in readers if node.type != "Identity"] + copies


def _only_last_is_read(host: Any, tensor: str, stacks: list[Any]) -> bool:
    """As in Keras' recurrent layers. tf2onnx joins two directions only if it finds them unchanged."""
    readers = _users(host, stacks[0].output[0])
    return _users(host, tensor) == stacks[:1] and all(
        node.type == "StridedSlice"
        and node.get_attr_value("shrink_axis_mask") == 1
        and node.inputs[1].is_const()
        and node.inputs[1].get_tensor_value() == [-1]
        for node in readers
    )


def _part(start: int, end: int, call: Call) -> Term:
    return call.input().slice(0, start, end)


def _stacked(call: Call) -> Term:
    first, *rest = (each.unsqueeze(0) for each in call.operands(len(call.node.inputs)))
    return first.op("Concat", *rest, axis=0) if rest else first


def _joined(call: Call) -> Term:
    shape = call.input().shape()
    return call.input().op(
        "Reshape", (shape.take([0]) * shape.take([1])).op("Concat", shape.slice(0, 2), axis=0)
    )
