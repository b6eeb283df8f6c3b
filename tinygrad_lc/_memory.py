"""One request to the C library's allocator, which makes a training loop much quicker."""

import numpy as np


def keep_freed_memory() -> None:
    """Let each step reuse the memory that the step before it freed.

    glibc gives freed memory back to the system, and the next step then pays a page fault for every
    4 kB. It keeps up to twice the size of the largest block under 32 MiB that it has seen freed,
    so we show it one. The block is never touched, so this costs nothing, on any platform.
    """
    np.empty(31 * 2**20, np.uint8)
