"""The gradient checker."""

from tinygrad_lc.check.api import gradcheck
from tinygrad_lc.check.report import GradientError, Report
