import gzip
import io
import pickle
import tarfile

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.datasets import fake_files as fake
from tinygrad_lc.datasets import cifar


def assert_is_the_fake_data(loaded):
    images, labels = fake.cifar_data()
    expected = np.concatenate(images[:5]), labels[:5].ravel(), images[5], labels[5]
    for found, wanted in zip(loaded, expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)
        assert found.flags.c_contiguous and found.flags.writeable


@pytest.mark.parametrize("encode", [fake.binary_batch, fake.python2_batch, fake.python3_batch])
def test_each_layout_as_a_folder_its_parent_or_an_archive(tmp_path, encode):
    folder = fake.write_cifar(tmp_path / "parent", encode)
    archive = fake.archive_of(folder, tmp_path / "cifar-10-any.tar.gz")
    unzipped = tmp_path / "unzipped.tar"
    unzipped.write_bytes(gzip.decompress(archive.read_bytes()))
    for path in [folder, str(folder), folder.parent, archive, archive.parent, unzipped]:
        assert_is_the_fake_data(tg.datasets.cifar10(path))


@pytest.mark.filterwarnings("ignore:.*(numpy.core|align)")
def test_the_python_2_fixture_is_a_real_pickle():
    images, labels = (part[0] for part in fake.cifar_data())
    batch = pickle.loads(fake.python2_batch(images, labels), encoding="bytes")
    np.testing.assert_array_equal(batch[b"data"], fake.planes(images))
    assert batch[b"labels"] == labels.tolist()


def test_a_whole_copy_is_preferred_to_a_partial_one(tmp_path):
    (fake.write_cifar(tmp_path) / "test_batch.bin").unlink()
    fake.write_cifar(tmp_path, fake.python3_batch)
    assert_is_the_fake_data(tg.datasets.cifar10(tmp_path))


@pytest.mark.parametrize("above", ["cifar-10-python", "input/cifar10-python", "archive (1)"])
def test_kaggles_layouts(tmp_path, above):
    folder = fake.write_cifar(tmp_path / above, fake.python3_batch)
    assert_is_the_fake_data(tg.datasets.cifar10(tmp_path))
    for path in list(folder.iterdir()):  # each file in a folder of its own
        content = path.read_bytes()
        path.unlink()
        path.mkdir()
        (path / path.name).write_bytes(content)
    assert_is_the_fake_data(tg.datasets.cifar10(tmp_path))


def test_the_right_archive_is_picked_among_others(tmp_path):
    (tmp_path / "data").mkdir()
    for name in ["cifar-10-matlab.tar.gz", "cifar-100-python.tar.gz"]:
        (tmp_path / name).write_bytes(b"")
    fake.archive_of(fake.write_cifar(tmp_path / "source"), tmp_path / "data/cifar-10-python.tar")
    assert_is_the_fake_data(tg.datasets.cifar10(tmp_path))


def test_a_missing_path_or_batch_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere does not exist"):
        tg.datasets.cifar10(tmp_path / "nowhere")
    folder = fake.write_cifar(tmp_path, fake.python3_batch)
    (folder / "data_batch_3").unlink()
    for path in [tmp_path, fake.archive_of(folder, tmp_path / "some.tar.gz")]:
        with pytest.raises(FileNotFoundError, match=r"lacks CIFAR-10's data_batch_3\."):
            tg.datasets.cifar10(path)


@pytest.mark.parametrize("encode", [fake.binary_batch, fake.python2_batch])
@pytest.mark.parametrize(
    "spoil",
    [lambda b: b[:-100], lambda b: b"", lambda b: b"<html>Not found</html>", lambda b: b"x" * 3073],
    ids=["truncated", "empty", "a web page", "the size of a record"],
)
def test_a_bad_batch_is_named(tmp_path, encode, spoil):
    (path,) = fake.write_cifar(tmp_path, encode).glob("data_batch_2*")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=r"data_batch_2.*truncated, damaged or another kind"):
        tg.datasets.cifar10(tmp_path)


def test_a_batch_cut_between_two_records_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(cifar, "OFFICIAL_BATCH_ROWS", 4)
    path = fake.write_cifar(tmp_path) / "test_batch.bin"
    path.write_bytes(path.read_bytes()[:-3073])
    with pytest.raises(ValueError, match=r"test_batch\.bin.* 3 images, not 4"):
        tg.datasets.cifar10(tmp_path)


@pytest.mark.parametrize(
    "spoil",
    [lambda b: b[:5000], lambda b: b[:-8] + bytes(8), lambda b: b"text", lambda b: b""],
    ids=["truncated", "wrong checksum", "foreign", "empty"],
)
def test_a_bad_archive_is_named(tmp_path, spoil):
    path = fake.archive_of(fake.write_cifar(tmp_path), tmp_path / "bad.tar.gz")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=r"bad\.tar\.gz as a CIFAR-10 archive"):
        tg.datasets.cifar10(path)


def test_oversized_input_is_refused(tmp_path, monkeypatch):
    folder = fake.write_cifar(tmp_path)
    archive = fake.archive_of(folder, tmp_path / "some.tar.gz")
    for limit, path in [("BATCH", folder), ("BATCH", archive), ("ARCHIVE", archive)]:
        with monkeypatch.context() as patch:
            patch.setattr(cifar, f"MAX_{limit}_BYTES", 10_000)
            with pytest.raises(ValueError, match="more than the limit"):
                tg.datasets.cifar10(path)


def test_an_archive_of_too_many_files_is_refused(tmp_path):
    with tarfile.open(tmp_path / "many.tar.gz", "w:gz") as archive:
        for number in range(1001):
            archive.addfile(tarfile.TarInfo(str(number)), io.BytesIO())
    with pytest.raises(ValueError, match="more than 1000 files"):
        tg.datasets.cifar10(tmp_path / "many.tar.gz")
