"""Layers in a row."""

from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import Any, Self

from tinygrad_lc.nn.module import Module


class Sequential(Module):
    """Feed each layer the result of the one before. Takes layers, or one dict of named layers.

    A plain function, such as `np.tanh`, serves as a layer too.
    """

    def __init__(self, *layers: Any) -> None:
        self._names: list[str] = []
        named = len(layers) == 1 and isinstance(layers[0], Mapping)
        for name, layer in layers[0].items() if named else enumerate(layers):
            self.add_module(str(name), layer)

    def add_module(self, name: str, module: Any) -> None:
        if isinstance(module, type) or not callable(module):
            raise TypeError(
                f"Layer {name} of Sequential is {module!r}, not a layer. Write ReLU() with its "
                "brackets, and Sequential(*layers) for a list."
            )
        if hasattr(self, name):
            raise ValueError(f"Sequential already has something named {name!r}. Use another name.")
        setattr(self, name, module)
        self._names = [*self._names, name]

    def append(self, module: Any) -> Self:
        name = len(self)
        while hasattr(self, str(name)):  # a slice keeps its layers' names
            name += 1
        self.add_module(str(name), module)
        return self

    def forward(self, x: Any) -> Any:
        for name in self._names:
            try:
                x = getattr(self, name)(x)
            except Exception as error:
                error.add_note(f"In layer {name} of {type(self).__name__}.")
                raise
        return x

    __call__ = property(attrgetter("forward"))  # no stage of its own: its layers are the stages

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._names)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequential({name: getattr(self, name) for name in self._names[index]})
        return getattr(self, self._names[index])

    def __setitem__(self, index: int, layer: Any) -> None:
        setattr(self, self._names[index], layer)
