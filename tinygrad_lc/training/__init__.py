"""`fit`, `predict` and `minibatches`. Start at loop.py."""

from tinygrad_lc.training.batches import minibatches
from tinygrad_lc.training.loop import fit
from tinygrad_lc.training.prediction import predict

__all__ = ["fit", "minibatches", "predict"]
