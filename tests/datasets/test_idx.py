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
    "layout", ["{0}/{0}", "{0}/{1}", "{1}/{1}.gz", "input/mnist-dataset/{0}/{1}", "MNIST/raw/{0}"]
)
def test_kaggles_and_torchvisions_layouts(tmp_path, layout):
    written = fake.write_mnist(tmp_path / "source", zipped=False)
    for path in list((tmp_path / "source").iterdir()):
        target = tmp_path / layout.format(path.name, path.name.replace("-idx", ".idx"))
        target.parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)
    np.testing.assert_equal(tg.datasets.mnist(tmp_path), tuple(written))


def write_marked(folder, mark, test_labels=(0,) * 10):
    folder.mkdir(parents=True, exist_ok=True)
    images = np.full((10, 28, 28), mark)
    for name, array in zip(idx.NAMES, [images, [0] * 10, images, test_labels], strict=True):
        (folder / name).write_bytes(fake.idx_bytes(np.array(array, np.uint8)))


@pytest.mark.parametrize(
    "digits, clothes",
    [
        (".", "FashionMNIST/raw"),
        ("raw", "fashionmnist"),
        ("MNIST/raw", "."),
        ("mnist", "mnist/fashion"),
        ("data/MNIST_data", "data/Fashion-MNIST"),
    ],
)
def test_each_data_set_is_found_beside_the_other(tmp_path, digits, clothes):
    for mark, folder in enumerate([digits, clothes, "KMNIST/raw"]):
        write_marked(tmp_path / folder, mark)
    assert tg.datasets.mnist(tmp_path)[0].max() == 0
    assert tg.datasets.fashion_mnist(tmp_path)[0].max() == 1


def test_a_missing_file_is_not_made_up_from_another_folder(tmp_path):
    write_marked(tmp_path, 0)
    write_marked(tmp_path / "FashionMNIST/raw", 1)
    (tmp_path / "FashionMNIST/raw" / idx.NAMES[2]).unlink()
    with pytest.raises(FileNotFoundError, match="raw has no t10k-images"):
        tg.datasets.fashion_mnist(tmp_path)


@pytest.mark.parametrize("folder", [".", "FashionMNIST/raw"])
def test_the_labels_give_a_data_set_away_wherever_it_is(tmp_path, folder):
    write_marked(tmp_path / folder, 3, [7, 2, 1, 0, 4, 1, 4, 9, 5, 9])
    assert tg.datasets.mnist(tmp_path)[0].max() == 3
    with pytest.raises(FileNotFoundError, match="holds files of mnist"):
        tg.datasets.fashion_mnist(tmp_path)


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
