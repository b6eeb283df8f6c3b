import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import tinygrad_lc as tg
from tinygrad_lc.sklearn import SoftmaxClassifier, SVMClassifier

each_estimator = pytest.mark.parametrize("estimator", [SVMClassifier, SoftmaxClassifier])
IRIS = load_iris(as_frame=True)
TABLE, SPECIES = IRIS.data, pd.Series(IRIS.target_names[IRIS.target])


@each_estimator
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_own_checks(estimator):
    assert check_estimator(estimator(num_iters=21))


@each_estimator
@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_the_defaults_suit_raw_measurements(estimator, load):
    X, X_test, y, y_test = train_test_split(*load(return_X_y=True), random_state=0)
    assert estimator(random_state=0).fit(X, y).score(X_test, y_test) > 0.95


def test_softmax_reaches_the_optimum_that_logistic_regression_does():
    X, y = load_iris(return_X_y=True)
    rows = np.column_stack([StandardScaler().fit_transform(X), np.ones(len(X))])
    peer = LogisticRegression(C=1 / (2 * 0.01 * len(X)), fit_intercept=False, tol=1e-8).fit(rows, y)
    ours = SoftmaxClassifier(reg=0.01, random_state=0).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), peer.predict_proba(rows), atol=1e-3)


@each_estimator
def test_units_do_not_matter(estimator):
    def scores(X):
        return estimator(num_iters=21, random_state=0).fit(X, SPECIES).decision_function(X)

    np.testing.assert_allclose(scores(TABLE * [1e-6, 1, 1e6, 3] + 5), scores(TABLE), atol=1e-6)


@each_estimator
def test_a_parallel_search_over_a_pipeline_with_strings_and_a_dataframe(estimator):
    pipeline = make_pipeline(StandardScaler(), estimator(num_iters=70, random_state=0))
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
