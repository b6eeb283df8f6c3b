import io
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal

import tinygrad_lc as tg
from tinygrad_lc import nn


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.npz"


def trained(outputs=2):
    model = nn.Sequential(nn.Linear(2, outputs), nn.BatchNorm1d(outputs))
    optimizer = tg.optim.Adam(model.parameters())
    tg.fit(model, np.eye(2), [0, 1], optimizer=optimizer, epochs=1, progress=False)
    return {"model": model, "optimizer": optimizer}


def states(objects):
    return {name: part.state_dict() for name, part in objects.items()}


def test_values_and_types_come_back(path):
    state = {
        "numbers": [1, 2**100, 0.1, -np.inf, np.nan, True, None, np.float32(0.5)],
        "arrays": (np.arange(6, dtype=np.uint8).reshape(2, 3).T, np.array(2.0), np.empty((0, 3))),
        "text": ["é\0", np.array(["cat", "dog"])],
        "a.b": np.ones(1),
        "a": {"b": np.zeros(1), "../c": np.ones(2, bool)},
        (1e-7, 2): {0: np.array([0]), "0": np.array([1]), None: {}},
    }
    tg.save(path, state)
    assert repr(tg.load(path)) == repr(state)


def test_the_path_is_used_as_given_and_numpy_reads_the_file(tmp_path):
    tg.save(str(tmp_path / "weights"), {"layer": {"W": tg.tensor([1.0], requires_grad=True)}})
    with np.load(tmp_path / "weights") as file:
        assert file["state.layer.W"].tolist() == [1]
        assert json.loads(file["tinygrad_lc"].item())["version"] == 1


def test_a_file_of_version_1_still_loads():
    model = nn.Linear(2, 1)
    optimizer = tg.optim.SGD(model.parameters())
    run = {"model": model, "optimizer": optimizer}
    saved = tg.load(Path(__file__).with_name("version_1.npz"), into=run)
    assert saved["notes"] == {"epoch": 1, "shape": (2, 1), "best": np.float32(0.25), "next": None}
    assert model([1, 1]).item() == 4.5  # weights of 1 and 2, and a bias of 3, each less 0.5
    model.bias.grad = [0]
    optimizer.step()  # a rate of 0.5 and a momentum of 0.5, on a velocity of 1
    assert model.bias.item() == 2.25


@pytest.mark.parametrize("kind", [tg.linear.LinearSVM, tg.linear.SoftmaxClassifier])
def test_a_linear_classifier_predicts_and_trains_on(kind, path):
    X, y, _, _ = tg.datasets.spirals(10)
    original, loaded = kind(seed=0), kind()
    original.train(X, y, num_iters=3, batch_size=5)
    tg.save(path, original)
    tg.load(path, into=loaded)
    assert_equal(loaded.predict(X), original.predict(X))
    assert_equal(*(each.train(X, y, num_iters=3, batch_size=5) for each in (loaded, original)))


def test_loading_by_hand_or_only_a_part(path):
    saved, first, second = trained(), trained(), trained()
    tg.save(path, states(saved))
    for name, state in tg.load(path).items():
        first[name].load_state_dict(state)
    tg.load(path, into={"model": second["model"]})
    assert_equal(states(first), states(saved))
    assert_equal(second["model"].state_dict(), saved["model"].state_dict())


def test_a_mismatch_in_one_part_changes_no_part(path):
    tg.save(path, {**trained(), "optimizer": trained(outputs=3)["optimizer"]})
    run = trained()
    before = states(run)
    with pytest.raises(ValueError, match="has shape"):
        tg.load(path, into=run)
    with pytest.raises(ValueError, match="Missing: 'scheduler'"):
        tg.load(path, into={**run, "scheduler": run["model"]})
    with pytest.raises(ValueError, match="does not fit Sequential"):
        tg.load(path, into=run["model"])
    assert_equal(states(run), before)


# ---- saving that fails


def contains_itself():
    state = []
    state.append(state)
    return state


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"a": [1, len]}, r"state\['a'\]\[1\], a builtin"),
        (np.array([None]), "an array of object"),
        (np.ma.array([1], mask=[True]), "MaskedArray"),
        (contains_itself(), "contains itself"),
    ],
)
def test_what_needs_pickle_is_refused_and_the_old_file_stays(state, message, path):
    tg.save(path, "old")
    with pytest.raises((TypeError, ValueError), match=message):
        tg.save(path, state)
    assert tg.load(path) == "old"


@pytest.mark.parametrize("step", ["numpy.lib.format.write_array", "os.fsync", "os.replace"])
def test_a_crash_during_a_save_leaves_the_old_file_whole(step, path, monkeypatch):
    def crash(*_, **__):
        assert tg.load(path) == "old"  # as a kill at this moment would leave it
        raise KeyboardInterrupt

    tg.save(path, "old")
    monkeypatch.setattr(step, crash)
    with pytest.raises(KeyboardInterrupt):
        tg.save(path, np.ones(3))
    assert tg.load(path) == "old" and os.listdir(path.parent) == [path.name]


def test_saving_again_keeps_a_link_and_the_permissions(path):
    tg.save(path, "old")
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    tg.save(link, "new")
    assert (tg.load(path), path.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o600, True)


def test_a_bad_path_is_named(path):
    with pytest.raises(TypeError, match="path comes first"):
        tg.save({}, path)
    with pytest.raises(FileNotFoundError, match="make its folder"):
        tg.save(path / "inner.npz", 1)
    with pytest.raises(FileNotFoundError):
        tg.load(path)


# ---- files that will not load


def test_every_truncation_is_refused(path):
    tg.save(path, np.ones(2))
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated or damaged"):
            tg.load(path)


def test_a_damaged_byte_is_refused_or_makes_no_difference(path):
    tg.save(path, {"W": np.ones(2)})
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 14]) + whole[place + 1 :])
        try:
            assert_equal(tg.load(path), {"W": np.ones(2)})
        except ValueError as error:
            assert str(error).startswith("Cannot load")


def manifest(state, version=1):
    return np.array(json.dumps({"version": version, "state": state}).encode())


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"W": np.ones(2)}, "not written by tg.save. For a plain"),
        ({"tinygrad_lc": manifest(1, version=2)}, "format version 2"),
        ({"tinygrad_lc": manifest({"array": "W"})}, "damaged"),
        ({"tinygrad_lc": manifest(1), "W": np.ones(2)}, "nothing refers to"),
        ({"tinygrad_lc": manifest({"array": "W"}), "W": np.array([{}])}, "holds object"),
        ({"tinygrad_lc": np.array(b"[" * 100_000)}, "damaged"),
        ({"tinygrad_lc": manifest({"array": "W"}), "W": np.zeros(3_000_000)}, "unpacks to"),
    ],
)
def test_a_foreign_file_is_refused(entries, message, path):
    np.savez_compressed(path, **entries)
    with pytest.raises(ValueError, match=message):
        tg.load(path)


def test_a_header_cannot_claim_more_memory_than_the_file_holds(path):
    np.savez(path, tinygrad_lc=manifest({"array": "W"}))
    header = io.BytesIO()
    claim = {"shape": (10**12,), "fortran_order": False, "descr": "<f8"}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("W.npy", header.getvalue())
    with pytest.raises(ValueError, match="claims shape"):
        tg.load(path)


def test_the_limit_on_size_can_be_moved(path):
    tg.save(path, np.ones(1000))
    with pytest.raises(ValueError, match=r"too large.*max_bytes"):
        tg.load(path, max_bytes=8000)
    assert tg.load(path, max_bytes=9000).shape == (1000,)
