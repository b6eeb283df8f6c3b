"""Choosing between entries. Ties are left to test_kinks.py."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tests.ops.harness import Case
from tests.ops.strategies import scattered, scattered_together
from tinygrad_lc import ops
from tinygrad_lc.testing import arrays, scores_and_labels

masks = hnp.arrays(bool, (2, 3))
GAPS = np.array([0, np.nan, np.inf, -np.inf, 0])


def picked(scores, labels, keepdims=False):
    entries = np.array([row[label] for row, label in zip(scores, labels, strict=True)])
    return entries[:, None] if keepdims else entries


def cleaned_in_place(x):
    x = x + GAPS.astype(x.dtype)
    np.nan_to_num(x, copy=False, nan=1, posinf=2, neginf=-2)
    return x


CASES = [
    *[Case(f, scattered_together()) for f in (np.maximum, np.minimum, np.fmax, np.fmin)],
    Case(np.maximum, st.sampled_from([0, 0.5]), scattered()),
    Case(np.fmax, scattered(3), call=lambda x: np.fmax([np.nan, 0, np.nan], x)),
    Case(ops.relu, scattered(), reference=lambda x: np.maximum(x, 0)),
    Case(np.where, masks, arrays(3), arrays((2, 1)), covers=[ops.where]),
    Case(np.where, scattered(3), arrays(3), 0.5),
    Case(np.where, arrays((2, 3))),
    Case(np.clip, scattered_together(3)),
    Case(np.clip, scattered(), st.sampled_from([None, -1, 2]), 1.5),
    Case(np.clip, scattered(), call=lambda x: x.clip(min=-0.5)),
    Case(
        np.select,
        st.lists(masks, min_size=2, max_size=2),
        st.lists(arrays(3), min_size=2, max_size=2),
        st.just(1) | arrays(()),
    ),
    Case(
        np.piecewise,
        scattered(),
        call=lambda x: np.piecewise(x, [x < 0, x < -1], [np.sin, 2, np.sqrt]),
    ),
    Case(np.piecewise, scattered(4), call=lambda x: np.piecewise(x, x > 0, [np.power], 3)),
    Case(np.nan_to_num, arrays(5), call=lambda x: np.nan_to_num(x + GAPS, posinf=9, neginf=-9)),
    Case(np.nan_to_num, arrays(5), call=cleaned_in_place),
    Case(ops.gather, scores_and_labels(), keepdims=st.booleans(), reference=picked),
    Case(
        ops.negative_log_likelihood,
        scores_and_labels(),
        reference=lambda scores, labels: -picked(scores, labels).mean(),
    ),
]
