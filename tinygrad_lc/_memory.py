"""Letting each step of a training loop reuse the memory that the step before it freed.

glibc gives freed memory back to the system, and the next step then pays a page fault for every
4 kB. It keeps up to twice the size of the largest block under 32 MiB that it has seen freed, so we
show it one of a step's size. The block is never touched, and other allocators ignore it.
"""

import itertools

import numpy as np

from tinygrad_lc.engine.graph import Node

LARGEST_BLOCK = 31 * 2**20
PERIOD = 31  # measuring every pass would slow a graph of small ops by several percent

_passes = itertools.count()


def keep_memory_for(order: list[Node]) -> None:
    """Call it before each backward pass. The first, which may be the only one, changes nothing."""
    if next(_passes) % PERIOD == 1:
        saved = (item for node in order for item in node.args or ())
        sizes = {id(item): item.nbytes for item in saved if type(item) is np.ndarray}
        # Twice, for the gradients, and for the last step's arrays while the next are made.
        keep_memory(2 * sum(sizes.values()))


def keep_memory(size: int) -> None:
    np.empty(min(size, LARGEST_BLOCK), np.uint8)
