import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import linprog
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.estimator_checks import check_estimator

import tinygrad_lc as tg
from tinygrad_lc.linear import optimum
from tinygrad_lc.sklearn import SoftmaxClassifier, SVMClassifier

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
each_estimator = pytest.mark.parametrize("estimator", [SVMClassifier, SoftmaxClassifier])
IRIS = load_iris(as_frame=True)
TABLE, SPECIES = IRIS.data, pd.Series(IRIS.target_names[IRIS.target])


@each_estimator
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_own_checks(estimator):
    assert check_estimator(estimator())


@each_estimator
@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_the_defaults_suit_raw_measurements(estimator, load):
    X, X_test, y, y_test = train_test_split(*load(return_X_y=True), random_state=0)
    assert estimator(random_state=0).fit(X, y).score(X_test, y_test) > 0.95


def random_walks():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 40)).cumsum(axis=1) + random.normal(0, 50, (300, 1))
    return X, X[:, -1] - X[:, 0] > random.normal(0, 3, 300)


def rare_faults():
    X = np.random.default_rng(0).normal(size=(3000, 3))
    return X, X[:, 1] - X[:, 2] > 3.5


def more_columns_than_rows():
    X = np.random.default_rng(0).normal(size=(30, 80))
    return X, X[:, 0] > 0.5


TWO_CLASSES = [random_walks, rare_faults, more_columns_than_rows]


@pytest.fixture(params=["with a Hessian", "without"])
def tolerance(request, monkeypatch):
    if request.param == "without":
        monkeypatch.setattr(optimum, "MAX_HESSIAN_SIDE", 0)
        monkeypatch.setattr(optimum._Solver, "_root_of_hessian", None)
        return optimum.TOLERANCE_WITHOUT_HESSIAN
    return optimum.TOLERANCE


@pytest.mark.parametrize("load", [*TWO_CLASSES, lambda: load_wine(return_X_y=True)])
def test_softmax_is_logistic_regression_with_c_of_1(load, tolerance):
    X, y = load()
    peer = make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cg", tol=1e-12))
    found = SoftmaxClassifier().fit(X, y).predict_proba(X)
    np.testing.assert_allclose(found, peer.fit(X, y).predict_proba(X), atol=30 * tolerance)


@pytest.mark.parametrize("load", TWO_CLASSES)
def test_the_hinge_comes_down_to_the_bound_from_libsvms_dual(load, tolerance):
    X, y = load()
    X = StandardScaler().fit_transform(X)
    peer, ours = SVC(kernel="linear", tol=1e-7).fit(X, y), SVMClassifier().fit(X, y)
    bound = np.abs(peer.dual_coef_).sum() - np.sum(peer.coef_**2) / 2
    hinges = np.maximum(0, 1 - np.where(y, 1, -1) * ours.decision_function(X))
    assert hinges.sum() + np.sum(ours.coef_**2) / 2 == pytest.approx(bound, rel=tolerance)


def test_three_classes_with_no_penalty_reach_the_linear_programs_optimum():
    X, y = TABLE.to_numpy()[:, :2], IRIS.target.to_numpy()
    rows, rivals = np.nonzero(y[:, None] != np.arange(3))
    signs, inputs = np.eye(3)[rivals] - np.eye(3)[y[rows]], np.c_[X, np.ones(150)][rows]
    gaps = (signs[:, :, None] * inputs[:, None]).reshape(300, 9)
    costs, bounds = np.r_[np.zeros(9), np.ones(300)], [(None, None)] * 9 + [(0, None)] * 300
    exact = linprog(costs, np.c_[gaps, -np.eye(300)], -np.ones(300), bounds=bounds)
    scores = SVMClassifier(reg=0).fit(X, y).decision_function(X)
    assert tg.losses.hinge_loss(scores, y, reduction="sum") == pytest.approx(exact.fun, rel=1e-6)


def test_a_number_for_reg_is_the_penaltys_weight_and_spares_the_intercept():
    X, y = load_wine(return_X_y=True)
    peer = make_pipeline(StandardScaler(), LogisticRegression(C=1 / (2 * 3 * len(X)), tol=1e-10))
    found = SoftmaxClassifier(reg=3).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(found, peer.fit(X, y).predict_proba(X), atol=1e-5)


def test_the_hinge_finds_a_rare_class():
    X, y = rare_faults()
    assert y.mean() < 0.01 and SVMClassifier().fit(X, y).predict(X)[y].mean() > 0.5


@each_estimator
def test_stopping_short_is_reported(estimator):
    with pytest.warns(ConvergenceWarning, match="after 2 steps.*Raise num_iters"):
        estimator(num_iters=2).fit(TABLE, SPECIES)


@each_estimator
def test_a_number_for_the_rate_selects_minibatch_descent(estimator):
    first, second = (
        estimator(learning_rate=0.5, num_iters=35, batch_size=20, random_state=seed)
        for seed in (0, 1)
    )
    assert first.fit(TABLE, SPECIES).score(TABLE, SPECIES) > 0.8
    assert len(first.loss_curve_) == first.n_iter_ == 35
    assert first.loss_curve_ != second.fit(TABLE, SPECIES).loss_curve_


@each_estimator
def test_units_do_not_matter(estimator):
    def scores(X):
        return estimator().fit(X, SPECIES).decision_function(X)

    np.testing.assert_allclose(scores(TABLE * [1e-6, 1, 1e6, 3] + 5), scores(TABLE), atol=1e-6)


@each_estimator
def test_a_parallel_search_over_a_pipeline_with_strings_and_a_dataframe(estimator):
    pipeline = make_pipeline(StandardScaler(), estimator())
    grid = {f"{pipeline.steps[-1][0]}__reg": [100, 1e-3]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(TABLE, SPECIES)
    assert search.best_index_ == 1 and search.best_score_ > 0.9
    assert search.predict(TABLE[:1]).tolist() == ["setosa"]


def test_a_failed_fit_leaves_the_last_one():
    model = SVMClassifier(learning_rate=1, reg=5, num_iters=21)
    with pytest.raises(tg.linear.DivergenceError):
        model.fit(TABLE, SPECIES)
    with pytest.raises(NotFittedError):
        model.predict(TABLE)
    expected = model.set_params(reg=0).fit(TABLE, SPECIES).predict(TABLE)
    with pytest.raises(ValueError, match="only one class"):
        model.fit(np.eye(3), ["a"] * 3)
    np.testing.assert_array_equal(model.predict(TABLE), expected)


@pytest.mark.parametrize("bad", [{"learning_rate": "fast"}, {"reg": -1}, {"num_iters": 0}])
def test_a_bad_parameter_is_named(bad):
    with pytest.raises((TypeError, ValueError), match=next(iter(bad))):
        SVMClassifier(**bad).fit(TABLE, SPECIES)


def counts_of_words(classes):
    random = np.random.default_rng(0)
    y = random.integers(classes, size=120)
    counts = random.poisson(0.1 + 0.3 * (np.arange(60) % 7 == y[:, None])).astype(float)
    counts[:, 5] = 0
    return sparse.csr_matrix(counts), y, random.integers(4, size=120)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("class_weight", [None, {0: 3}])
def test_sparse_weighted_softmax_is_logistic_regression_unscaled(classes, class_weight, tolerance):
    X, y, weights = counts_of_words(classes)
    peer = LogisticRegression(class_weight=class_weight, solver="newton-cg", tol=1e-12)
    ours = SoftmaxClassifier(class_weight=class_weight).fit(X, y, weights)
    expected = peer.fit(X, y, weights).predict_proba(X)
    np.testing.assert_allclose(ours.predict_proba(X.tocoo()), expected, atol=30 * tolerance)


def test_the_sparse_weighted_hinge_comes_down_to_libsvms_bound(tolerance):
    X, y, weights = counts_of_words(2)
    peer = SVC(kernel="linear", tol=1e-7).fit(X.toarray(), y, weights + 0.5)
    ours = SVMClassifier().fit(X, y, weights + 0.5)
    bound = np.abs(peer.dual_coef_).sum() - np.sum(peer.coef_**2) / 2
    hinges = np.maximum(0, 1 - (2 * y - 1) * ours.decision_function(X)) @ (weights + 0.5)
    assert hinges + np.sum(ours.coef_**2) / 2 == pytest.approx(bound, rel=tolerance)


@pytest.mark.parametrize("learning_rate", ["auto", 0.3])
def test_balanced_classes_with_weights_are_those_of_repeated_rows(learning_rate):
    X, y, weights = counts_of_words(3)
    X, rows = X.toarray(), np.arange(120).repeat(weights)
    model = SoftmaxClassifier(learning_rate, num_iters=21, batch_size=999, random_state=0)
    expected = model.fit(X[rows], y[rows], compute_sample_weight("balanced", y[rows])).coef_
    found = model.set_params(class_weight="balanced").fit(X, y, weights).coef_
    np.testing.assert_allclose(found, expected, atol=1e-4)


@each_estimator
@pytest.mark.parametrize("learning_rate", ["auto", 1.0])
def test_a_table_far_too_wide_to_make_dense(estimator, learning_rate):
    y = np.arange(20_000) % 2
    X = sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), y * 999_999)))
    model = estimator(learning_rate, num_iters=70, compile=False).fit(X, y)
    assert model.score(X, y) == 1 and model.coef_.shape == (1, 1_000_000)
