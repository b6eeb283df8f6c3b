"""Read the plain data in a pickle, without unpickling it.

A pickle is a program. Even with its imports restricted, `pickle.load` lets a few bytes claim
gigabytes of memory or hours of hashing. So `pickletools` parses the instructions, and we follow
only those that build numbers, strings, lists, dicts and arrays of integers.
"""

import pickletools
from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_INSTRUCTIONS = 500_000  # an official CIFAR-10 batch has about 30,000

CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
LITERALS = {
    "INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT",
    "STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE",
    "BINBYTES", "SHORT_BINBYTES", "BYTEARRAY8",
}  # fmt: skip
# How NumPy's arrays and Python's bytes are pickled. These names are compared, never imported.
KNOWN_NAMES = {
    "_codecs.encode",
    "numpy.core.multiarray._reconstruct",
    "numpy.core.multiarray.scalar",
    "numpy.core.numeric._frombuffer",
    "numpy.dtype",
    "numpy.ndarray",
}
INTEGER_CODES = ("u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8")


@dataclass
class Call:
    """A call that the pickle asks for, and that we only write down."""

    function: str
    arguments: list[Any]
    state: Any = None


def read_arrays(content: bytes, *keys: str) -> list[np.ndarray]:
    """Entries of a pickled dict, each an array or a list of integers."""
    try:
        entries = _follow(content)
        return [_integers(entries[key]) for key in keys]
    except (AttributeError, LookupError, OverflowError, TypeError):
        raise ValueError(f"it is not a pickled dict with integer arrays under {keys}") from None


def _follow(content: bytes) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def pop_from(start: int) -> list[Any]:
        items = stack[start:]
        del stack[start:]
        return items

    for count, (opcode, argument, _) in enumerate(pickletools.genops(content)):
        if count > MAX_INSTRUCTIONS:
            raise ValueError(f"its pickle has more than {MAX_INSTRUCTIONS:,} instructions")
        match name := opcode.name:
            case _ if name in LITERALS or name in CONSTANTS:
                stack.append(CONSTANTS.get(name, argument))
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                marks.append(len(stack))
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "EMPTY_LIST" | "EMPTY_TUPLE":  # tuples become lists, which nothing can hash
                stack.append([])
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(pop_from(-int(name[-1])))
            case "LIST" | "TUPLE":
                stack.append(pop_from(marks.pop()))
            case "APPEND" | "APPENDS":
                items = pop_from(-1 if name == "APPEND" else marks.pop())
                stack[-1].extend(items)
            case "EMPTY_DICT":
                stack.append({})
            case "DICT":
                stack.append(_entries(pop_from(marks.pop())))
            case "SETITEM" | "SETITEMS":
                items = pop_from(-2 if name == "SETITEM" else marks.pop())
                stack[-1].update(_entries(items))
            case "GLOBAL" | "STACK_GLOBAL":
                stack.append(_known(*(str(argument).split(" ") if argument else pop_from(-2))))
            case "REDUCE":
                stack.append(Call(*pop_from(-2)))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case _:
                raise ValueError(f"its pickle uses the instruction {name}, which data does not")
    return stack.pop()


def _known(module: str, name: str) -> str:
    full_name = ".".join([module[:100], name[:100]]).replace("numpy._core", "numpy.core")
    if full_name not in KNOWN_NAMES:
        raise ValueError(f"its pickle refers to {full_name!r}, and no code from a file is run")
    return full_name


def _entries(items: list[Any]) -> dict[bytes | str, Any]:
    # Keys that we look for are short. Cutting the others keeps a repeated long one cheap.
    keys = [_raw(key, limit=100).decode("latin1") for key in items[::2]]
    return dict(zip(keys, items[1::2], strict=True))


def _raw(text: Any, limit: int | None = None) -> bytes:
    """Bytes, which Python 2 stored as a string, and Python 3's older protocols as a call."""
    match text:
        case bytes() | bytearray():
            return bytes(text[:limit])
        case str(letters) | Call("_codecs.encode", [str(letters), "latin1"]):
            return letters[:limit].encode("latin1")
    raise TypeError


def _integers(item: Any) -> np.ndarray:
    match item:
        case Call("numpy.core.multiarray._reconstruct", _, [_, shape, dtype, is_fortran, data]):
            return _array(_raw(data), dtype, shape, is_fortran is True)
        case Call("numpy.core.numeric._frombuffer", [data, dtype, shape, order]):
            return _array(_raw(data), dtype, shape, order == "F")
        case list():
            return np.array([_integer(entry) for entry in item], np.int64)
    raise TypeError


def _integer(item: Any) -> int:
    match item:
        case int():
            return item
        case Call("numpy.core.multiarray.scalar", [dtype, data]):
            return int(_array(_raw(data, limit=8), dtype, []))
    raise TypeError


def _array(data: bytes, dtype: Any, shape: Any, is_fortran: bool = False) -> np.ndarray:
    match dtype:
        case Call("numpy.dtype", [code, *_], [_, "<" | ">" | "|" as byte_order, *_]):
            if code in INTEGER_CODES:
                flat = np.frombuffer(data, byte_order + code)
                return flat.reshape(shape, order="F" if is_fortran else "C")
    raise TypeError
