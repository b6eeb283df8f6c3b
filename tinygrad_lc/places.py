"""Telling our code from the user's, and pointing at the user's."""

import os
import sys
from functools import cache
from sys import _getframe
from types import CodeType, FrameType
from typing import Any

PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep
CallSite = tuple[CodeType, int]


def is_ours(thing: Any) -> bool:
    """Whether this package defines a function or a class. A user's wrapper of one is theirs."""
    scope = getattr(thing, "__globals__", None)
    home = scope.get("__name__") if scope else getattr(thing, "__module__", None)
    return (home or "").partition(".")[0] == __package__


class _OurFiles(dict[str, bool]):
    """Every op asks about each frame, and a lookup is quicker than comparing paths."""

    def __missing__(self, path: str) -> bool:
        return self.setdefault(path, path.startswith(PACKAGE_FOLDER))


_is_our_file = _OurFiles()


def call_site() -> CallSite:
    """The nearest caller outside this package. Its line is worked out only if it is needed."""
    frame = _getframe(3)  # past Op.apply and its caller, which are always ours
    while _is_our_file[(code := frame.f_code).co_filename] and frame.f_back:
        frame = frame.f_back
    return code, frame.f_lasti


def user_frame() -> FrameType:
    """The nearest frame of the user's own, past this package and the libraries that it is in."""
    frame = _getframe(1)
    while _is_our_file[frame.f_code.co_filename] and frame.f_back:
        frame = frame.f_back
    above: FrameType | None = frame
    while above and _is_in_a_library(above):
        above = above.f_back
    return above or frame


def _is_in_a_library(frame: FrameType) -> bool:
    """The usual ones are known by name, since they may be installed in any folder."""
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    is_usual = package in ("numpy", "scipy", "pandas", "matplotlib", "sklearn")
    return is_usual or frame.f_code.co_filename.startswith(_library_folders())


@cache
def is_library(module: str) -> bool:
    """Whether the module of this name is ours, Python's own or an installed one."""
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    return module in sys.builtin_module_names or path.startswith(_library_folders())


@cache
def _library_folders() -> tuple[str, ...]:
    import sysconfig  # slow to import, and needed only for messages

    return (PACKAGE_FOLDER, *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


def location(site: CallSite | None) -> str:
    """A call site as its file and line."""
    if site is None:
        return "an unknown line"
    code, offset = site
    line = next(line for start, end, line in code.co_lines() if start <= offset < end)
    return f"{code.co_filename}:{line}"
