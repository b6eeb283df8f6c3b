"""Figures published in the notes and assignments of Stanford's course CS231n (cs231n.github.io).

Each is compared to as many places as the course prints.
"""

import numpy as np
from numpy.testing import assert_allclose

import tinygrad_lc as tg
from tinygrad_lc import nn
from tinygrad_lc.losses import cross_entropy, hinge_loss


def ramp(first, last, *shape):
    return np.linspace(first, last, np.prod(shape)).reshape(shape)


def loaded(layer, **weights):
    layer.to(np.float64).load_state_dict(weights)
    return layer


def assert_printed(found, printed, tolerance=1e-8):
    found = found.numpy() if isinstance(found, tg.Tensor) else found
    assert_allclose(np.ravel(found), np.ravel(printed), rtol=0, atol=tolerance)


# ---- layers, from assignments 1 to 3


def test_affine():
    layer = loaded(nn.Linear(120, 3), weight=ramp(-0.2, 0.3, 120, 3), bias=ramp(-0.3, 0.1, 3))
    printed = [1.49834967, 1.70660132, 1.91485297, 3.25553199, 3.5141327, 3.77273342]
    assert_printed(layer(nn.Flatten()(ramp(-0.1, 0.5, 2, 4, 5, 6))), printed)


def test_relu():
    printed = [0] * 6 + [0.04545455, 0.13636364, 0.22727273, 0.31818182, 0.40909091, 0.5]
    assert_printed(nn.ReLU()(ramp(-0.5, 0.5, 3, 4)), printed)


def test_convolution():
    weights = {"weight": ramp(-0.2, 0.3, 3, 3, 4, 4), "bias": ramp(-0.1, 0.2, 3)}
    layer = loaded(nn.Conv2d(3, 3, 4, stride=2, padding=1), **weights)
    printed = [
        -0.08759809, -0.10987781, -0.18387192, -0.2109216, 0.21027089, 0.21661097, 0.22847626,
        0.23004637, 0.50813986, 0.54309974, 0.64082444, 0.67101435, -0.98053589, -1.03143541,
        -1.19128892, -1.24695841, 0.69108355, 0.66880383, 0.59480972, 0.56776003, 2.36270298,
        2.36904306, 2.38090835, 2.38247847,
    ]  # fmt: skip
    assert_printed(layer(ramp(-0.1, 0.5, 2, 3, 4, 4)), printed)


def test_max_pooling():
    printed = [
        -0.26315789, -0.24842105, -0.20421053, -0.18947368, -0.14526316, -0.13052632, -0.08631579,
        -0.07157895, -0.02736842, -0.01263158, 0.03157895, 0.04631579, 0.09052632, 0.10526316,
        0.14947368, 0.16421053, 0.20842105, 0.22315789, 0.26736842, 0.28210526, 0.32631579,
        0.34105263, 0.38526316, 0.4,
    ]  # fmt: skip
    assert_printed(nn.MaxPool2d(2)(ramp(-0.3, 0.4, 2, 3, 4, 4)), printed)


def test_embedding():
    layer = loaded(nn.Embedding(5, 3), weight=ramp(0, 1, 5, 3))
    printed = [
        0.0, 0.07142857, 0.14285714, 0.64285714, 0.71428571, 0.78571429, 0.21428571, 0.28571429,
        0.35714286, 0.42857143, 0.5, 0.57142857, 0.42857143, 0.5, 0.57142857, 0.21428571,
        0.28571429, 0.35714286, 0.0, 0.07142857, 0.14285714, 0.64285714, 0.71428571, 0.78571429,
    ]  # fmt: skip
    assert_printed(layer([[0, 3, 1, 2], [2, 1, 0, 3]]), printed)


def recurrent(kind, Wx, Wh, b):
    """The course's weights are (in, out), and its LSTM has the output gate before the candidate."""
    order = np.arange(len(b))
    if kind is nn.LSTM:
        order = order.reshape(4, -1)[[0, 1, 3, 2]].ravel()
    weights = {"weight_ih_l0": Wx.T[order], "weight_hh_l0": Wh.T[order], "bias_ih_l0": b[order]}
    return loaded(kind(len(Wx), len(Wh), batch_first=True), **weights, bias_hh_l0=0 * b)


def test_rnn_step():
    layer = recurrent(nn.RNN, ramp(-0.1, 0.9, 10, 4), ramp(-0.3, 0.7, 4, 4), ramp(-0.2, 0.4, 4))
    _, h = layer(ramp(-0.4, 0.7, 3, 1, 10), ramp(-0.2, 0.5, 1, 3, 4))
    printed = [
        -0.58172089, -0.50182032, -0.41232771, -0.31410098, 0.66854692, 0.79562378, 0.87755553,
        0.92795967, 0.97934501, 0.99144213, 0.99646691, 0.99854353,
    ]  # fmt: skip
    assert_printed(h, printed)


def test_rnn_sequence():
    layer = recurrent(nn.RNN, ramp(-0.2, 0.4, 4, 5), ramp(-0.4, 0.1, 5, 5), ramp(-0.7, 0.1, 5))
    output, _ = layer(ramp(-0.1, 0.3, 2, 3, 4), ramp(-0.3, 0.1, 1, 2, 5))
    printed = [
        -0.42070749, -0.27279261, -0.11074945, 0.05740409, 0.22236251, -0.39525808, -0.22554661,
        -0.0409454, 0.14649412, 0.32397316, -0.42305111, -0.24223728, -0.04287027, 0.15997045,
        0.35014525, -0.55857474, -0.39065825, -0.19198182, 0.02378408, 0.23735671, -0.27150199,
        -0.07088804, 0.13562939, 0.33099728, 0.50158768, -0.51014825, -0.30524429, -0.06755202,
        0.17806392, 0.40333043,
    ]  # fmt: skip
    assert_printed(output, printed)


def test_lstm_step():
    layer = recurrent(nn.LSTM, ramp(-2.1, 1.3, 4, 20), ramp(-0.7, 2.2, 5, 20), ramp(0.3, 0.7, 20))
    start = ramp(-0.3, 0.7, 1, 3, 5), ramp(-0.4, 0.9, 1, 3, 5)
    _, (h, c) = layer(ramp(-0.4, 1.2, 3, 1, 4), start)
    printed_h = [
        0.24635157, 0.28610883, 0.32240467, 0.35525807, 0.38474904, 0.49223563, 0.55611431,
        0.61507696, 0.66844003, 0.7159181, 0.56735664, 0.66310127, 0.74419266, 0.80889665, 0.858299,
    ]  # fmt: skip
    printed_c = [
        0.32986176, 0.39145139, 0.451556, 0.51014116, 0.56717407, 0.66382255, 0.76674007,
        0.87195994, 0.97902709, 1.08751345, 0.74192008, 0.90592151, 1.07717006, 1.25120233,
        1.42395676,
    ]  # fmt: skip
    assert_printed(h, printed_h)
    assert_printed(c, printed_c)


def test_lstm_sequence():
    layer = recurrent(nn.LSTM, ramp(-0.2, 0.9, 5, 16), ramp(-0.3, 0.6, 4, 16), ramp(0.2, 0.7, 16))
    output, _ = layer(ramp(-0.4, 0.6, 2, 3, 5), (ramp(-0.4, 0.8, 1, 2, 4), np.zeros((1, 2, 4))))
    printed = [
        0.01764008, 0.01823233, 0.01882671, 0.0194232, 0.11287491, 0.12146228, 0.13018446,
        0.13902939, 0.31358768, 0.33338627, 0.35304453, 0.37250975, 0.45767879, 0.4761092,
        0.4936887, 0.51041945, 0.6704845, 0.69350089, 0.71486014, 0.7346449, 0.81733511, 0.83677871,
        0.85403753, 0.86935314,
    ]  # fmt: skip
    assert_printed(output, printed)


# ---- one step of each optimiser, from assignment 2


def one_step(kind, state, **settings):
    w = tg.tensor(ramp(-0.4, 0.6, 4, 5), requires_grad=True)
    w.grad = ramp(-0.6, 0.4, 4, 5)
    optimizer = kind([w], **settings)
    optimizer.state[w].update(state)
    optimizer.step()
    return w, optimizer.state[w]


def test_momentum():
    lr = 1e-3  # the course's velocity includes the factor -lr
    start = {"momentum_buffer": ramp(0.6, 0.9, 4, 5) / -lr}
    w, state = one_step(tg.optim.SGD, start, lr=lr, momentum=0.9)
    printed_w = [
        0.1406, 0.20738947, 0.27417895, 0.34096842, 0.40775789, 0.47454737, 0.54133684, 0.60812632,
        0.67491579, 0.74170526, 0.80849474, 0.87528421, 0.94207368, 1.00886316, 1.07565263,
        1.14244211, 1.20923158, 1.27602105, 1.34281053, 1.4096,
    ]  # fmt: skip
    printed_velocity = [
        0.5406, 0.55475789, 0.56891579, 0.58307368, 0.59723158, 0.61138947, 0.62554737, 0.63970526,
        0.65386316, 0.66802105, 0.68217895, 0.69633684, 0.71049474, 0.72465263, 0.73881053,
        0.75296842, 0.76712632, 0.78128421, 0.79544211, 0.8096,
    ]  # fmt: skip
    assert_printed(w, printed_w)
    assert_printed(-lr * state["momentum_buffer"], printed_velocity)


def test_rmsprop():
    w, state = one_step(tg.optim.RMSprop, {"square_avg": ramp(0.6, 0.9, 4, 5)})
    printed_w = [
        -0.39223849, -0.34037513, -0.28849239, -0.23659121, -0.18467247, -0.132737, -0.08078555,
        -0.02881884, 0.02316247, 0.07515774, 0.12716641, 0.17918792, 0.23122175, 0.28326742,
        0.33532447, 0.38739248, 0.43947102, 0.49155973, 0.54365823, 0.59576619,
    ]  # fmt: skip
    printed_cache = [
        0.5976, 0.6126277, 0.6277108, 0.64284931, 0.65804321, 0.67329252, 0.68859723, 0.70395734,
        0.71937285, 0.73484377, 0.75037008, 0.7659518, 0.78158892, 0.79728144, 0.81302936,
        0.82883269, 0.84469141, 0.86060554, 0.87657507, 0.8926,
    ]  # fmt: skip
    assert_printed(w, printed_w)
    assert_printed(state["square_avg"], printed_cache)


def test_adam():
    start = {"step": 5, "exp_avg": ramp(0.6, 0.9, 4, 5), "exp_avg_sq": ramp(0.7, 0.5, 4, 5)}
    w, state = one_step(tg.optim.Adam, start, lr=0.01)
    printed_w = [
        -0.40094747, -0.34836187, -0.29577703, -0.24319299, -0.19060977, -0.1380274, -0.08544591,
        -0.03286534, 0.01971428, 0.0722929, 0.1248705, 0.17744702, 0.23002243, 0.28259667,
        0.33516969, 0.38774145, 0.44031188, 0.49288093, 0.54544852, 0.59801459,
    ]  # fmt: skip
    printed_m = [
        0.48, 0.49947368, 0.51894737, 0.53842105, 0.55789474, 0.57736842, 0.59684211, 0.61631579,
        0.63578947, 0.65526316, 0.67473684, 0.69421053, 0.71368421, 0.73315789, 0.75263158,
        0.77210526, 0.79157895, 0.81105263, 0.83052632, 0.85,
    ]  # fmt: skip
    printed_v = [
        0.69966, 0.68908382, 0.67851319, 0.66794809, 0.65738853, 0.64683452, 0.63628604, 0.6257431,
        0.61520571, 0.60467385, 0.59414753, 0.58362676, 0.57311152, 0.56260183, 0.55209767,
        0.54159906, 0.53110598, 0.52061845, 0.51013645, 0.49966,
    ]  # fmt: skip
    assert_printed(w, printed_w)
    assert_printed(state["exp_avg"], printed_m)
    assert_printed(state["exp_avg_sq"], printed_v)


# ---- the notes on linear classification


def test_hinge_with_a_margin_of_ten():
    assert hinge_loss([[13.0, -7, 11]], [0], margin=10) == 8


def test_scores_that_satisfy_the_hinge():
    scores = [[10.0, -2, 3], [10, -100, -100], [10, 9, 9]]
    assert_printed(hinge_loss(scores, [0, 0, 0], reduction="none"), [0, 0, 0])


def test_svm_beside_softmax():
    W = np.array([[0.01, -0.05, 0.1, 0.05], [0.7, 0.2, 0.05, 0.16], [0, -0.45, -0.2, 0.03]])
    scores = loaded(nn.Linear(4, 3), weight=W.T, bias=[0, 0.2, -0.3])([[-15.0, 22, -44, 56]])
    assert_printed(scores, [-2.85, 0.86, 0.28])
    assert_printed(hinge_loss(scores, [2]), 1.58)
    assert_printed(np.exp(scores), [0.058, 2.36, 1.32], 0.005)
    assert_printed(nn.Softmax(1)(scores), [0.016, 0.631, 0.353], 0.005)
    assert_printed(cross_entropy(scores, [2]), 1.04, 0.005)


def test_smaller_scores_give_flatter_probabilities():
    found = nn.Softmax(1)([[1.0, -2, 0], [0.5, -1, 0]])
    assert_printed(found, [[0.7, 0.04, 0.26], [0.55, 0.12, 0.33]], 0.006)  # 0.7054 is given as 0.7


def test_softmax_shifts_large_scores():
    assert_printed(nn.LogSoftmax(0)([123.0, 456, 789]), [-666, -333, 0])


def test_the_penalty_prefers_spread_weights():
    for weights, printed in [([1.0, 0, 0, 0], 1), ([0.25] * 4, 0.25)]:
        W = np.array(weights)[:, None]  # with one class there is no hinge, only the penalty
        assert_printed(tg.linear.svm_loss(W, np.ones((1, 4)), [0], 1.0)[0], printed)


def test_losses_at_chance():
    assert_printed(cross_entropy(np.zeros((1, 10)), [3]), 2.302, 0.001)
    assert_printed(hinge_loss(np.zeros((1, 10)), [3]), 9)


# ---- the notes on backpropagation


def circuit(f, *inputs):
    value, gradient = tg.value_and_grad(lambda v: f(*v))(np.array(inputs, float))
    return [value, *gradient]


def test_circuit_of_a_sum_and_a_product():
    assert circuit(lambda x, y, z: (x + y) * z, -2, 5, -4) == [-12, -4, -4, 3]


def test_circuit_of_a_neuron():
    def neuron(w0, x0, w1, x1, w2):
        return 1 / (1 + np.exp(-(w0 * x0 + w1 * x1 + w2)))

    assert_printed(circuit(neuron, 2, -1, -3, -2, -3), [0.73, -0.2, 0.39, -0.39, -0.59, 0.2], 0.005)


def test_circuit_with_a_max_gate():
    found = circuit(lambda x, y, z, w: 2 * (x * y + np.maximum(z, w)), 3, -4, 2, -1)
    assert found == [-20, -8, 6, 2, 0]


# ---- the case study on spirals


def test_gradient_of_the_softmax_loss():
    assert_printed(tg.grad(cross_entropy)(np.log([[0.2, 0.3, 0.5]]), [1]), [0.2, -0.7, 0.5])


def test_training_a_linear_classifier():
    X, y, _, _ = tg.datasets.spirals(seed=0, dtype=np.float64)
    # The notes give no seed for the weights. They are those after the data's 300 draws and 18 more.
    start = 0.01 * np.random.RandomState(0).randn(324)[318:].reshape(2, 3)
    model = loaded(nn.Linear(2, 3), weight=start, bias=np.zeros(3))

    def loss(scores, labels):
        return cross_entropy(scores, labels) + 0.5e-3 * np.sum(model.weight**2)

    optimizer = tg.optim.SGD(model.parameters(), lr=1)
    history = tg.fit(model, X, y, loss=loss, optimizer=optimizer, epochs=200, batch_size=300)
    printed = [
        1.096956, 0.917265, 0.851503, 0.822336, 0.807586, 0.799448, 0.794681, 0.791764, 0.78992,
        0.788726, 0.787938, 0.787409, 0.787049, 0.786803, 0.786633, 0.786514, 0.786431, 0.786373,
        0.786331, 0.786302,
    ]  # fmt: skip
    assert_printed(history["loss"][::10], printed, 1e-6)
    assert_printed(np.mean(tg.predict(model, X).argmax(axis=1) == y), 0.49, 0.005)
