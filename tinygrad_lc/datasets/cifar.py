"""CIFAR-10, by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton, in both official layouts."""

import io
import re
import tarfile
from collections.abc import Container
from itertools import islice
from pathlib import Path, PurePosixPath

import numpy as np

from tinygrad_lc.datasets import files
from tinygrad_lc.datasets.pickles import read_arrays
from tinygrad_lc.safety.labels import check_labels

URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
CHECKSUM = "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"

CIFAR10_CLASSES = (
    "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck",
)  # fmt: skip
PYTHON_NAMES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
BINARY_NAMES = [f"{name}.bin" for name in PYTHON_NAMES]
ALL_NAMES = BINARY_NAMES + PYTHON_NAMES
ARCHIVE_NAME = re.compile(r"cifar-?10(?!0|-matlab).*\.(tar|tar\.gz|tgz)")

PIXELS = 3 * 32 * 32
OFFICIAL_BATCH_ROWS = 10_000
MAX_BATCH_BYTES = 64 * files.MEGABYTE  # an official batch has 30
MAX_ARCHIVE_BYTES = 400 * files.MEGABYTE  # unzipped, an official archive has 178
MAX_ARCHIVE_MEMBERS = 1000

Batch = tuple[np.ndarray, np.ndarray]


def cifar10(path: files.PathLike | None = None) -> files.Dataset:
    """CIFAR-10, with uint8 images of shape (N, 32, 32, 3) and labels from 0 to 9.

    `path` is the folder of batches (binary or Python), one above it, or the .tar.gz. Without
    one, the archive is downloaded once.
    """
    source = files.download(URL, CHECKSUM, "cifar10") if path is None else files.existing(path)
    batches = _read_folder(source) if source.is_dir() else _read_archive(source)

    is_official = any(len(labels) == OFFICIAL_BATCH_ROWS for _, labels in batches.values())
    for name, (_, labels) in batches.items():
        with files.reading(source / name, "a CIFAR-10 batch"):
            if is_official and len(labels) < OFFICIAL_BATCH_ROWS:
                raise ValueError(f"it has {len(labels):,} images, not {OFFICIAL_BATCH_ROWS:,}")
    *train, test = batches.values()
    return (*_joined(train), *_joined([test]))


def _read_folder(parent: Path) -> dict[str, Batch]:
    def batches_in(folder: Path) -> dict[str, Path]:
        return {name: path for name in ALL_NAMES if (path := files.find(folder, name))}

    def completeness(folder: Path) -> int:
        present = batches_in(folder)
        return max(len(present.keys() & names) for names in (BINARY_NAMES, PYTHON_NAMES))

    folders = files.folders_in(parent, lambda subject: "cifar" in subject)
    folder = max(folders, key=completeness)
    if completeness(folder) < len(BINARY_NAMES):
        for archive in (path for place in folders for path in sorted(place.glob("cifar*"))):
            if ARCHIVE_NAME.fullmatch(archive.name) and archive.is_file():
                return _read_archive(archive)
    paths, batches = batches_in(folder), {}
    for name in _layout(paths, folder):
        with files.reading(paths[name], "a CIFAR-10 batch"):
            batches[name] = _parse(name, files.read_bytes(paths[name], MAX_BATCH_BYTES))
    return batches


def _read_archive(path: Path) -> dict[str, Batch]:
    # Unzipping it whole checks gzip's checksum, which tarfile would stop short of.
    with files.reading(path, "a CIFAR-10 archive"):
        content = io.BytesIO(files.read_bytes(path, MAX_ARCHIVE_BYTES))
        try:
            with tarfile.open(fileobj=content, mode="r:") as archive:
                contents = _batch_files(archive)
        except (tarfile.TarError, RecursionError) as error:
            raise ValueError(f"it is not a whole .tar.gz, nor a folder ({error})") from error
    content.close()
    batches = {}
    for name in _layout(contents, path):
        with files.reading(f"{name} in {path}", "a CIFAR-10 batch"):
            batches[name] = _parse(name, contents.pop(name))
    return batches


def _batch_files(archive: tarfile.TarFile) -> dict[str, bytes]:
    members = list(islice(archive, MAX_ARCHIVE_MEMBERS + 1))
    if len(members) > MAX_ARCHIVE_MEMBERS:
        raise ValueError(f"it holds more than {MAX_ARCHIVE_MEMBERS} files")
    by_name = {PurePosixPath(member.name).name: member for member in members if member.isfile()}
    contents = {}
    for name, member in by_name.items():
        if name in ALL_NAMES and (file := archive.extractfile(member)):
            files.check_size(member.size, MAX_BATCH_BYTES)
            contents[name] = file.read()
    return contents


def _layout(present: Container[str], place: Path) -> list[str]:
    """The six names to read, from whichever layout is there."""
    names = max(BINARY_NAMES, PYTHON_NAMES, key=lambda names: sum(n in present for n in names))
    if missing := [name for name in names if name not in present]:
        raise FileNotFoundError(
            f"{place} lacks CIFAR-10's {', '.join(missing)}. Pass the folder cifar-10-batches-bin "
            "or cifar-10-batches-py, its parent, or the .tar.gz that it came in. Unpack a .zip "
            "first."
        )
    return names


def _parse(name: str, content: bytes) -> Batch:
    if name in BINARY_NAMES:  # each record is a label, then the red, green and blue planes
        if len(content) % (1 + PIXELS):
            raise ValueError(f"its {len(content):,} bytes are not whole records of {1 + PIXELS:,}")
        records = np.frombuffer(content, np.uint8).reshape(-1, 1 + PIXELS)
        pixels, labels = records[:, 1:], records[:, 0]
    else:
        pixels, labels = read_arrays(content, "data", "labels")
        if pixels.dtype != np.uint8 or pixels.shape[1:] != (PIXELS,):
            raise ValueError(f"its data is {pixels.dtype} of shape {pixels.shape}")
    if not len(pixels):
        raise ValueError("it has no images")
    images = pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return images, check_labels(labels, len(images), len(CIFAR10_CLASSES))


def _joined(batches: list[Batch]) -> Batch:
    images, labels = zip(*batches, strict=True)
    # Left alone, concatenate keeps the planes apart in memory, and each later reshape copies.
    in_row_order = np.empty((sum(map(len, images)), 32, 32, 3), np.uint8)
    return np.concatenate(images, out=in_row_order), np.concatenate(labels)
