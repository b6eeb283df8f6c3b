import matplotlib.pyplot as plt
import pytest

from tests.datasets.fake_files import write_cifar


def test_three_ways_agree(run):
    _, *rows, verdict = run("svm_three_ways.py", "--rows", 10).splitlines()
    assert len(rows) == 3 and len({row.split()[-3] for row in rows}) == 1
    assert verdict == "All three agree."


def test_the_whole_post_on_a_small_easy_data_set(run, tmp_path):
    # The penalty needs some 600 steps to wear away the random first weights.
    printed = run(
        "cifar10_svm.py", write_cifar(tmp_path, rows=20), "--out", tmp_path, "--iters", 600
    )
    diverged = [line.split()[0] for line in printed.splitlines() if "diverged" in line]
    assert diverged == ["5e-05", "5e-05"]
    assert float(printed.partition("Test accuracy: ")[2].split()[0]) > 0.9
    for name in ["loss", "grid", "weights"]:
        assert plt.imread(tmp_path / f"svm_{name}.png").std() > 0


def test_a_wrong_path_gives_a_message_and_no_traceback(run, tmp_path):
    with pytest.raises(SystemExit, match="nowhere does not exist"):
        run("cifar10_svm.py", tmp_path / "nowhere")
