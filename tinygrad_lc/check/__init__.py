"""The gradient checker.

The verdict is built up in subject, slopes, probes, kinks and verdict. A failure is explained by
entries, mistakes, diagnosis and reference. arguments, handwritten and layers adapt the user's code.
"""

from tinygrad_lc.check.api import check_layer, gradcheck
from tinygrad_lc.check.report import Entry, GradientError, Report
