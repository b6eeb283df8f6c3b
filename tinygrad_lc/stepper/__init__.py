"""Step through a backward pass: as data, in a terminal, in a notebook or on a page."""

from tinygrad_lc.stepper.marks import Marks
from tinygrad_lc.stepper.recording import explain
from tinygrad_lc.stepper.steps import Input, Step, Variable
from tinygrad_lc.stepper.trace import Trace
from tinygrad_lc.stepper.verdict import Why

__all__ = ["Input", "Marks", "Step", "Trace", "Variable", "Why", "explain"]
