"""LLVM, and the addresses of what CPython and NumPy offer to machine code."""

import ctypes
import sys
from ctypes import POINTER, c_int, c_ssize_t, c_void_p
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

HEADER = object.__basicsize__  # the bytes at the start of every Python object


class Host(NamedTuple):
    name: str
    features: str
    vector_bytes: int
    registers: int


@cache
def host() -> Host:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    has = llvm.get_host_cpu_features()
    vector_bytes = 64 if has.get("avx512f") else 32 if has.get("avx2") else 16
    registers = 16 if has.get("sse2") and not has.get("avx512f") else 32
    return Host(llvm.get_host_cpu_name(), has.flatten(), vector_bytes, registers)


def compiled(text: str) -> Any:
    """An engine that holds the machine code for some LLVM text, for as long as it lives."""
    cpu = host()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(cpu.name, cpu.features, opt=2, jit=True)
    module = llvm.parse_assembly(text)
    module.verify()
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine


def python_function(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), c_void_p).value or 0


def numpy_function(table: str, place: int) -> int:
    """An entry of one of the tables of NumPy's C API, whose places never change."""
    pointer_in = ctypes.PYFUNCTYPE(POINTER(c_void_p), ctypes.py_object, c_void_p)
    read = pointer_in(python_function("PyCapsule_GetPointer"))
    return read(getattr(sys.modules["numpy._core._multiarray_umath"], table), None)[place]


class _Ufunc(ctypes.Structure):
    """The start of the public struct PyUFuncObject."""

    _fields_ = (
        ("header", ctypes.c_char * HEADER),
        ("counts", c_int * 4),
        ("functions", POINTER(c_void_p)),
        ("data", POINTER(c_void_p)),
        ("ntypes", c_int),
    )


@cache
def inner_loop(ufunc: np.ufunc, dtypes: tuple[np.dtype, ...]) -> tuple[int, int] | None:
    """The address of NumPy's loop for these floats, and its data, if a trial call agrees."""
    *given, result = dtypes
    types = "".join(dtype.char for dtype in given) + "->" + result.char
    is_numpys = vars(np).get(ufunc.__name__) is ufunc  # another library's may call into Python
    if not is_numpys or types not in ufunc.types or any(dtype.kind != "f" for dtype in given):
        return None
    struct, place = _Ufunc.from_address(id(ufunc)), ufunc.types.index(types)
    if (struct.counts[0], struct.ntypes) != (ufunc.nin, ufunc.ntypes) or not struct.functions[
        place
    ]:
        return None
    address, data = struct.functions[place], (struct.data and struct.data[place]) or 0

    arrays = [np.linspace(0.25, 1.75 + n, 7).astype(dtype) for n, dtype in enumerate(dtypes)]
    pointers = (c_void_p * len(arrays))(*[array.ctypes.data for array in arrays])
    steps = (c_ssize_t * len(arrays))(*[array.itemsize for array in arrays])
    loop = ctypes.CFUNCTYPE(None, *[c_void_p] * 4)(address)
    loop(pointers, ctypes.byref(c_ssize_t(7)), steps, data)
    with np.errstate(all="ignore"):
        agrees = np.array_equal(arrays[-1], ufunc(*arrays[:-1]), equal_nan=True)
    return (address, data) if agrees else None
