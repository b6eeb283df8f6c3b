import gzip

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.datasets import fake_files as fake
from tinygrad_lc.datasets import idx


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("load", [tg.datasets.mnist, tg.datasets.fashion_mnist])
def test_reads_a_folder(tmp_path, load, zipped):
    written = fake.write_mnist(tmp_path, zipped)
    loaded = load(tmp_path)
    np.testing.assert_equal(loaded, tuple(written))
    assert [array.dtype for array in loaded] == [np.uint8, np.intp] * 2
    assert all(array.flags.writeable for array in loaded)


@pytest.mark.parametrize("rename", [lambda n: n + ".gz", lambda n: n.replace("-idx", ".idx")])
def test_names_that_browsers_and_unzippers_leave(tmp_path, rename):
    written = fake.write_mnist(tmp_path, zipped=False)
    for path in list(tmp_path.iterdir()):
        path.rename(path.with_name(rename(path.name)))
    np.testing.assert_equal(tg.datasets.mnist(tmp_path), tuple(written))


def test_one_data_set_is_not_taken_for_the_other(tmp_path):
    written = fake.write_mnist(tmp_path / "FashionMNIST" / "raw")
    np.testing.assert_equal(tg.datasets.fashion_mnist(tmp_path), tuple(written))
    with pytest.raises(FileNotFoundError, match="has no train-images-idx3-ubyte"):
        tg.datasets.mnist(tmp_path)


@pytest.mark.parametrize(
    "code, dtype", [(0x09, "i1"), (0x0B, "i2"), (0x0C, "i4"), (0x0D, "f4"), (0x0E, "f8")]
)
def test_other_types_are_big_endian(tmp_path, code, dtype):
    array = np.array([[1, -2, 3]], dtype)
    (tmp_path / "file").write_bytes(fake.idx_bytes(array.astype(">" + dtype), code))
    np.testing.assert_array_equal(tg.datasets.read_idx(tmp_path / "file"), array, strict=True)


LABELS = fake.idx_bytes(np.zeros(6, np.uint8))


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "IDX header"),
        (b"label,pixel1\n", "IDX header"),
        (LABELS[:-1], r"promises shape \(6,\), but 5 bytes"),
        (LABELS[:6], "truncated"),
        (gzip.compress(LABELS)[:-9], "truncated"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "promises shape"),
        (fake.idx_bytes(np.zeros(5, np.uint8)), "each of 6 rows"),
        (fake.idx_bytes(np.full(6, 10, np.uint8)), "from 0 to 9"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named(tmp_path, content, cause):
    fake.write_mnist(tmp_path)
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(content)
    with pytest.raises(ValueError, match=f"train-labels.*{cause}"):
        tg.datasets.mnist(tmp_path)


def test_labels_in_place_of_images(tmp_path):
    fake.write_mnist(tmp_path)
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(LABELS)
    with pytest.raises(ValueError, match=r"train-images.* holds uint8 of shape \(6,\)"):
        tg.datasets.mnist(tmp_path)


def test_unzipping_stops_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(idx, "MAX_BYTES", 2**20)
    # Reading on would reach the broken end, and give another error.
    (tmp_path / "large.gz").write_bytes(gzip.compress(bytes(2**22))[:-9])
    with pytest.raises(ValueError, match="limit of 1 MB"):
        tg.datasets.read_idx(tmp_path / "large.gz")
