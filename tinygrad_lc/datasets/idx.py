"""MNIST and Fashion-MNIST, which share their file names and the IDX format."""

import math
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
SUBFOLDERS = {  # the last of each is where torchvision keeps the files
    "mnist": (".", "raw", "mnist", "MNIST/raw"),
    "fashion_mnist": (".", "raw", "fashion-mnist", "fashion_mnist", "FashionMNIST/raw"),
}

DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
MAX_BYTES = 256 * files.MEGABYTE  # MNIST's largest file has 45


def mnist(path: files.PathLike | None = None) -> files.Dataset:
    """MNIST's digits, with uint8 images of shape (N, 28, 28) and labels from 0 to 9.

    `path` is the folder of the four IDX files, gzipped or not. Without one, they are downloaded
    once.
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
        folders = [files.existing(path) / name for name in SUBFOLDERS[dataset]]
        paths = [_find(name, folders) for name in NAMES]
    return (*_labelled(*paths[:2]), *_labelled(*paths[2:]))


def _find(name: str, folders: list[Path]) -> Path:
    # Some unzippers restore the older name that is stored inside MNIST's .gz files.
    spellings = (name, f"{name}.gz", name.replace("-idx", ".idx"))
    for folder in folders:
        for spelling in spellings:
            if (folder / spelling).is_file():
                return folder / spelling
    raise FileNotFoundError(
        f"{folders[0]} has no {name} or {name}.gz. Pass the folder that holds the four IDX "
        "files. To read a single one, use tg.datasets.read_idx."
    )


def _labelled(image_file: Path, label_file: Path) -> tuple[np.ndarray, np.ndarray]:
    images, labels = read_idx(image_file), read_idx(label_file)
    with files.reading(image_file, "images"):
        if images.ndim != 3 or images.dtype != np.uint8:
            raise ValueError(f"it holds {images.dtype} of shape {images.shape}")
    with files.reading(label_file, f"the labels of {image_file.name}"):
        return images, check_labels(labels, len(images), classes=10)
