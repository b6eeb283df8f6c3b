"""Layers, with PyTorch's names and arguments. Each is a few ops, and a stage in the stepper."""

from tinygrad_lc.nn import utils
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
from tinygrad_lc.nn.convolution import AvgPool2d, Conv2d, MaxPool2d
from tinygrad_lc.nn.layers import Dropout, Embedding, Flatten, Identity, Linear
from tinygrad_lc.nn.module import Module
from tinygrad_lc.nn.normalization import BatchNorm1d, BatchNorm2d, LayerNorm
from tinygrad_lc.nn.parameter import Parameter
from tinygrad_lc.nn.recurrent import LSTM, RNN
from tinygrad_lc.nn.sequential import Sequential
