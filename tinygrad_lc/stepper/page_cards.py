"""The numbers on one card of the page: what a rule sent to an input, or a finished gradient."""

from typing import Any

import numpy as np

from tinygrad_lc.arrays.sparse import Sparse
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.stepper import text
from tinygrad_lc.stepper.excerpts import Focus, flat_places, focus_on
from tinygrad_lc.stepper.page_arrays import Arrays, Reference, Row, cells
from tinygrad_lc.stepper.scattered import compact, entries_of
from tinygrad_lc.stepper.slopes import UnknownSlopes, local_slope, reads_values, times
from tinygrad_lc.stepper.steps import BackwardPass, Input, Step, Variable, size_of
from tinygrad_lc.stepper.terms import Terms, is_matrix_product, terms_of

MAX_READS = 100  # writing out each total of a longer loop of x[i] would take quadratic time
LARGEST_TERMS = 4  # of a long sum; kept beside those that the window shows
OUT = -1  # the position of an op's result, among those of its arguments


class Cards:
    def __init__(self, trace: BackwardPass, arrays: Arrays, effort: int) -> None:
        self.trace, self.arrays, self.effort = trace, arrays, effort
        self._reads_values: dict[Any, bool] = {}

    def of_input(self, step: Step, received: Input, positions: list[int]) -> Row:
        """`positions` are those of the step's arguments that the page has."""
        row: Row = {"arg": positions.index(received.position), "notes": text.notes(received)}
        uses, like = received.variable.uses, received.value
        if len(uses) > MAX_READS and type(received._total) is Sparse:
            return row | {"upstream": self.arrays.value(step.upstream, Focus(()))}
        axes, slope = _Axes(step, received), local_slope(step, received)
        focus = axes.focus(received.position)
        if not isinstance(like, tuple) and not self.arrays.window(like.shape).is_whole:
            focus = focus_on(received._compact_contribution, axes.down)
            axes.look_at(received.position, focus.peak)
        if slope is None or received.summed_axes:
            row |= self._arithmetic(step, received, focus, axes)

        def aligned(position: int, value: Array) -> Reference:
            return axes.labelled(position, self.arrays.value(value, axes.focus(position)))

        def of_the_input(gradient: Array) -> Reference:
            return axes.labelled(received.position, self.arrays.gradient(gradient, like, focus))

        row["upstream"] = aligned(OUT, step.upstream)
        row["operands"] = [
            (OUT if n == OUT else positions.index(n), aligned(n, axes.values[n]))
            for n in self._operands(step, received, positions)
        ]
        row["contribution"] = of_the_input(received._fitted)
        if slope is not None:
            is_constant = slope.size and (slope == slope.flat[0]).all()
            row["slope"] = aligned(OUT, slope.flat[0] if is_constant else slope)
        if received.summed_axes:
            row |= {"returned": aligned(OUT, received.returned), "summing": received._summing}
        if received.arrival:
            index, position = uses[received.arrival - 1]
            row["earlier"] = of_the_input(self.trace[index].inputs[position]._total)
            row["total"] = of_the_input(received._total)
        if axes.along is not None:
            row["along"] = axes.along
        return row

    def _operands(self, step: Step, received: Input, positions: list[int]) -> list[int]:
        """The forward values from which the contribution can be worked out."""
        if not (lesson := received._lesson):
            return positions
        formula = lesson.formula.replace("d{", "")
        roles = {n: step._op.argument(n) for n in positions} | {OUT: "out"}
        if named := [n for n, role in roles.items() if f"{{{role}}}" in formula]:
            return named
        if (rule := (step._op, received.argument)) not in self._reads_values:
            self._reads_values[rule] = reads_values(step, received)
        if self._reads_values[rule]:
            return positions
        arrays = {n: x for n in positions if isinstance(x := step._copy.args[n], np.ndarray)}
        return [n for n, array in arrays.items() if array.dtype.kind in "iub"]  # indices, masks

    def _arithmetic(self, step: Step, received: Input, focus: Focus, axes: "_Axes") -> Row:
        """The terms of the cells. It also turns the upstream's window to the peak's largest."""
        like, upstream = received.value, step.upstream
        if isinstance(like, tuple) or not like.size or not size_of(upstream):
            return {}
        is_product = is_matrix_product(step)  # the page works out those whose factors it holds
        entries, shown = self._entries(like.shape, focus, only_shown=is_product)
        try:
            terms = terms_of(step, received, entries, self.effort)
        except UnknownSlopes as reason:
            return {"obstacle": f"Could not look inside {step.op}: {reason}."}
        visible = np.arange(0)
        if not isinstance(upstream, tuple):
            sizes = np.abs(times(terms.upstream[0], terms.slopes[0]))
            if sizes.size and (source := terms.sources[0, sizes.argmax()]) >= 0:
                axes.look_at(OUT, np.unravel_index(source, upstream.shape))
            visible = self.arrays.window(upstream.shape, axes.focus(OUT)).places.ravel()
        if is_product and all(array.size <= self.arrays.limit for array in axes.values):
            return {}
        return {"terms": self._listed(terms, entries, shown, visible)}

    def of_leaf(self, leaf: Variable) -> Row:
        """Its terms are its paths' shares, and their sources are steps."""
        focus = focus_on(leaf.grad)
        row: Row = {
            "value": self.arrays.value(leaf.value, focus),
            "grad": self.arrays.value(leaf.grad, focus),
        }
        if isinstance(leaf.value, tuple) or not leaf.value.size or not leaf.uses:
            return row
        is_long = len(leaf.uses) > MAX_READS
        entries, shown = self._entries(leaf.value.shape, focus, only_shown=is_long)
        inputs = (self.trace[step].inputs[n] for step, n in leaf.uses)
        shares = np.transpose([entries_of(compact(i._fitted, i.value), entries) for i in inputs])
        steps = np.broadcast_to([step for step, _ in leaf.uses], shares.shape)
        sources = np.where((shares == 0) & (len(leaf.uses) > 2 * LARGEST_TERMS), -1, steps)
        terms = Terms(sources, shares, np.ones(shares.shape))
        return row | {"terms": self._listed(terms, entries, shown, np.arange(0))}

    def _entries(
        self, shape: tuple[int, ...], focus: Focus, only_shown: bool
    ) -> tuple[np.ndarray, int]:
        """Flat places in order of interest, and how many of them are shown: the peak is first."""
        window = self.arrays.window(shape, focus)
        groups: list[Any] = [
            [np.ravel_multi_index(focus.peak, shape) if shape else 0],
            window.places,
        ]
        if not (only_shown or window.is_whole):
            groups.append(flat_places(self.arrays.held(window, focus), shape))
        places = dict.fromkeys(np.concatenate(groups, axis=None).tolist())
        return np.array(list(places)), window.places.size

    def _listed(self, terms: Terms, entries: np.ndarray, shown: int, visible: np.ndarray) -> Row:
        """For each entry, how many terms it has, then [source, upstream, slope] for those kept."""
        sources, kept = terms.sources, terms.sources >= 0
        counts = kept.sum(axis=1)
        if sources.shape[1] > 2 * LARGEST_TERMS:
            wanted = np.isin(sources, visible) | (counts <= 2 * LARGEST_TERMS)[:, None]
            sizes = np.abs(times(terms.upstream, terms.slopes))
            largest = np.argpartition(sizes, -LARGEST_TERMS)[:, -LARGEST_TERMS:]
            np.put_along_axis(wanted, largest, True, axis=1)
            kept &= wanted
        fitting = np.searchsorted(np.cumsum(kept.sum(axis=1)), self.arrays.limit, side="right")
        room = max(shown, int(fitting))
        kept[room:] = False
        listed: list[list[Any]] = [[count] for count in counts[:room].tolist()]
        columns = sources[kept].tolist(), cells(terms.upstream[kept]), cells(terms.slopes[kept])
        for entry, *term in zip(np.nonzero(kept)[0].tolist(), *columns, strict=True):
            listed[entry].append(term)
        return dict(zip(entries.tolist(), listed, strict=False))


class _Axes:
    """Labels for the axes of a step's arrays, as in einsum. Windows on one label move together."""

    def __init__(self, step: Step, received: Input) -> None:
        self.step = step
        self.values = [*step._copy.args, step.value]
        self._peaks: dict[str, int] = {}
        # The axis along which entries compete, as in max. A window must show it.
        axis = 1 if step.op == "window_max" else (step._copy.settings or {}).get("axis")
        self._shape: tuple[int, ...] = getattr(received.value, "shape", ())
        ndim = len(self._shape)
        self.along = axis % ndim if type(axis) is int and -ndim <= axis < ndim else None
        self.down = self.along if self.along is not None and self.along < ndim - 1 else None

    def _labels(self, position: int) -> list[str]:
        shape = getattr(self.values[position], "shape", ())
        if self.step._op.elementwise:
            return [str(axis) for axis in range(-len(shape), 0)]
        if is_matrix_product(self.step):
            return list(("ik", "kj", "ij")[position])
        if position == OUT and self.along is not None and len(shape) == len(self._shape) - 1:
            return [f".{axis}" for axis in range(len(self._shape)) if axis != self.along]
        is_aligned = position != OUT and shape == self._shape[: len(shape)]  # as y is with scores
        return [f"{'' if is_aligned else position}.{axis}" for axis in range(len(shape))]

    def look_at(self, position: int, index: tuple[Any, ...]) -> None:
        self._peaks.update(zip(self._labels(position), map(int, index), strict=True))

    def focus(self, position: int) -> Focus:
        peak = tuple(self._peaks.get(label, 0) for label in self._labels(position))
        return Focus(peak, self.down if len(peak) == len(self._shape) else None)

    def labelled(self, position: int, reference: Reference) -> Reference:
        if not isinstance(reference, dict):
            return reference
        return {**reference, "axes": self._labels(position)}
