"""Optimisers and learning-rate schedules, with PyTorch's names, arguments and arithmetic."""

from tinygrad_lc.optim import lr_scheduler
from tinygrad_lc.optim.algorithms import SGD, Adam, AdamW, RMSprop
from tinygrad_lc.optim.optimizer import Optimizer
