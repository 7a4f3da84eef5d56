"""LSTM, GRU and RNN with their cell written out in a Scan, for the forms that TensorRT lacks or misreads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from trtbuild.graph import Builder, Constant, Graph, Variable
from trtbuild.passes.lowering.quantize import as_float, dynamic_steps
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.rewiring import made_by
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import INT32, INT64, Term
from trtbuild.target import misreadings

_W, _R, _BIAS, _LENGTHS, _HIDDEN, _CELL, _PEEPHOLES = range(1, 8)
_SCALE_OF = {_W: 8, _R: 10}  # each zero point follows its scale
_QUANTIZED = "DynamicQuantizeLSTM"
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4, _QUANTIZED: 4}
_USUAL = {1: ["Tanh"], 3: ["Sigmoid", "Tanh"], 4: ["Sigmoid", "Tanh", "Tanh"]}
# The defaults of the values that an activation takes from `activation_alpha` and `activation_beta`.
_PARAMETERS = {
    "affine": (1.0, 0.0), "elu": (1.0,), "hardsigmoid": (0.2, 0.5), "leakyrelu": (0.01,),
    "scaledtanh": (1.0, 1.0), "thresholdedrelu": (1.0,),
}  # fmt: skip
_STANDARD = "Elu HardSigmoid LeakyRelu Relu Sigmoid Softplus Softsign Tanh ThresholdedRelu"
_OPERATORS = {name.lower(): name for name in _STANDARD.split()}
_Activation = tuple[str, list[float]]


def is_unusual(site: Site) -> bool:
    if misreadings.of_recurrent(site.node, site.target) or site.attrs.get("input_forget"):
        return True
    forward, *backward = _activations(site)
    return any(each != forward for each in backward)


def _activations(site: Site) -> list[list[_Activation]]:
    """For each direction."""
    usual, count = _USUAL[_GATES[site.node.op]], 1 + (site.attrs.get("direction") == "bidirectional")
    names = [name.lower() for name in site.attrs.get("activations") or usual * count]
    if len(names) < len(usual) * count:
        raise DeclinedError("it names too few activations")
    given = [iter(site.attrs.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    found = [(name, list(map(next, given, _PARAMETERS.get(name, ())))) for name in names]
    return [found[index * len(usual) :][: len(usual)] for index in range(count)]


def _activated(x: Term, activation: _Activation) -> Term:
    name, values = activation
    if name == "affine":
        return x * values[0] + values[1]
    if name == "scaledtanh":
        return (x * values[1]).op("Tanh") * values[0]
    if name not in _OPERATORS:
        raise DeclinedError(f"'{name}' is not an activation that ONNX defines")
    settings: dict[str, Any] = dict(zip(("alpha", "beta"), values, strict=False))
    return x.op(_OPERATORS[name], **settings)


def written_out(site: Site) -> Results:
    """its cell is written out in a Scan, since TensorRT lacks or misreads this form"""
    if site.attrs.get("layout"):
        raise DeclinedError("its layout is batch first")
    if site.node.op == _QUANTIZED:
        site.warn(
            "its state is quantized over the whole batch, where ONNX Runtime does so for each thread's share"
        )
    is_reverse = site.attrs.get("direction") == "reverse"
    passes = [
        _Direction(site, index, activations).run(backwards=is_reverse or index == 1)
        for index, activations in enumerate(_activations(site))
    ]
    results = []
    for axis, columns in zip((1, 0, 0), zip(*passes, strict=True), strict=False):
        first, *rest = (column.unsqueeze(axis) for column in columns)
        results.append(first.op("Concat", *rest, axis=axis) if rest else first)
    return results


@dataclass
class _Direction:
    site: Site
    index: int
    activations: list[_Activation]

    @property
    def width(self) -> int:
        return int(self.site.required("hidden_size"))

    @property
    def gates(self) -> int:
        return _GATES[self.site.node.op]

    def run(self, backwards: bool) -> list[Term]:
        """The output at every step, and the last of each state."""
        site, x = self.site, self.site.real()
        steps = site.arange(x.dims(0)).to(INT32)
        lengths = site.input(_LENGTHS) if site.has(_LENGTHS) else None

        def turned(sequence: Term) -> Term:
            if not backwards:
                return sequence
            return (
                sequence.part(0, -1, -(1 << 31), -1)
                if lengths is None
                else sequence.op("ReverseSequence", lengths.to(INT64).at_least(1))
            )

        if lengths is not None and site.node.op == _QUANTIZED:  # later steps do not count in its range
            x = x.where((steps < lengths.op("ReduceMax")).trailing(2), 0)
        projected = turned(self._product(x, _W).plus(self._bias(x, 0)))
        zeros = x.like(0).expand(x.dims(1), self.width)
        states = [
            self._own(x, each) if site.has(each) else zeros
            for each in (_HIDDEN, _CELL)[: 1 + (self.gates == 4)]
        ]
        *last, every = _scanned(site, states, [projected, steps], self._step)
        if lengths is not None:
            last = [state.where((lengths > 0).trailing(1), 0) for state in last]
        return [turned(every), *last]

    def _step(self, states: list[Term], row: Term, step: Term) -> list[Term]:
        if not self.site.has(_LENGTHS):
            following = self._cell(row, *states)
            return [*following, following[0]]
        left = (Term(row.builder, self.site.tensor(_LENGTHS), INT32) - step).trailing(1)
        following = self._cell(row, states[0].where(left > -1, 0), *states[1:])
        kept = [new.where(left > 0, old) for new, old in zip(following, states, strict=True)]
        return [*kept, following[0].where(left > 0, 0)]

    def _cell(self, row: Term, hidden: Term, cell: Term | None = None) -> list[Term]:
        if self.gates == 3:
            return [self._gated(row, hidden)]
        total = row + self._product(hidden, _R).plus(self._bias(row, 1))
        if cell is None:
            return [self._gate(total, 0)]

        def peeping(gate: int, state: Term) -> Term:
            seen = self._part(self._own(row, _PEEPHOLES), gate) * state if self.site.has(_PEEPHOLES) else None
            return self._gate(self._part(total, gate).plus(seen), 0)

        admitted = peeping(0, cell)
        retained = 1 - admitted if self.site.attrs.get("input_forget") else peeping(2, cell)
        cell = retained * cell + admitted * self._gate(self._part(total, 3), 1)
        return [peeping(1, cell) * _activated(cell, self.activations[2]), cell]

    def _gated(self, row: Term, hidden: Term) -> Term:
        def recurring(state: Term, gate: int) -> Term:
            weights, bias = self._part(self._own(row, _R).transpose(1, 0), gate), self._bias(row, 1)
            return state.op("MatMul", weights).plus(None if bias is None else self._part(bias, gate))

        update, reset = (self._gate(self._part(row, gate) + recurring(hidden, gate), 0) for gate in (0, 1))
        is_linear = self.site.attrs.get("linear_before_reset")
        remembered = reset * recurring(hidden, 2) if is_linear else recurring(reset * hidden, 2)
        return (1 - update) * self._gate(self._part(row, 2) + remembered, 1) + update * hidden

    def _gate(self, x: Term, activation: int) -> Term:
        limit = self.site.attrs.get("clip")
        return _activated(x if limit is None else x.clip(-limit, limit), self.activations[activation])

    def _part(self, x: Term, gate: int) -> Term:
        return x.part(-1, gate * self.width, (gate + 1) * self.width)

    def _own(self, beside: Term, index: int) -> Term:
        """This direction's share of an input, for the graph that `beside` is in."""
        return Term(beside.builder, self.site.input(index).take(self.index).tensor, beside.dtype)

    def _bias(self, beside: Term, half: int) -> Term | None:
        size = self.gates * self.width
        return (
            self._own(beside, _BIAS).part(0, half * size, (half + 1) * size) if self.site.has(_BIAS) else None
        )

    def _product(self, x: Term, weights: int) -> Term:
        if self.site.node.op != _QUANTIZED:
            return x.op("MatMul", self._own(x, weights).transpose(1, 0))
        own_scale = _SCALE_OF[weights]
        whole, own_zero = (as_float(self.site, each).take(self.index) for each in (weights, own_scale + 1))
        steps, scale, zero = dynamic_steps(x)
        centred = (steps.op("Round") + zero).clip(0, 255) - zero
        return centred.op("MatMul", whole - own_zero).op("Round") * (scale * self._own(x, own_scale))


def _scanned(
    site: Site, states: list[Term], rows: list[Term], step: Callable[[list[Term], Term, Term], list[Term]]
) -> list[Term]:
    """The last of each state, and then the rest of what `step` returns, stacked."""
    model, body = site.context.model, Graph("cell")
    inside = Builder(model, body, site.node.name)
    body.inputs = [Variable(model.fresh_name(site.node.name), each.dtype) for each in (*states, *rows)]
    given = [
        Term(inside, tensor, each.dtype) for tensor, each in zip(body.inputs, (*states, *rows), strict=True)
    ]
    results = step(given[: len(states)], *given[len(states) :])
    for result in results:
        body.outputs.append(returned := inside.op("Identity", result.tensor))
        returned.dtype = result.dtype
    operands = [each.tensor for each in (*states, *rows)]
    scan = site.builder.node("Scan", operands, len(results), body=body, num_scan_inputs=len(rows))
    return [
        Term(site.builder, tensor, each.dtype) for tensor, each in zip(scan.outputs, results, strict=True)
    ]


def may_return_its_start(site: Site) -> bool:
    """For a sequence of length 0, TensorRT returns the initial state, and ONNX Runtime zeros."""
    lengths = site.known(_LENGTHS)
    if (
        not site.has(_LENGTHS)
        or (lengths is not None and lengths.all())
        or not (site.used(1) or site.used(2))
    ):
        return False
    return any(site.has(index) and not _is_cleared(site, index) for index in (_HIDDEN, _CELL))


def _is_cleared(site: Site, index: int) -> bool:
    state = site.tensor(index)
    source = maker.inputs[0] if (maker := made_by(state, "Expand")) else state
    if isinstance(source, Constant):
        lengths = site.known(_LENGTHS) if source is state else None
        return not (source.values if lengths is None else source.values[:, lengths == 0]).any()
    otherwise = chooser.inputs[2] if (chooser := made_by(state, "Where")) else None
    return isinstance(otherwise, Constant) and not otherwise.values.any()


def clear_idle_states(site: Site) -> Results:
    """a sequence of length 0 gives zeros, where TensorRT would give the initial state"""
    runs = (site.input(_LENGTHS) > 0).trailing(1)
    inputs = [
        site.real(index).where(runs, 0) if each is not None and index in (_HIDDEN, _CELL) else each
        for index, each in enumerate(site.inputs())
    ]
    return site.again(inputs, len(site.node.outputs))
