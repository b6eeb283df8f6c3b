"""The one fix for a call that would drop a gradient, and translations of PyTorch's habits."""

import dis
import sys
import traceback
from types import FrameType
from typing import Any

import numpy as np

from tinygrad_lc.arrays.matrices import is_sparse
from tinygrad_lc.places import user_frame

IMPORT = "`import tinygrad_lc.numpy as np`"
OWN_OP = "Write it with NumPy's functions, or give it a backward rule with @tg.op."
FOR_SCIPY = (
    "Many of SciPy's functions take tensors after `import tinygrad_lc.scipy as scipy`. If this is "
    "not one of them, write it with NumPy's functions, or give it a backward rule with @tg.op."
)
VALUES_ONLY = ("matplotlib", "pandas", "seaborn", "numpy.testing", "numpy.random")
FOR_MATH = {
    "fsum": "np.sum", "dist": "np.linalg.norm", "isclose": "np.isclose",
    "erf": "scipy.special.erf", "erfc": "scipy.special.erfc", "gamma": "scipy.special.gamma",
    "lgamma": "scipy.special.gammaln",
}  # fmt: skip


def lost_gradient(conversion: str) -> str:
    """The message for a tracked tensor that is being converted, as by "float(t)"."""
    frame = user_frame()
    steps = [step for step in dis.get_instructions(frame.f_code) if step.offset <= frame.f_lasti]
    if steps[-1].opname in ("STORE_SUBSCR", "STORE_SLICE"):
        return (
            "`array[i] = t` on a plain array would drop this tensor's gradient. Make the array "
            f"with np.zeros_like(t), or with np.zeros after {IMPORT}."
        )
    if _is_in_sparse_product():
        return (
            "SciPy would drop this tensor's gradient in `A @ t`, where A is a sparse matrix. Write "
            "tg.ops.matmul(A, t)."
        )
    if steps[-1].argrepr == "@":
        return (
            "pandas would drop this tensor's gradient in `table @ t`. Write table.to_numpy() @ t."
        )
    if (path := _callee(steps)) in ([], ["(...)"]):
        if name := _library_function(frame):
            fix = FOR_SCIPY if _is_in_scipy(frame) else OWN_OP
            return f"{name}() would drop this tensor's gradient. {fix}"
        return (
            f"{conversion} would drop this tensor's gradient. To build arrays from tensors, use "
            f"{IMPORT}. For the value alone, use .detach() or .item()."
        )
    return f"{'.'.join(path)}() would drop this tensor's gradient. {_fix(path, frame)}"


def _is_in_sparse_product() -> bool:
    return any(
        frame.f_code.co_name in ("__matmul__", "dot") and is_sparse(frame.f_locals.get("self"))
        for frame, _ in traceback.walk_stack(sys._getframe())
    )


def _library_function(users: FrameType) -> str | None:
    """The function through which the call entered a library other than NumPy, if it did."""
    found = None
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame is users:
            break
        library = frame.f_globals.get("__name__", "").partition(".")[0]
        if library not in ("tinygrad_lc", "numpy"):
            found = f"{library}'s {frame.f_code.co_name}"
    return found


def _is_in_scipy(users: FrameType) -> bool:
    return (_library_function(users) or "").startswith("scipy'")


def _callee(steps: list[dis.Instruction]) -> list[str]:
    """The dotted name that the last instruction calls. Bytecode has it even with no source."""
    call = steps[-1].positions
    if "CALL" not in steps[-1].opname or call is None:
        return []
    path: list[str] = []
    for step in steps:
        at = step.positions
        if at and (at.lineno, at.col_offset) == (call.lineno, call.col_offset) and at != call:
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                path.append(step.argval)
            elif step.opname.startswith("LOAD_") and isinstance(step.argval, str):
                path = [step.argval]
            elif "CALL" in step.opname or "BINARY" in step.opname:
                path = ["(...)"]
    return path


def _fix(path: list[str], frame: FrameType) -> str:
    found: Any = (frame.f_builtins | frame.f_globals | dict(frame.f_locals)).get(path[0])
    is_from_numpy = found is np
    for attribute in path[1:]:
        found = getattr(found, attribute, None)
    name = getattr(found, "__name__", path[-1])
    home = getattr(found, "__module__", None) or type(getattr(found, "__self__", found)).__module__
    library = home.partition(".")[0]
    if name == "dot":
        return f"For X.dot(W), write X @ W, or make X with np.eye or np.zeros after {IMPORT}."
    if name == "tolist":
        return "Use list(t), or t.numpy().tolist() for the values alone."
    if library == "scipy" or _is_in_scipy(frame):
        return FOR_SCIPY
    if name in ("softmax", "log_softmax", "logsumexp"):
        return f"Use tg.ops.{name}."
    if name == "float":
        return "Leave the call out, or use t.item() for the value alone."
    if name == "int" or (isinstance(found, type) and issubclass(found, np.integer)):
        return "For an index, round first, as in int(np.floor(t)), or write int(t.item())."
    if isinstance(found, type) and issubclass(found, np.floating):
        return f"Use t.astype(np.{name})."
    if library == "math" and (name in FOR_MATH or hasattr(np, name)):
        return f"Use {FOR_MATH.get(name, f'np.{name}')}."
    if home.startswith(VALUES_ONLY):
        return "It needs only the values, so pass t.numpy()."
    if library == "numpy" or is_from_numpy:
        return f"Use {IMPORT}, whose functions take tensors and lists of them."
    if library == "tinygrad_lc":
        return "It takes plain values there, so pass t.detach() if no gradient should flow."
    return OWN_OP


# ---- PyTorch's habits

KEYWORDS = {
    "dim": "Write axis=.",
    "keepdim": "Write keepdims=.",
    "unbiased": "Write ddof=1 for True, and ddof=0 for False.",
    "descending": "Sort the negated values, or reverse the result with np.flip.",
    "start_dim": "To keep the first axis, write t.reshape(len(t), -1).",
    "end_dim": "Use t.reshape.",
    "gradient": "Write upstream=.",
    "grad_outputs": "Use tg.vjp, and give that to its pullback.",
    "inputs": "Use tg.grad(f)(x), for the gradient by x alone.",
    "create_graph": "Gradients from tg.grad can be differentiated again: write tg.grad(f)(x) "
    "inside the loss, or tg.grad(tg.grad(f)).",
    "retain_graph": "Leave it out: a transform frees no graph.",
    "allow_unused": "Leave it out: an unused argument gets zeros.",
    "device": "Leave it out: all runs on the CPU.",
}
ATTRIBUTES = {
    **{name: f"np.{name}(t)" for name in ("abs", "exp", "log", "sqrt", "tanh", "sin", "cos")},
    **{name: f"tg.ops.{name}(t)" for name in ("relu", "sigmoid", "softmax", "log_softmax")},
    **dict.fromkeys(["cpu", "cuda", "device", "contiguous"], "t itself: all runs on the CPU"),
    **dict.fromkeys(["add_", "sub_", "mul_", "div_"], "t += x and its like, under tg.no_grad()"),
    **dict.fromkeys(["zero_", "fill_", "copy_"], "t[...] = x, under tg.no_grad()"),
    **dict.fromkeys(["mm", "bmm", "matmul"], "t @ x"),
    **dict.fromkeys(["to", "type", "float", "double", "long"], "t.astype(dtype)"),
    **dict.fromkeys(["expand", "expand_as"], "np.broadcast_to(t, shape)"),
    "unsqueeze": "np.expand_dims(t, axis)", "permute": "t.transpose(*axes)", "t": "t.T",
    "clone": "t.copy()", "clamp": "t.clip(low, high)", "dim": "t.ndim", "numel": "t.size",
    "pow": "t ** p", "norm": "np.linalg.norm(t)", "gather": "np.take_along_axis(t, index, axis)",
    "masked_fill": "np.where(mask, value, t)", "requires_grad_": "t.requires_grad = True",
    "data": "t.numpy() to read, and t[...] = x under tg.no_grad() to write",
    "retain_grad": "nothing: every tensor that you still hold gets its .grad",
    "grad_fn": "tg.explain(t), which shows the graph",
}  # fmt: skip


FUNCTIONS = {
    "cat": "np.concatenate", "randn": "np.random.randn", "rand": "np.random.rand",
    "from_numpy": "tg.tensor", "manual_seed": "tg.seed", "autograd": "tg.grad",
    "inference_mode": "tg.no_grad", "softmax": "tg.ops.softmax", "relu": "tg.ops.relu",
}  # fmt: skip


def instead_of(name: str) -> str:
    """The end of the message for `tg.zeros`, `tg.cat` and their like."""
    if name in FUNCTIONS:
        return f". Use {FUNCTIONS[name]}."
    return f". Use np.{name}: NumPy's functions take tensors." if name in np.__all__ else ""


def refuse_pytorch_keywords(function: str, keywords: Any) -> None:
    if habits := [
        f"{name}= is PyTorch's. {KEYWORDS[name]}" for name in keywords if name in KEYWORDS
    ]:
        raise TypeError(f"In {function}, {' '.join(habits)}") from None


def refuse_keywords(function: str, keywords: Any) -> None:
    """For keywords that a function does not take."""
    refuse_pytorch_keywords(function, keywords)
    if keywords:
        raise TypeError(f"{function} got an unexpected keyword argument {next(iter(keywords))!r}")


def missing_attribute(name: str) -> property:
    """A `__getattr__` could say this too, but would slow the reading of every other attribute."""

    def refuse(self: Any, *value: Any) -> None:
        raise AttributeError(
            f"Tensors have no .{name}, which is PyTorch's. Use {ATTRIBUTES[name]}."
        )

    return property(refuse, refuse)
