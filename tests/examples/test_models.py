import re

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.datasets.fake_files import idx_bytes, write_cifar


def after(label, printed):
    return float(re.search(re.escape(label) + r" (-?\d+\.\d+)", printed)[1])


def test_spirals_need_two_layers(run, tmp_path):
    printed = run("spirals_two_layer.py", "--steps", 200, "--plot", tmp_path / "boundary.png")
    assert after("One layer, test accuracy:", printed) < 0.6
    assert after("Two layers, test accuracy:", printed) > 0.95
    assert (tmp_path / "boundary.png").stat().st_size


def test_two_layers_on_easy_colour_images(run, tmp_path):
    printed = run("cifar10_two_layer.py", write_cifar(tmp_path, rows=40), "--epochs", 8)
    assert after("Validation accuracy:", printed) > 0.9
    assert after("Test accuracy:", printed) > 0.9


def test_convolutions_on_easy_grey_images(run, tmp_path):
    rng = np.random.default_rng(0)
    for split, rows in [("train", 300), ("t10k", 30)]:
        labels = rng.integers(0, 10, rows, np.uint8)
        images = rng.integers(0, 50, (rows, 28, 28), np.uint8)
        images[np.arange(rows), 2 * labels] = 255  # a bright row tells the class
        (tmp_path / f"{split}-images-idx3-ubyte").write_bytes(idx_bytes(images))
        (tmp_path / f"{split}-labels-idx1-ubyte").write_bytes(idx_bytes(labels))
    printed = run("fashion_mnist_conv.py", tmp_path, "--save", tmp_path / "model.npz")
    assert after("Test accuracy:", printed) > 0.9
    assert tg.load(tmp_path / "model.npz")["0.weight"].shape == (16, 1, 3, 3)


def test_the_character_rnn_learns_a_text(run, tmp_path):
    (tmp_path / "text.txt").write_text("déjà vu, " * 20, "utf-8")
    assert "déjà vu, " * 5 in run("char_rnn.py", tmp_path / "text.txt", "--steps", 40)


def test_the_transformer_sorts_unseen_lists(run):
    assert after("without a fault:", run("transformer.py", "--steps", 400)) > 0.9


def test_clipped_gradients_learn_the_spirals(run):
    assert after("Test accuracy:", run("clipped_gradients.py")) > 0.9


def test_the_custom_loss_ignores_outliers(run):
    _, squared, huber = run("custom_loss.py").splitlines()
    assert after("intercept", squared) > 2.5
    assert [after("slope", huber), after("intercept", huber)] == pytest.approx([2, 1], abs=0.05)


def test_the_gaussian_process_finds_the_noise_and_the_curve(run):
    printed = run("gaussian_process.py")
    assert after("noise", printed) == pytest.approx(0.1, abs=0.02)
    assert after("true curve:", printed) < 0.15


def test_the_ode_fit_finds_the_rates_with_a_compiled_loop(run):
    printed = run("ode_fit.py")
    assert after("in a rate:", printed) < 0.02
    assert "of which 0 eager" in printed
