"""Downloads, from a server of our own on loopback."""

import hashlib
import http.server
import sys
import threading

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.datasets import fake_files as fake
from tinygrad_lc.datasets import cifar, idx


def checksum(path):
    return "sha256:" + hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves small data sets, with every loader pointed at it."""
    served, requests = tmp_path / "served", []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *args):
            super().__init__(*args, directory=served)

        def log_message(self, *_):
            requests.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.arrays = requests, fake.write_mnist(served)
        server.archive = fake.archive_of(fake.write_cifar(served), served / "cifar.tar.gz")
        server.cache, url = tmp_path / "cache", f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setenv("TINYGRAD_LC_DATA", str(server.cache))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(cifar, "URL", url + server.archive.name)
        monkeypatch.setattr(cifar, "CHECKSUM", checksum(server.archive))
        for dataset in idx.URLS:
            monkeypatch.setitem(idx.URLS, dataset, url)
            sums = [checksum(served / f"{name}.gz") for name in idx.NAMES]
            monkeypatch.setitem(idx.CHECKSUMS, dataset, sums)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_downloads_once_with_a_bar(server, capsys):
    expected = tg.datasets.cifar10(server.archive)
    np.testing.assert_equal(tg.datasets.cifar10(), expected)
    assert "100%" in capsys.readouterr().err
    np.testing.assert_equal(tg.datasets.cifar10(), expected)
    assert server.requests == ["/cifar.tar.gz"]


def test_the_two_mnists_are_cached_apart(server):
    for load in [tg.datasets.mnist, tg.datasets.fashion_mnist] * 2:
        np.testing.assert_equal(load(), tuple(server.arrays))
    assert len(server.requests) == 8


def test_a_damaged_cache_is_fetched_again(server):
    expected = tg.datasets.cifar10()
    (server.cache / "cifar10" / "cifar.tar.gz").write_bytes(b"half")
    np.testing.assert_equal(tg.datasets.cifar10(), expected)


@pytest.mark.parametrize("fault, cause", [("changed", "SHA256"), ("gone", "404"), ("silent", "")])
def test_a_failed_download_says_what_to_do_and_leaves_nothing(server, fault, cause):
    if fault == "changed":
        server.archive.write_bytes(b"something else")
    elif fault == "gone":
        server.archive.unlink()
    else:  # hang up on each caller, as a dead network would
        server.verify_request = lambda *_: False
    with pytest.raises(OSError, match=rf"Check the network.*cifar10\(path\).*{cause}"):
        tg.datasets.cifar10()
    assert not list((server.cache / "cifar10").iterdir())


def test_only_downloading_needs_pooch(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "pooch", None)
    assert len(tg.datasets.cifar10(server.archive)[0]) == 20
    with pytest.raises(ModuleNotFoundError, match="'data' extra"):
        tg.datasets.cifar10()
