"""The gradient checker.

The verdict is built up in subject, slopes, jumps, probes, kinks, verdict and precision. A failure
is explained by entries, mistakes, diagnosis, reference and omissions. arguments, handwritten,
layers and foreign adapt the user's code to a subject.
"""

from tinygrad_lc.check.api import check_layer, gradcheck
from tinygrad_lc.check.report import Entry, GradientError, Report
