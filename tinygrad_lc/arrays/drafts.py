"""Filling a tensor by index, with no copy for each write.

While a tensor is used only by index, nothing else needs its array, so we write to that in place.
One `assemble` node stands for all of these writes. A read hangs from that node until the next
write, and is then moved to the values that supplied its entries. So the graph is whole at every
moment. Any other use of the tensor ends the draft, and its array is never written again.
"""

import bisect
import weakref
from typing import Any

import numpy as np

from tinygrad_lc.arrays.assembly import assemble
from tinygrad_lc.arrays.conversion import is_integer
from tinygrad_lc.arrays.views import View
from tinygrad_lc.engine import hooks
from tinygrad_lc.engine.graph import Array, Node, current_stage, is_recording, next_number
from tinygrad_lc.engine.op import Op
from tinygrad_lc.engine.tensor import Tensor, become, hold, peek, set_gradient, unwrap, wrap

# A copy is quicker, and reads better in the stepper, for a small array or a few writes in a row.
SMALL = 64  # entries
COPIED_WRITES = 4
# It is also quicker than giving one read a parent for more than this share of the entries.
ENTRIES_PER_PARENT = 64
FEW_PARENTS = 16


class Draft:
    """The link of a tensor that was written by index, and has not been used whole since."""

    __slots__ = (
        "array", "entries_read", "is_open", "origins", "reads", "recorded_writes", "starts",
        "writes",
    )  # fmt: skip

    def __init__(self, array: np.ndarray, writes: int) -> None:
        self.array = array
        self.writes = writes  # that copied, before this one opened
        self.is_open = False  # whether the array is ours to write
        self.origins: Any = None  # as `assemble` takes them, if the writes are being recorded
        self.starts = [0, array.size]  # where each source's numbers begin, and the next one's will
        self.reads: list[tuple[Node, Any]] = []  # since the last write, each with its origins
        self.entries_read = self.recorded_writes = 0

    def catch_up(self, tensor: Tensor) -> None:
        """Someone takes the whole array, and may keep it."""
        tensor.link = None

    def serves(self, base: Tensor, view: View | None) -> bool:
        is_current = peek(base)[0] is self.array  # not so once a module has swapped it
        return is_current and (not view or view.only_moves) and not hooks.interpreter.get()

    def note_read(self, base: Tensor, node: Node, view: View | None, index: Any = ...) -> None:
        """Remember a node that depends on the array as it is now."""
        self.entries_read += node.value.size or 1
        if self.origins is None or self.entries_read > 2 * self.array.size:
            base.link = None  # a leaf's node cannot be bypassed, and this many reads pay for a copy
        else:
            origins = view.of(self.origins) if view else self.origins
            self.reads.append((node, origins[index].copy()))

    def release_reads(self, whole: Node) -> bool:
        """Move the reads off the tensor's node. The answer is False if a copy would cost less."""
        reads, self.reads, self.entries_read = self.reads, [], 0
        return all(node.freed or self._bypass(whole, node, origins) for node, origins in reads)

    def _bypass(self, whole: Node, read: Node, origins: Any) -> bool:
        if isinstance(origins, np.generic):  # one entry, so the read stays a getitem
            number = int(origins.item())
            which = bisect.bisect(self.starts, number) - 1
            source = whole.args[which]
            if source.dtype == self.array.dtype:
                place = number - self.starts[which]
                index = np.unravel_index(place, source.shape) if source.ndim else ()
                read.args = [source, *map(int, index)]
                read.parents = [whole.parents[which], *[None] * len(index)]
                return True
        origins = np.asarray(origins)
        ordered = np.sort(origins, axis=None)
        chosen: list[int] = []
        done = 0
        while done < len(ordered):
            if len(chosen) > max(FEW_PARENTS, self.array.size // ENTRIES_PER_PARENT):
                return False
            chosen.append(bisect.bisect(self.starts, int(ordered[done])) - 1)
            done = int(ordered.searchsorted(self.starts[chosen[-1] + 1]))
        chosen = chosen or [0]
        read.op, read.args = assemble, [whole.args[which] for which in chosen]
        read.parents = [whole.parents[which] for which in chosen]
        old_starts = np.array([self.starts[which] for which in chosen])
        new_starts = np.cumsum([0, *[source.size for source in read.args[:-1]]])
        shifts = (new_starts - old_starts)[old_starts.searchsorted(origins, "right") - 1]
        read.settings = {"origins": np.asarray(origins + shifts), "dtype": self.array.dtype}
        return True

    def add_source(self, whole: Node, value: Array, parent: Node | None) -> Any:
        """Make a value an argument of the tensor's node, and return the numbers of its entries."""
        self.recorded_writes += 1
        start = self.starts[-1]
        self.starts.append(start + value.size)
        whole.args.append(value)
        whole.parents.append(parent)
        whole.number, whole.stage = next_number(), current_stage.get()  # newer than its parents
        whole.call_site = hooks.call_site()
        return np.arange(start, start + value.size).reshape(value.shape) if value.ndim else start


def _base_view_and_draft(tensor: Tensor) -> tuple[Tensor, View | None, Draft | None]:
    """A tensor's base, its view of that if it is one, and the draft that it may go through."""
    view = tensor.link if isinstance(tensor.link, View) else None
    base = view.base if view else tensor
    return base, view, base.link if base.link and base.link.serves(base, view) else None


def read(getitem: Op, tensor: Tensor, index: tuple[Any, ...]) -> Tensor:
    """`tensor[index]` for a tensor with a link. It leaves a draft as it is."""
    base, view, draft = _base_view_and_draft(tensor)
    if draft and view:
        view.follow(tensor)
    if draft and draft.is_open and view and not view.is_borrowed:
        return getitem(tensor, *index)  # the view has its own copy, and was noted as a read
    result = getitem(wrap(*peek(tensor)) if draft else tensor, *index)
    node = peek(result)[1]
    if draft and result.link:
        result.link = View(tensor, getitem, result.link.rest, {})
        result.link.is_borrowed = draft.is_open
    elif draft and draft.is_open and node:
        draft.note_read(base, node, view, tuple(node.args[1:]))
    if view and node and tensor.size > SMALL:
        view.farewell = weakref.ref(tensor, lambda _: _join_indices(node))
    return result


def _join_indices(read: Node) -> None:
    """Make `x[i][j]` into `x[i, j]`, whose gradient is one entry and not a whole row.

    It is called as `x[i]` is dropped, when nobody can ask for its `.grad` any more.
    """
    if next_number() != read.number + 1 or read.freed:
        return  # the graph has moved on, and a walk may be using it
    row = read.parents[0]
    if row and row.op is read.op and not row.freed:
        outer, inner = row.args[1:], read.args[1:]
        if all(map(is_integer, outer)) and all(is_integer(p) or type(p) is slice for p in inner):
            read.args, read.parents = [*row.args, *inner], [*row.parents, *read.parents[1:]]


def write(tensor: Tensor, index: Any, given: Any, by_copying: Any) -> None:
    """`tensor[index] = given`: in place if that is safe and pays, and else `by_copying()`."""
    value, parent = unwrap(given)  # first, since it may be the tensor itself or a view of it
    base, view, draft = _base_view_and_draft(tensor)
    writes = draft.writes if draft else 0
    if draft and writes >= COPIED_WRITES and _write_in_place(base, view, index, value, parent):
        return
    by_copying()
    array = peek(base)[0]
    if base.link and type(base.link) is not Draft:
        return  # a replaced parameter keeps its guard
    if type(array) is np.ndarray and array.size > SMALL and not hooks.interpreter.get():
        base.link = Draft(array, writes + 1)


def _write_in_place(
    base: Tensor, view: View | None, index: Any, value: Array, parent: Node | None
) -> bool:
    """The answer is False for what writes.py must refuse, or look at more closely."""
    draft, node, recording = base.link, peek(base)[1], bool(is_recording.get())
    is_leaf = type(node) is Node and node.op is None
    if node and (node.freed or recording == is_leaf):
        return False
    if recording and view and not view.recorded:
        return False
    is_recorded = recording and bool(node or parent)
    if is_recorded and not parent:
        value = np.array(value, base.dtype)[()]  # its owner may change it before backward()
    if not draft.is_open or (is_recorded and not _can_grow(draft, node)):
        draft = _open(base, is_recorded)
    target = view.of(draft.array) if view else draft.array
    if view and target.size and not np.may_share_memory(target, draft.array):
        return False  # a reshape that was a view in an earlier layout

    target[index] = value
    node = peek(base)[1]
    draft.array = draft.array[...]  # a new object, by which views know that they are behind
    hold(base, draft.array, node)
    if node:
        node.value = draft.array
    if not is_leaf:
        set_gradient(base, None)
    if node and is_recorded:
        origins = view.of(draft.origins) if view else draft.origins
        origins[index] = draft.add_source(node, value, parent)
    return True


def _can_grow(draft: Draft, node: Node | None) -> bool:
    """Whether the node can take one more write. Walks pay for each source, so there is a limit."""
    has_room = draft.recorded_writes < 2 * draft.array.size
    return node is not None and has_room and draft.release_reads(node)


def _open(base: Tensor, is_recorded: bool) -> Draft:
    """Give a tensor a copy of its array that nobody else holds."""
    old, node = peek(base)
    draft = base.link = Draft(old.copy("K"), COPIED_WRITES)
    draft.is_open = True
    if is_recorded:
        draft.origins = np.empty_like(draft.array, np.intp)  # laid out alike, for the same views
        draft.origins[...] = np.arange(old.size).reshape(old.shape)
        settings = {"origins": draft.origins, "dtype": old.dtype}
        node = Node(draft.array, assemble, [old], settings, [node])
        node.call_site = hooks.call_site()
    become(base, draft.array, node)
    return draft
