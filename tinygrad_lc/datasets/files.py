"""What the loaders share: fetching a file once, finding it, and reading it within a limit."""

import gzip
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tinygrad_lc._extras import needs_extra

Dataset = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
PathLike = str | os.PathLike[str]

MEGABYTE = 2**20
GZIP_MAGIC = b"\x1f\x8b"
MAX_DEPTH = 4
# What a folder's name may hold without saying which data set is in it.
FILLER = re.compile(r"data(sets?)?|raw|input|archive|master|main|original|idx|\(\d+\)|[\W_]")


def download(url: str, checksum: str, dataset: str) -> Path:
    """The file at `url`, from the cache if it is there and whole."""
    with needs_extra("data", f"Downloading {dataset}"):
        import pooch

    cache = Path(os.environ.get("TINYGRAD_LC_DATA") or pooch.os_cache("tinygrad_lc"))
    downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=2**16)
    name = url.rpartition("/")[2]
    try:
        return Path(pooch.retrieve(url, checksum, name, cache / dataset, downloader=downloader))
    except (OSError, ValueError) as error:  # pooch reports a wrong checksum as a ValueError
        raise OSError(
            f"Could not download {url} into {cache / dataset}. Check the network and that the "
            "folder is writable, or fetch the data some other way and pass its path to "
            f"tg.datasets.{dataset}(path). The cause: {error}"
        ) from error


def existing(path: PathLike) -> Path:
    found = Path(path).expanduser()
    if not found.exists():
        raise FileNotFoundError(f"{found} does not exist. Check the path.")
    return found


def subject_of(folder: Path) -> str:
    """What a folder is named for: "mnist" for MNIST_data, and "" for raw."""
    return FILLER.sub("", folder.name.lower())


def folders_in(root: Path, is_relevant: Callable[[str], bool]) -> list[Path]:
    """`root` and the folders below it, nearest first. Those on other subjects are not entered."""
    found, level = [root], [root] if root.is_dir() else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for folder in level
            for child in sorted(folder.glob("[!.]*"))
            if (not (subject := subject_of(child)) or is_relevant(subject)) and child.is_dir()
        ]
        found += level
    return found


def find(folder: Path, *spellings: str) -> Path | None:
    """The file of one of these names. Kaggle unpacks each into a folder that has its name."""
    outer = [folder / name for name in spellings]
    inner = [place / name for place in outer for name in spellings]
    return next((path for path in outer + inner if os.path.isfile(path)), None)


def read_bytes(path: Path, limit: int) -> bytes:
    """A file's content, unzipped if need be. A browser may unzip a file and keep its name."""
    with path.open("rb") as file:
        is_zipped = file.peek(2).startswith(GZIP_MAGIC)
        content = (gzip.GzipFile(fileobj=file) if is_zipped else file).read(limit + 1)
    check_size(len(content), limit)
    return content


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"it holds more than the limit of {limit // MEGABYTE} MB")


@contextmanager
def reading(name: object, kind: str) -> Iterator[None]:
    """Say which file was at fault, whatever went wrong with its content."""
    try:
        yield
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(
            f"Cannot read {name} as {kind}: {str(error).rstrip('.')}. It is truncated, damaged or "
            "another kind of file. Check the path, or download it again."
        ) from error
