"""Functions of PyTorch's or JAX's arrays. Whoever has such an array has imported its library."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinygrad_lc.check.arguments import Arguments, argument_names
from tinygrad_lc.check.handwritten import Function, HandWritten
from tinygrad_lc.check.subject import NoGradient, Subject, Vector, describe
from tinygrad_lc.transforms.argnums import ArgNums, positions
from tinygrad_lc.transforms.vectors import split
from tinygrad_lc.trees import leaves, map_leaves


class Torch:
    def __init__(self, torch: Any) -> None:
        self.torch, self.array_type, self.float64 = torch, torch.Tensor, torch.float64
        self.finfo = torch.finfo

    def owns(self, item: Any) -> bool:
        return self.is_float(item) or isinstance(item, self.torch.nn.Module)

    def is_float(self, item: Any) -> bool:
        return isinstance(item, self.array_type) and item.is_floating_point()

    def to_numpy(self, item: Any) -> Any:
        if not isinstance(item, self.array_type):
            return item
        return (item.float() if item.dtype == self.torch.bfloat16 else item).numpy(force=True)

    def array(self, values: Any, like: Any) -> Any:
        return self.torch.tensor(values, device=like.device, requires_grad=True)

    def cast(self, array: Any, dtype: Any) -> Any:
        return array.to(dtype, copy=True)

    @contextmanager
    def scope(self, dtype: Any) -> Iterator[None]:
        with self.torch.enable_grad(), self.torch.random.fork_rng(devices=[]):
            yield

    def vjp(self, f: Function, arrays: list[Any]) -> tuple[list[Any], Function]:
        def pullback(upstreams: list[Any]) -> Any:
            total = sum((out * g.detach()).sum() for out, g in zip(outs, upstreams, strict=True))
            return self.torch.autograd.grad(total, arrays, materialize_grads=True)

        outs = f(*arrays)
        return outs, pullback

    def as_function(self, f: Any, args: Sequence[Any]) -> tuple[Function, Sequence[Any], list[str]]:
        """A function, its arguments and their names. A module's parameters become arguments."""
        owner, count = getattr(f, "__self__", f), len(args)
        if isinstance(owner, type) and issubclass(owner, self.torch.autograd.Function):
            forward = owner.forward  # type: ignore[attr-defined]
            if "ctx" in inspect.signature(forward).parameters:
                forward = functools.partial(forward, None)
            return f, args, argument_names(forward, count)
        if not isinstance(f, self.torch.nn.Module):
            return f, args, argument_names(f, count)
        parameters, buffers = dict(f.named_parameters()), dict(f.named_buffers())
        if not any(getattr(leaf, "requires_grad", False) for leaf in leaves(args)):
            args = map_leaves(
                lambda x: x.detach().requires_grad_() if self.is_float(x) else x, args
            )

        def call(*values: Any, **kwargs: Any) -> Any:
            state = dict(zip([*parameters, *buffers], values[count:], strict=True))
            state |= {name: state[name].clone() for name in buffers}
            return self.torch.func.functional_call(f, state, values[:count], kwargs)

        names = [*argument_names(f.forward, count), *parameters, *buffers]
        return call, (*args, *parameters.values(), *buffers.values()), names


class Jax:
    def __init__(self, jax: Any) -> None:
        self.jax, self.array_type, self.float64 = jax, jax.Array, np.dtype(np.float64)
        self.finfo, self.owns = jax.numpy.finfo, self.is_float

    def is_float(self, item: Any) -> bool:
        return isinstance(item, self.array_type) and self._is(item, np.floating)

    def to_numpy(self, item: Any) -> Any:
        if not isinstance(item, self.array_type) or self._is(item, self.jax.dtypes.prng_key):
            return item
        return np.array(item, np.float32 if item.dtype == self.jax.numpy.bfloat16 else None)

    def array(self, values: Any, like: Any) -> Any:
        return self.jax.numpy.asarray(values)

    def cast(self, array: Any, dtype: Any) -> Any:
        return array.astype(dtype)

    def scope(self, dtype: Any) -> Any:
        return self.jax.enable_x64(dtype == self.float64)

    def vjp(self, f: Function, arrays: list[Any]) -> tuple[list[Any], Function]:
        return self.jax.vjp(f, *arrays)

    def as_function(self, f: Any, args: Sequence[Any]) -> tuple[Function, Sequence[Any], list[str]]:
        return f, args, argument_names(f, len(args))

    def _is(self, array: Any, kind: Any) -> bool:
        return self.jax.dtypes.issubdtype(array.dtype, kind)


Library = Torch | Jax
_LIBRARIES: dict[str, Callable[[Any], Library]] = {"torch": Torch, "jax": Jax}


def library_of(f: Any, args: Sequence[Any], argnums: ArgNums | None) -> Library | None:
    loaded = [kind(sys.modules[name]) for name, kind in _LIBRARIES.items() if sys.modules.get(name)]
    chosen = args if argnums is None else [args[n] for n in positions(argnums, len(args))]
    given = [f, *leaves(chosen)]
    return next((library for library in loaded if any(map(library.owns, given))), None)


class ForeignArguments(Arguments):
    """NumPy's arrays go in and come out, and the function sees only its library's."""

    def __init__(
        self,
        library: Library,
        names: list[str],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        argnums: ArgNums | None,
    ) -> None:
        floats = list(filter(library.is_float, leaves(args)))
        if not floats:
            raise TypeError(
                "There is no floating-point tensor to check. Pass a PyTorch module as the "
                "function, with tensors as its arguments."
            )
        self.library, self.example = library, floats[0]
        wanted = {id(x) for x in floats if getattr(x, "requires_grad", False) and argnums is None}
        wanted = wanted or set(map(id, floats))
        if argnums is None:
            argnums = [n for n, arg in enumerate(args) if wanted & set(map(id, leaves(arg)))]
        ours = list(args)
        for n in positions(argnums, len(args)):
            ours[n] = map_leaves(lambda x: library.to_numpy(x) if id(x) in wanted else x, args[n])
        super().__init__(names, ours, kwargs, argnums)
        self.given = list(map(library.to_numpy, self.given))

    @property
    def dtype(self) -> Any:
        return self.library.float64 if self.widens else self.example.dtype

    def settle_precision(self, subject: Subject) -> None:
        """Neither library mixes precisions freely, so float32 weights may rule out float64."""
        try:
            subject.pullback(subject.start)(subject.value(subject.start))
        except Exception:
            self.widens = False
            subject.value_rounding = float(self.library.finfo(self.dtype).eps)

    def call(self, f: Function, values: Sequence[Any]) -> Any:
        with self.library.scope(self.dtype):
            return map_leaves(self.library.to_numpy, self.call_natively(f, self.native(values)))

    def call_natively(self, f: Function, arrays: Sequence[Any]) -> Any:
        return super().call(lambda *a, **k: f(*self._cast(a), **self._cast(k)), arrays)

    def native(self, tree: Any) -> Any:
        with self.library.scope(self.dtype):
            return self._cast(map_leaves(lambda x: self.library.array(x, self.example), tree))

    def call_on_tensors(self, f: Function, tensors: Sequence[Any]) -> Any:
        ours = functools.partial(map_leaves, self.library.to_numpy)
        return super().call(lambda *a, **k: f(*ours(a), **ours(k)), tensors)

    def _cast(self, tree: Any) -> Any:
        is_float, cast = self.library.is_float, self.library.cast
        return map_leaves(lambda x: cast(x, self.dtype) if is_float(x) else x, tree)


class Foreign(HandWritten):
    """The gradient is the library's own, with whatever custom rules the function has."""

    arguments: ForeignArguments

    def __init__(self, f: Function, arguments: ForeignArguments) -> None:
        super().__init__(arguments)
        self.f = f

    def result(self, arrays: list[Any]) -> Any:
        return self.arguments.call(self.f, arrays)

    def gradients(self, arrays: list[Any], upstream: Vector) -> list[Any]:
        arguments, library = self.arguments, self.arguments.library

        def outputs(*natives: Any) -> list[Any]:
            return list(filter(library.is_float, leaves(arguments.call_natively(self.f, natives))))

        with library.scope(arguments.dtype):
            try:
                outs, pullback = library.vjp(outputs, arguments.native(arrays))
                parts = arguments.native(split(upstream, list(map(library.to_numpy, outs))))
                found = pullback(
                    [library.cast(g, o.dtype) for g, o in zip(parts, outs, strict=True)]
                )
            except Exception as error:
                raise NoGradient(f"The backward pass raised {describe(error)}") from error
            return list(map(library.to_numpy, found))
