"""MNIST and Fashion-MNIST, which share their file names and the IDX format."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np

from tinygrad_lc.datasets import files
from tinygrad_lc.safety.labels import check_labels

FASHION_MNIST_CLASSES = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
    "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)  # fmt: skip
NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
URLS = {
    "mnist": "https://storage.googleapis.com/cvdf-datasets/mnist/",
    "fashion_mnist": "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
}
CHECKSUMS = {  # in the order of NAMES. Fashion-MNIST's authors publish only MD5
    "mnist": (
        "sha256:440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        "sha256:3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        "sha256:8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        "sha256:f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    ),
    "fashion_mnist": (
        "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "md5:25c81989df183df01b3e8a0aad5dffbe",
        "md5:bef4ecab320f06d8554ea6380940ec79",
        "md5:bb300cfdad3c16e7a12a480ee83cd310",
    ),
}
SUBJECTS = {  # the data set that a folder of each name holds
    "mnist": "mnist",
    "fashion": "fashion_mnist",
    "fashionmnist": "fashion_mnist",
    "fmnist": "fashion_mnist",
}
FIRST_LABELS = {  # of each training set and test set. Nothing in a file's header tells them apart
    (5, 0, 4, 1, 9, 2, 1, 3, 1, 4): "mnist",
    (7, 2, 1, 0, 4, 1, 4, 9, 5, 9): "mnist",
    (9, 0, 0, 3, 0, 2, 7, 2, 5, 5): "fashion_mnist",
    (9, 2, 1, 1, 6, 1, 4, 6, 5, 7): "fashion_mnist",
}

DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
MAX_BYTES = 256 * files.MEGABYTE  # MNIST's largest file has 45


def mnist(path: files.PathLike | None = None) -> files.Dataset:
    """MNIST's digits, with uint8 images of shape (N, 28, 28) and labels from 0 to 9.

    `path` is the folder of the four IDX files, gzipped or not, or one above it as torchvision
    and Kaggle lay them out. Without one, they are downloaded once.
    """
    return _load("mnist", path)


def fashion_mnist(path: files.PathLike | None = None) -> files.Dataset:
    """Zalando's pictures of clothes, read and returned just as `mnist` is."""
    return _load("fashion_mnist", path)


def read_idx(path: files.PathLike) -> np.ndarray:
    """The array in one IDX file, gzipped or not."""
    file = files.existing(path)
    with files.reading(file, "an IDX file"):
        content = files.read_bytes(file, MAX_BYTES)
        # Two zero bytes, a type code, the number of axes, then each axis's length.
        if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in DTYPES:
            raise ValueError("it does not start with an IDX header")
        dtype, start = np.dtype(DTYPES[content[2]]), 4 + 4 * content[3]
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4).tolist()
        if len(content) - start != math.prod(shape) * dtype.itemsize:
            raise ValueError(
                f"its header promises shape {tuple(shape)}, but {len(content) - start:,} bytes "
                "of data follow"
            )
        array = np.frombuffer(content, dtype, offset=start).reshape(shape)
    return array.astype(dtype.newbyteorder("="))


def _load(dataset: str, path: files.PathLike | None) -> files.Dataset:
    if path is None:
        paths = [
            files.download(f"{URLS[dataset]}{name}.gz", checksum, dataset)
            for name, checksum in zip(NAMES, CHECKSUMS[dataset], strict=True)
        ]
    else:
        paths = _locate(dataset, files.existing(path).resolve())
    return (*_labelled(*paths[:2]), *_labelled(*paths[2:]))


def _locate(dataset: str, root: Path) -> list[Path]:
    """The four files, all from one folder, and not those of the other data set."""
    folders = files.folders_in(root, SUBJECTS.__contains__)
    copies = {folder: [_find(name, folder) for name in NAMES] for folder in folders}
    copies = {folder: paths for folder, paths in copies.items() if any(paths)}
    owners = {folder: _owners(folder, paths) for folder, paths in copies.items()}
    # Files that could be either will do only if none are known to be the right ones.
    candidates = [folder for folder in copies if owners[folder] == {dataset}]
    candidates = candidates or [folder for folder in copies if not owners[folder]]
    if copies and not candidates:
        folder = next(iter(copies))
        (other,) = owners[folder] - {dataset}
        raise FileNotFoundError(
            f"{root} has no {NAMES[0]} of {dataset}: the two data sets share their file names, and "
            f"{folder} holds files of {other}. Read those with tg.datasets.{other}, or pass a "
            f"folder with all four of {dataset}'s."
        )
    folder = max(candidates, key=lambda folder: sum(map(bool, copies[folder])), default=root)
    paths = copies.get(folder, [None] * len(NAMES))
    if None in paths:
        name = NAMES[paths.index(None)]
        raise FileNotFoundError(
            f"{folder} has no {name} or {name}.gz. Pass the folder that holds the four IDX "
            "files, after unpacking any .zip. To read a single one, use tg.datasets.read_idx."
        )
    return [path for path in paths if path]


def _find(name: str, folder: Path) -> Path | None:
    # Some unzippers restore the older name that is stored inside MNIST's .gz files.
    older = name.replace("-idx", ".idx")
    return files.find(folder, name, f"{name}.gz", older, f"{older}.gz")


def _owners(folder: Path, paths: list[Path | None]) -> set[str]:
    """Whose files these are, by their labels, or failing that by the name of their folder."""
    starts = []
    for path in filter(None, paths[1::2]):
        with suppress(ValueError):  # damage is reported only in the copy that is chosen
            starts.append(tuple(read_idx(path).ravel()[:10].tolist()))
    if known := {FIRST_LABELS[start] for start in starts if start in FIRST_LABELS}:
        return known
    subject = next(filter(None, map(files.subject_of, [folder, *folder.parents])), "")
    return {SUBJECTS[subject]} if subject in SUBJECTS else set()


def _labelled(image_file: Path, label_file: Path) -> tuple[np.ndarray, np.ndarray]:
    images, labels = read_idx(image_file), read_idx(label_file)
    with files.reading(image_file, "images"):
        if images.ndim != 3 or images.dtype != np.uint8:
            raise ValueError(f"it holds {images.dtype} of shape {images.shape}")
    with files.reading(label_file, f"the labels of {image_file.name}"):
        return images, check_labels(labels, len(images), classes=10)
