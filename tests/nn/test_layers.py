"""benchmarks/agree_with_torch.py compares these layers with PyTorch's as well."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import signal, special

import tinygrad_lc as tg
from tinygrad_lc import nn
from tinygrad_lc.trees import leaves

ROWS, SEQUENCES, IMAGES = (4, 3), (2, 4, 3), (2, 2, 5, 4)
ACTIVATIONS = {
    nn.ReLU(): lambda x: np.maximum(x, 0),
    nn.LeakyReLU(0.2): lambda x: np.maximum(x, 0.2 * x),
    nn.ELU(2): lambda x: np.maximum(x, 0) + 2 * np.expm1(np.minimum(x, 0)),
    nn.GELU(): lambda x: x * special.ndtr(x),
    nn.SiLU(): lambda x: x * special.expit(x),
    nn.Sigmoid(): special.expit,
    nn.Tanh(): np.tanh,
    nn.Softplus(2): lambda x: np.logaddexp(0, 2 * x) / 2,
    nn.Softmax(0): special.softmax,
    nn.LogSoftmax(0): special.log_softmax,
}
tg.seed(0)
LAYERS = [
    *[(layer, ROWS) for layer in ACTIVATIONS],
    (nn.GELU("tanh"), ROWS),
    (nn.Linear(3, 2), (3,)),
    (nn.Linear(3, 2), SEQUENCES),
    (nn.Flatten(), IMAGES),
    (nn.BatchNorm1d(3), ROWS),
    (nn.BatchNorm1d(4).eval(), SEQUENCES),
    (nn.BatchNorm2d(2), IMAGES),
    (nn.LayerNorm((4, 3)), SEQUENCES),
    (nn.Conv2d(2, 3, (2, 3), stride=2, padding=1), IMAGES),
    (nn.Conv2d(2, 2, 2, padding="same", dilation=2, groups=2, padding_mode="reflect"), IMAGES[1:]),
    (nn.GroupNorm(2, 4), SEQUENCES),
    (nn.Conv1d(4, 2, 2, padding="same", groups=2, padding_mode="circular"), SEQUENCES),
    (nn.ConvTranspose2d(2, 2, 2, (2, 1), 1, 1, groups=2, dilation=2), IMAGES[1:]),
    (nn.GRU(3, 2, bidirectional=True), ROWS),
    (nn.MaxPool2d(3, stride=2, padding=1), IMAGES),
    (nn.AvgPool2d(2, padding=1, count_include_pad=False), IMAGES),
    (nn.MaxPool2d((5, 4)), IMAGES),
    (nn.AvgPool2d((5, 4)), IMAGES[1:]),
    (nn.RNN(3, 2, num_layers=2, bidirectional=True), SEQUENCES),
    (nn.LSTM(3, 2), ROWS),
    (nn.LSTM(3, 1, bidirectional=True), SEQUENCES),
]
every_layer = pytest.mark.parametrize(
    ("layer", "shape"), LAYERS, ids=[type(layer).__name__ for layer, _ in LAYERS]
)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


@every_layer
def test_two_derivatives_by_the_input_and_every_parameter(layer, shape):
    parameters = dict(layer.named_parameters())

    def outputs(x, *values):
        vars(layer).update(zip(parameters, values, strict=True))
        try:
            return list(leaves(layer(x)))
        finally:
            vars(layer).update(parameters)

    values = [parameter.numpy().astype(float) for parameter in parameters.values()]
    tg.gradcheck(outputs, normal(*shape), *values, order=2)


@every_layer
def test_float32_stays_and_pixels_do_not_wrap_around(layer, shape):
    pixels = np.random.default_rng(0).integers(100, 256, shape, np.uint8)
    out = next(iter(leaves(layer(tg.tensor(pixels, dtype=np.float32)))))
    assert out.dtype == np.float32
    assert np.all(next(iter(leaves(layer(pixels)))) == out)


@pytest.mark.parametrize("layer", ACTIVATIONS, ids=repr)
def test_activations_hold_at_extremes(layer):
    x = np.array([-800, -2, 0, 0.5, 800])
    assert_allclose(layer(x), ACTIVATIONS[layer](x), rtol=1e-12)
    assert np.isfinite(tg.jacobian(layer)(x)).all()


@pytest.mark.parametrize("rows", [3, 1000])  # a large mask takes a quicker path
@pytest.mark.parametrize(
    ("layer", "expected"),
    [(nn.ReLU(), [0, 0, np.inf, np.inf]), (nn.MaxPool2d(2), [0, 0, 0, np.inf])],
    ids=["relu", "pool"],
)
def test_what_is_not_selected_gets_zero_under_an_infinite_upstream(layer, expected, rows):
    x = tg.tensor(np.tile([[-1.0, 0], [1, 2]], (rows, 1, 1, 1)), requires_grad=True)
    out = layer(x)
    out.backward(np.full(out.shape, np.inf))
    assert_equal(x.grad.reshape(rows, 4), np.tile(expected, (rows, 1)))


def test_tied_pixels_share_the_gradient():
    gradient = tg.grad(lambda x: np.sum(nn.MaxPool2d(2)(x)))
    assert gradient(np.array([[[3.0, 1], [0, 3]]])).tolist() == [[[0.5, 0], [0, 0.5]]]
    whole = tg.grad(lambda x: np.sum(nn.MaxPool2d(16)(x)))(np.ones((1, 16, 16)))
    assert_equal(whole, 1 / 256)  # more ties than a byte counts


def test_padding_never_wins_a_maximum_and_counts_in_a_mean_by_choice():
    x = np.full((1, 2, 2), -4.0)
    assert_equal(nn.MaxPool2d(2, padding=1)(x), -4)
    assert_equal(nn.AvgPool2d(2, padding=1)(x), -1)
    assert_equal(nn.AvgPool2d(2, padding=1, count_include_pad=False)(x), -4)


def test_convolution_is_scipys_correlation():
    layer, x = nn.Conv2d(2, 3, (3, 2), stride=(2, 1), dtype=np.float64), normal(*IMAGES)
    weight, bias = layer.state_dict().values()
    expected = [[signal.correlate(image, w, "valid")[0, ::2] for w in weight] for image in x]
    assert_allclose(layer(x).numpy(), expected + bias[:, None, None])


def test_a_signal_is_correlated_as_by_numpy():
    layer, x = nn.Conv1d(1, 1, 3, stride=2, padding=2, bias=False, dtype=float), normal(9)
    assert_allclose(
        layer(x[None]).numpy()[0], np.correlate(x, layer.weight.numpy()[0, 0], "full")[::2]
    )


@pytest.mark.parametrize("size", [(7, 7), (8, 9)])
def test_the_transpose_of_a_convolution_is_its_backward_pass(size):
    settings = {"kernel_size": 3, "stride": 3, "padding": 1, "groups": 2, "bias": False}
    down, up = nn.Conv2d(2, 4, **settings), nn.ConvTranspose2d(4, 2, **settings)
    up.load_state_dict(down.state_dict())
    x, maps = tg.tensor(normal(2, 2, *size), requires_grad=True), normal(2, 4, 3, 3)
    down(x).backward(maps)
    assert_allclose(up(maps, output_size=x.shape).numpy(), x.grad)
    with pytest.raises(ValueError, match=r"from \[7, 7\] to \[9, 9\]"):
        up(maps, output_size=(9, 10))


def test_group_norm_works_on_each_group_of_each_sample():
    out = nn.GroupNorm(2, 4, eps=0)(5 + normal(*SEQUENCES)).numpy()[:, 2:]
    assert_allclose([out.mean(axis=(1, 2)), out.std(axis=(1, 2))], [[0, 0], [1, 1]], atol=1e-12)


def test_a_gru_resets_the_states_bias_but_not_the_inputs():
    layer, x, h = nn.GRU(1, 1, dtype=float), 0.7, -0.4
    w, u, b, c = (array.ravel() for array in layer.state_dict().values())
    reset, update, _ = special.expit(w * x + b + u * h + c)
    candidate = np.tanh(w[2] * x + b[2] + reset * (u[2] * h + c[2]))
    assert layer([[x]], [[h]])[1].item() == pytest.approx((1 - update) * candidate + update * h)


@pytest.mark.parametrize("groups", [1, 3, 6])
@pytest.mark.parametrize("tile", [1, 5000, 30_000])  # a row, a few rows, a few groups
def test_convolution_does_not_depend_on_its_tiles_or_on_the_layout(groups, tile, monkeypatch):
    layer = nn.Conv2d(6, 6, 3, padding=1, groups=groups, dtype=float)
    x = normal(9, 6, 8, 16)  # its images are a multiple of 1024 bytes apart

    def results(x):
        layer.zero_grad()
        x = tg.tensor(x, requires_grad=True)
        out = layer(x.transpose(3, 2, 1, 0) if len(x) == 16 else x)
        out.backward(normal(*out.shape))
        return out.numpy(), x.grad.T if len(x) == 16 else x.grad, layer.weight.grad

    expected = results(x.T.copy())
    monkeypatch.setattr("tinygrad_lc.ops.convolution.TILE", tile)
    for ours, theirs in zip(results(x), expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize(
    "layer", [nn.Conv2d(2, 4, 3, padding=1), nn.MaxPool2d(2), nn.AvgPool2d(4)], ids=repr
)
def test_an_empty_batch_of_images_passes_through(layer):
    x = tg.tensor(np.zeros((0, 2, 4, 4)), requires_grad=True)
    layer(x).sum().backward()
    assert x.grad.shape == x.shape


@pytest.mark.parametrize(("dtype", "lowest"), [(np.float32, -12), (np.float64, -37)])
def test_gelu_is_accurate_far_into_the_tail(dtype, lowest):
    x = np.linspace(lowest, 9, 5000, dtype=dtype)
    error = nn.GELU()(x) / (x * special.ndtr(x.astype(float))) - 1
    # Rounding x itself changes the tail by x ** 2 times as much.
    assert np.all(np.abs(error) < 10 * np.finfo(dtype).eps * (1 + x * x))
    assert_equal(tg.ops.normal_cdf(np.array([-np.inf, np.nan, np.inf], dtype)), [0, np.nan, 1])


def test_the_ops_behind_the_layers_refuse_arrays_that_do_not_fit():
    with pytest.raises(ValueError, match="3 channel"):
        tg.ops.conv2d(normal(1, 3, 4, 4), normal(2, 2, 3, 3))
    with pytest.raises(ValueError, match=r"maps of shape \(1, 2, 1, 2\)"):
        tg.ops.conv2d_transpose(normal(1, 2, 1, 2), normal(2, 3, 3, 3), shape=(1, 3, 4, 4))
    with pytest.raises(ValueError, match="lstm needs"):
        tg.ops.lstm(normal(3, 2, 8), normal(8, 2), normal(1, 2), normal(1, 2))


def test_a_sliding_layer_prints_what_is_particular_to_it():
    shown = "MaxPool2d(kernel_size=(3, 2), stride=1, dilation=2)"
    assert repr(nn.MaxPool2d((3, 2), stride=1, dilation=2)) == shown


def test_batch_norm_learns_its_averages_in_training_only():
    layer, x = nn.BatchNorm1d(3, eps=0, dtype=np.float64), 5 + 2 * normal(8, 3)
    assert_allclose(layer(x).numpy(), (x - x.mean(axis=0)) / x.std(axis=0))
    mean, variance = 0.1 * x.mean(axis=0), 0.9 + 0.1 * x.var(axis=0, ddof=1)
    layer(np.full((2, 3), np.nan))  # a bad batch leaves no trace
    for _ in range(2):
        assert_allclose(layer.eval()(x[:1]).numpy(), (x[:1] - mean) / np.sqrt(variance))


def test_layer_norm_works_on_each_sample():
    out = nn.LayerNorm((4, 3), eps=0)(5 + normal(*SEQUENCES)).numpy()
    assert_allclose([out.mean(axis=(1, 2)), out.std(axis=(1, 2))], [[0, 0], [1, 1]], atol=1e-12)


def test_dropout_keeps_the_mean_and_sends_the_gradient_through_the_same_mask():
    tg.seed(0)
    layer, x = nn.Dropout(0.75), tg.tensor(np.ones(10_000, np.float32), requires_grad=True)
    out = layer(x)
    np.sum(out).backward()
    assert set(out.numpy()) == {0, 4} and out.numpy().mean() == pytest.approx(1, abs=0.05)
    assert_equal(x.grad, out.numpy())
    assert layer.eval()(x) is x
    assert not nn.Dropout(1)(np.ones(5)).any()


def test_embedding_adds_up_repeats_and_leaves_the_padding_alone():
    layer = nn.Embedding(4, 1, padding_idx=0)
    np.sum(layer([[0, 2], [2, 3]])).backward()
    assert layer.weight.grad.ravel().tolist() == [0, 0, 2, 1] and layer.weight.item(0) == 0


@pytest.mark.parametrize("index", [-1, 4, 0.5, np.nan])
def test_embedding_names_a_bad_index(index):
    with pytest.raises(IndexError, match=r"from 0 to 3, but the index at \[1\]"):
        nn.Embedding(4, 2)([0, index])


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_sequence_can_be_fed_in_parts(kind):
    layer, x = kind(3, 2, num_layers=2, batch_first=True), normal(*SEQUENCES)
    _, state = layer(x[:, :1])
    assert_allclose(layer(x[:, 1:], state)[0].numpy(), layer(x)[0].numpy()[:, 1:])


def test_the_reverse_direction_reads_backwards():
    both, one, x = nn.RNN(3, 2, bidirectional=True), nn.RNN(3, 2), normal(*ROWS)
    one.load_state_dict({name: getattr(both, f"{name}_reverse") for name in one.state_dict()})
    assert_allclose(both(x)[0].numpy()[:, 2:], one(x[::-1])[0].numpy()[::-1])


@pytest.mark.parametrize(
    ("layer", "shape", "expected"),
    [
        (nn.Linear(3, 2), (4, 5), "(..., 3)"),
        (nn.Linear(4, 2), (5, 2, 2), "Flatten()"),
        (nn.Flatten(), (3,), "x[None]"),
        (nn.Conv2d(3, 4, 3), (2, 8, 8, 3), "transpose(0, 3, 1, 2)"),
        (nn.Conv2d(1, 4, 3), (5, 8, 8), "(N, 1, H, W)"),
        (nn.Conv2d(1, 4, 3), (5, 1, 2, 8), "smaller than the window"),
        (nn.Conv1d(3, 4, 3), (2, 8, 3), "transpose(0, 2, 1)"),
        (nn.Conv1d(1, 4, 3), (5, 8), "(N, 1, L)"),
        (nn.Conv1d(1, 4, 3), (5, 1, 2), "smaller than the window"),
        (nn.ConvTranspose2d(1, 4, 2, padding=1), (5, 1, 1, 1), "no pixel"),
        (nn.GroupNorm(2, 4), (4, 2, 2), "(N, 4, ...)"),
        (nn.MaxPool2d(2), (4, 4), "(N, C, H, W)"),
        (nn.BatchNorm1d(3), (4, 2), "(N, 3) or (N, 3, L)"),
        (nn.BatchNorm1d(3), (1, 3), "model.eval()"),
        (nn.BatchNorm2d(3), (4, 3), "(N, 3, H, W)"),
        (nn.LayerNorm(3), (3, 1), "(..., 3)"),
        (nn.RNN(3, 2), (4, 2, 5), "(T, N, 3)"),
        (nn.LSTM(3, 2), (0, 2, 3), "at least one time step"),
    ],
)
def test_a_wrong_shape_names_the_layer_and_both_shapes(layer, shape, expected):
    with pytest.raises(ValueError) as caught:
        layer(np.ones(shape))
    assert all(part in str(caught.value) for part in (type(layer).__name__, str(shape), expected))


def test_a_wrong_first_state_is_not_broadcast():
    with pytest.raises(ValueError, match=r"\(1, 4, 2\), but got \(1, 1, 2\)"):
        nn.RNN(3, 2)(normal(*SEQUENCES), np.zeros((1, 1, 2)))
    with pytest.raises(TypeError, match=r"pair, \(h, c\)"):
        nn.LSTM(3, 2)(normal(*SEQUENCES), np.zeros((2, 4, 2)))


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.ReLU(inplace=True),
        lambda: nn.Linear(2, 2, device="cpu"),
        lambda: nn.MaxPool2d(2, ceil_mode=True),
        lambda: nn.AvgPool2d(2, 2, 0, True),  # PyTorch's fourth argument is ceil_mode
        lambda: nn.Embedding(2, 2, max_norm=1),
        lambda: nn.LSTM(2, 2, proj_size=1),
    ],
)
def test_an_argument_of_pytorchs_that_we_lack_is_an_error(build):
    with pytest.raises(TypeError, match="argument"):
        build()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.Linear(2.5, 2), "in_features"),
        (lambda: nn.Dropout(1.5), "from 0 to 1"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "must divide"),
        (lambda: nn.Conv2d(1, 1, 3, stride=2, padding="same"), "stride=1"),
        (lambda: nn.MaxPool2d(2, padding=2), "at most half"),
        (lambda: nn.RNN(2, 2, dropout=0.5), "num_layers"),
        (lambda: nn.Conv1d(1, 1, (3, 3)), "kernel_size"),
        (lambda: nn.ConvTranspose2d(1, 1, 3, stride=2, output_padding=2), "less than"),
        (lambda: nn.ConvTranspose2d(1, 1, 3, padding_mode="reflect"), "only"),
        (lambda: nn.GroupNorm(3, 4), "must divide"),
        (lambda: nn.MultiheadAttention(4, 3), "must divide"),
    ],
)
def test_a_senseless_setting_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
