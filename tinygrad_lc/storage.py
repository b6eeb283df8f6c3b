"""Nested state in one `.npz`, without pickle. docs/saving.md describes the format."""

import io
import json
import math
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

import numpy as np

from tinygrad_lc import randomness
from tinygrad_lc._checks import check_keys
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.trees import MAX_DEPTH

VERSION = 1
MANIFEST = "tinygrad_lc"  # the entry that says how the others nest
MAX_MANIFEST_BYTES = 2**24
DEFAULT_MAX_BYTES = 2**30
MAX_EXPANSION = 20  # we store arrays as they are, but a user may have compressed the file
ARRAY_KINDS = "fiubSU"

FilePath = str | os.PathLike[str]


def save(path: FilePath, state: Any) -> None:
    """Write nested dicts, lists and tuples of arrays, numbers, strings and None to `path`.

    An object with a `state_dict()` is saved as that. Until the new file is whole, the old stays.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"The path comes first, as in tg.save(path, state), not {type(path)}.")
    arrays: dict[str, np.ndarray] = {}
    manifest = json.dumps({"version": VERSION, "state": _encode(state, ("state",), arrays)})
    if len(manifest) > MAX_MANIFEST_BYTES:
        raise ValueError("This state has too many separate items. Turn long lists into arrays.")
    entries: dict[str, Any] = {MANIFEST: np.array(manifest.encode()), **arrays}
    with _replacing(Path(path).expanduser()) as file:
        np.savez(file, **entries)


def load(path: FilePath, into: Any = None, *, max_bytes: int = DEFAULT_MAX_BYTES) -> Any:
    """The state that `tg.save` wrote to `path`.

    `into` is a model, optimiser, schedule or classifier, or a dict of them with saved keys. Either
    all of them take their saved state, or none changes.
    """
    with open(Path(path).expanduser(), "rb") as file:
        try:
            state = _read(file, max_bytes)
        except _Refused as reason:
            raise ValueError(f"Cannot load {os.fspath(path)!r}: {reason}") from None
        except _SIGNS_OF_DAMAGE as error:
            raise ValueError(
                f"Cannot load {os.fspath(path)!r}: it is truncated or damaged, or was not written "
                f"by tg.save ({type(error).__name__}: {error}). Use another copy."
            ) from None
    if into is not None:
        _restore(list(_targets(into, state)))
    return state


# ---- writing


def _encode(item: Any, path: tuple[Any, ...], arrays: dict[str, np.ndarray]) -> Any:
    """`item` as JSON's types, with its arrays moved to `arrays`."""
    if len(path) > MAX_DEPTH:
        raise ValueError(f"This state contains itself, or nests over {MAX_DEPTH} levels deep.")
    if hasattr(item, "state_dict"):
        item = item.state_dict()
    if isinstance(item, Tensor):
        item = item.numpy()
    is_array = isinstance(item, np.ndarray | np.generic) and not hasattr(item, "mask")
    if is_array and item.dtype.kind in ARRAY_KINDS:
        name = ".".join(quote(str(key), safe="", errors="replace")[:100] for key in path)
        name = f"{name}#{len(arrays)}" if name in arrays else name
        arrays[name] = np.asarray(item)
        return {"array" if isinstance(item, np.ndarray) else "scalar": name}
    if item is None or isinstance(item, bool | int | float | str):
        return item
    if isinstance(item, list | tuple):
        parts = [_encode(part, (*path, index), arrays) for index, part in enumerate(item)]
        return parts if isinstance(item, list) else {"tuple": parts}
    if isinstance(item, Mapping):  # as pairs, since JSON would turn the keys into strings
        return {
            "dict": [
                [_encode(key, path, arrays), _encode(part, (*path, key), arrays)]
                for key, part in item.items()
            ]
        }
    where = "state" + "".join(f"[{key!r}]" for key in path[1:])
    what = f"an array of {item.dtype}" if is_array else f"a {type(item).__name__}"
    raise TypeError(
        f"Cannot save {where}, {what}, without pickle. Use dicts, lists, tuples, numbers, strings, "
        "None, arrays of those, and objects with a state_dict()."
    )


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` in one step once it is safely on the disk."""
    path = path.resolve()  # write through a link, not over it
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {str(path)!r}: make its folder first.")
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise PermissionError(f"Cannot save to {str(path)!r}: it is read-only, or not a file.")
    draft = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.tmp")
    try:
        with open(draft, "xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


# ---- reading


class _Refused(Exception):
    """The file is understood, and we will not load it."""


_SIGNS_OF_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, OSError, LookupError, TypeError, ValueError,
    RuntimeError, SyntaxError,
)  # fmt: skip


def _read(file: BinaryIO, max_bytes: int) -> Any:
    with zipfile.ZipFile(file) as archive:
        entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
        size = sum(entry.file_size for entry in archive.infolist())
        if size > max_bytes:
            raise _Refused(
                f"it is too large: {size:,} bytes, and the limit is {max_bytes:,}. If you expect "
                "that, pass a larger max_bytes=."
            )
        if MANIFEST not in entries:
            raise _Refused("it was not written by tg.save. For a plain .npz, use np.load.")
        if size > MAX_MANIFEST_BYTES + MAX_EXPANSION * os.fstat(file.fileno()).st_size:
            raise _Refused(f"it unpacks to {size:,} bytes, which is too large for its own size.")
        if entries[MANIFEST].file_size > MAX_MANIFEST_BYTES + 1024:  # and an .npy header
            raise _Refused("its list of contents is too large.")
        manifest = json.loads(_read_array(archive, entries.pop(MANIFEST)).item())
        if manifest["version"] != VERSION:
            raise _Refused(
                f"it has format version {manifest['version']!r}, and this tinygrad_lc reads "
                f"version {VERSION}. Upgrade tinygrad_lc."
            )
        state = _decode(manifest["state"], archive, entries)
        if entries:
            raise ValueError(f"nothing refers to the entry {next(iter(entries))!r}")
        return state


def _read_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(entry) as stream:
        data = io.BytesIO(stream.read(entry.file_size))  # read whole, so its checksum is checked
    # NumPy would set aside whatever memory the header asks for.
    np.lib.format.read_magic(data)
    shape, _, dtype = np.lib.format.read_array_header_1_0(data)
    if dtype.kind not in ARRAY_KINDS:
        raise _Refused(f"{entry.filename!r} holds {dtype}, which tg.save never writes.")
    if math.prod(shape) * dtype.itemsize != entry.file_size - data.tell():
        raise ValueError(f"{entry.filename!r} claims shape {shape}, which is not its size")
    data.seek(0)
    return np.lib.format.read_array(data, allow_pickle=False)


def _decode(item: Any, archive: zipfile.ZipFile, entries: dict[str, zipfile.ZipInfo]) -> Any:
    match item:
        case [*parts]:
            return [_decode(part, archive, entries) for part in parts]
        case {"tuple": [*parts]}:
            return tuple(_decode(parts, archive, entries))
        case {"dict": [*pairs]}:
            return dict(_decode(pairs, archive, entries))
        case {"array": name}:
            return _read_array(archive, entries.pop(name))
        case {"scalar": name}:
            return _read_array(archive, entries.pop(name))[()]
        case dict():
            raise ValueError(f"an item of unknown kind {list(item)[:1]}")
    return item


def _targets(into: Any, state: Any) -> Iterator[tuple[Any, Any]]:
    """Each object to load into, with its part of the state."""
    if hasattr(into, "load_state_dict"):
        yield into, state
    elif isinstance(into, Mapping):
        saved = state if isinstance(state, Mapping) else {}
        check_keys(saved, into, f"into=, as the file holds {list(saved)[:8]}", optional=saved)
        for key, part in into.items():
            yield from _targets(part, state[key])
    else:
        raise TypeError(
            f"into= takes an object with load_state_dict(), or a dict of them, not "
            f"{type(into).__name__}. Read other values from what tg.load returns."
        )


def _restore(targets: list[tuple[Any, Any]]) -> None:
    before = [(target, target.state_dict()) for target, _ in targets] if len(targets) > 1 else []
    stream, begun = randomness.training.bit_generator.state, 0
    try:
        for target, state in targets:
            begun += 1
            target.load_state_dict(state)
    except BaseException:
        if before:  # one object alone loads all or nothing by itself
            for target, old in reversed(before[:begun]):
                target.load_state_dict(old)
            randomness.resume_training(stream)
        raise
