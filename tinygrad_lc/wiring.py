"""What goes into each of the engine's hooks."""

from tinygrad_lc import places
from tinygrad_lc.arrays import conversion, operands, protocols, results, sparse, writes
from tinygrad_lc.engine import hooks
from tinygrad_lc.safety import careful, gradients, guard, labels, outside, structures

__all__ = ["protocols", "writes"]  # importing them gives tensors their methods

hooks.bind = operands.bind
hooks.prepare = operands.prepare
hooks.finish = results.finish
hooks.guard = guard.guard
hooks.note_users_call = outside.note_call
hooks.detour = structures.detour_of
hooks.supervise = careful.supervise
hooks.share_rules = gradients.share_rules
hooks.adder = sparse.adder
hooks.checked_data = conversion.checked_data
hooks.checked_labels = labels.checked_labels
hooks.checked_upstream = gradients.checked_upstream
hooks.checked_gradient = gradients.checked_gradient
hooks.call_site = places.call_site
hooks.blame = gradients.blame
hooks.Sparse = sparse.Sparse
