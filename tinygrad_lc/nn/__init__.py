"""Layers, with PyTorch's names and arguments. Each is a few ops, and a stage in the stepper."""

from tinygrad_lc.nn import init, utils
from tinygrad_lc.nn.activations import (
    ELU,
    GELU,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from tinygrad_lc.nn.attention import MultiheadAttention
from tinygrad_lc.nn.convolution import AvgPool2d, Conv1d, Conv2d, ConvTranspose2d, MaxPool2d
from tinygrad_lc.nn.functional_calls import functional_call
from tinygrad_lc.nn.layers import Dropout, Embedding, Flatten, Identity, Linear
from tinygrad_lc.nn.module import Module
from tinygrad_lc.nn.normalization import BatchNorm1d, BatchNorm2d, GroupNorm, LayerNorm
from tinygrad_lc.nn.parameter import Parameter
from tinygrad_lc.nn.recurrent import GRU, LSTM, RNN
from tinygrad_lc.nn.sequential import Sequential

# PyTorch's names for things that need no layer here.
_INSTEAD = {
    "BCELoss": "tg.losses.binary_cross_entropy",
    "BCEWithLogitsLoss": "tg.losses.binary_cross_entropy_with_logits",
    "CrossEntropyLoss": "tg.losses.cross_entropy",
    "HuberLoss": "tg.losses.huber_loss",
    "L1Loss": "tg.losses.mean_absolute_error",
    "MSELoss": "tg.losses.mean_squared_error",
    "ModuleDict": "a plain dict",
    "ModuleList": "a plain list",
    "ParameterDict": "a plain dict",
    "ParameterList": "a plain list",
    "functional": "NumPy's functions, tg.ops and tg.losses",
}


def __getattr__(name: str) -> object:
    hint = f" Use {_INSTEAD[name]}." if name in _INSTEAD else ""
    raise AttributeError(f"tg.nn has no {name!r}.{hint}")
