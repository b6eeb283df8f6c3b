"""The gradient checker. api.py has its two functions, and report.py what they return.

What is checked
subject.py      a function of one flat vector, with a claimed gradient
arguments.py    finds the variables among a call's arguments
handwritten.py  gradients given as `grad=`, `vjp=`, `jacobian=` or a pair of functions
layers.py       objects with `forward` and `backward`
foreign.py      functions of PyTorch's or JAX's arrays

Whether it is right
slopes.py       measures the slope along one line
probes.py       chooses the lines through one point
jumps.py        allows for a solver's own error
kinks.py        asks whether a gradient on a kink is a subgradient
verdict.py      judges the point, and its surroundings where need be
reference.py    compares with the engine's gradient instead, if given a `reference=`
precision.py    looks for an overflow in the precision that was given
progress.py     counts the calls of a long check

Why it is wrong
entries.py      finds the wrong entries
mistakes.py     names the mistake that fits them
diagnosis.py    finds the faulty rule
omissions.py    finds the stage of a reference that was left out
"""

from tinygrad_lc.check.api import check_layer, gradcheck
from tinygrad_lc.check.report import Entry, GradientError, Report
