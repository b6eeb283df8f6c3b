"""Small files in the official formats."""

import gzip
import pickle
import struct
import tarfile

import numpy as np

BATCHES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]


def cifar_data(rows=4):
    """Six batches of images and labels. The images of class n are brighter in row n."""
    random = np.random.default_rng(0)
    labels = np.arange(6 * rows).reshape(6, rows) % 10
    images = random.integers(0, 128, (6, rows, 32, 32, 3), np.uint8)
    images[np.arange(32) == labels[..., None]] += 100
    return images, labels


def planes(images):
    return np.stack([np.concatenate([image[..., c].ravel() for c in range(3)]) for image in images])


def binary_batch(images, labels):
    return np.column_stack([labels.astype(np.uint8), planes(images)]).tobytes()


def python3_batch(images, labels):
    return pickle.dumps({"labels": labels.tolist(), "data": planes(images)}, protocol=4)


def python2_batch(images, labels):
    """What Python 2's cPickle wrote at protocol 2, with its 8-bit strings and memo."""
    data = planes(images).tobytes()
    return b"".join(
        [
            b"\x80\x02}q\x01(U\x04dataq\x02cnumpy.core.multiarray\n_reconstruct\nq\x03",
            b"cnumpy\nndarray\nq\x04K\x00\x85U\x01b\x87Rq\x05(K\x01",
            b"M" + struct.pack("<H", len(images)) + b"M\x00\x0c\x86",
            b"cnumpy\ndtype\nq\x06U\x02u1K\x00K\x01\x87Rq\x07",
            b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb",
            b"\x89T" + struct.pack("<I", len(data)) + data + b"tb",
            b"U\x06labelsq\x08]q\x09(" + b"".join(b"K" + bytes([n]) for n in labels) + b"e",
            b"U\x0bbatch_labelq\x0aU\x07a batchq\x0b",
            b"U\x09filenamesq\x0c]q\x0dU\x05a.pngr\x00\x01\x00\x00au.",
        ]
    )


def write_cifar(parent, encode=binary_batch, rows=4):
    is_binary = encode is binary_batch
    folder = parent / ("cifar-10-batches-bin" if is_binary else "cifar-10-batches-py")
    folder.mkdir(parents=True)
    for name, images, labels in zip(BATCHES, *cifar_data(rows), strict=True):
        (folder / (name + ".bin" * is_binary)).write_bytes(encode(images, labels))
    return folder


def archive_of(folder, path):
    with tarfile.open(path, "w:gz") as archive:
        archive.add(folder, folder.name)
    return path


def idx_bytes(array, code=0x08):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


def write_mnist(folder, zipped=True):
    random = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    arrays = []
    for split, rows in [("train", 6), ("t10k", 3)]:
        for kind, top, shape in [("images-idx3", 256, (rows, 28, 28)), ("labels-idx1", 10, rows)]:
            arrays.append(random.integers(0, top, shape, np.uint8))
            content = idx_bytes(arrays[-1])
            path = folder / (f"{split}-{kind}-ubyte" + ".gz" * zipped)
            path.write_bytes(gzip.compress(content) if zipped else content)
    return arrays
