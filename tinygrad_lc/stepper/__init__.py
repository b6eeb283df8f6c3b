"""Step through a backward pass: as data, in a terminal, in a notebook or on a page.

The record
recording.py  `explain`, which watches the walk. Start here
steps.py      the pass as data, which trace.py gives its methods
names.py      a name for each array, and notation.py to read "dW[0, 1]" back
sections.py   the stages and the turn of a loop that each op is in
formulas.py   each built-in rule as maths, and source.py for its code

The numbers
slopes.py     an op's slopes, from its own rule
terms.py      the sum behind an entry of a contribution
scattered.py  reads a sparse gradient without writing it out
excerpts.py   the part of a large array that is shown
sizes.py      the gradient's size along the pass

The views
text.py       `print(trace)`, and terminal.py for the prompt
page.py       the page, from assets/ and from page_data.py, page_cards.py and page_arrays.py
svg.py        a figure, which shares layout.py with the page
dot.py        Graphviz text

The questions
why.py        `trace.why`, which follows nudges.py along routes.py or up to zeros.py
verdict.py    its answer
marking.py    `trace.compare`
marks.py      its answer
"""

from tinygrad_lc.stepper.marks import Marks
from tinygrad_lc.stepper.recording import explain
from tinygrad_lc.stepper.steps import Input, Step, Variable
from tinygrad_lc.stepper.trace import Trace
from tinygrad_lc.stepper.verdict import Why

__all__ = ["Input", "Marks", "Step", "Trace", "Variable", "Why", "explain"]
