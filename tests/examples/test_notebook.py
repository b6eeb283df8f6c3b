"""The expected numbers are those printed by the notebook "Linear Classifier 01"."""

import re
import runpy
from pathlib import Path

import numpy as np

EXAMPLE = Path(__file__).parents[2] / "examples" / "notebook.py"

SCORES_BY_COLUMN = [
    [1.2724495, 1.1259668], [1.6870271, 0.4222926], [1.5197108, 0.58448565], [1.1473757, 1.0179554],
]  # fmt: skip
TRAINING_LOSSES = [
    2.3056033, 2.1806033, 2.0556033, 1.9306033, 1.8056033, 1.6806033, 1.5556033, 1.4306034,
    1.3056033, 1.2530942, 1.2280942, 1.2030942, 1.1780943, 1.1530943, 1.1280943, 1.1030943,
    1.0780942, 1.0619745, 1.0405942, 1.0244746, 1.0036197, 1.0119746, *[1.0] * 78,
]  # fmt: skip
TEST_LOSSES = [
    1.9540684, 1.9040685, 1.8540685, 1.8040686, 1.7540685, 1.7040684, 1.6540685, 1.6040685,
    1.590314, 1.565314, 1.540314, 1.5153141, 1.490314, 1.4653141, 1.440314, 1.4153141,
    1.3991944, 1.365314, 1.3491943, 1.3158395, 1.3366944, *[1.3122199] * 79,
]  # fmt: skip
EXPECTED = {
    "Scores of the training rows": np.array(SCORES_BY_COLUMN)[[3, 3, 1, 2, 3, 3, 1, 3, 3, 1, 1, 0]],
    "Scores and loss of the test rows": [
        0.27052885, 1.5978663, 0.9159602, 1.2705567, 0.87227374, 1.5121853, 0.23545197, 1.1321871,
        2.0363219,
    ],
    "dw and db": [-0.25, 0.25, -0.25, 0.25, 0.25, -0.25, 0.25, -0.25, 0, 0],
    "w and b": [
        0.08356144, 0.6035484, 0.72899276, 0.27623883, 0.6853063, 0.51786745, 0.04848454,
        0.13786924, 0.18696743, 0.9943179,
    ],
    "Step, training loss, test loss": np.column_stack([range(100), TRAINING_LOSSES, TEST_LOSSES]),
    "Trained w and b": [
        0.5206654, 0.57878953, 1.2598186, 0.01696173, 0.4381539, 1.2829198, -0.04700221,
        0.80722445, 0.55287653, 0.7436317,
    ],
}  # fmt: skip


def test_prints_the_notebooks_numbers_and_then_does_better(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    sections = dict(part.partition("\n")[::2] for part in capsys.readouterr().out[1:].split("\n\n"))
    for title, expected in EXPECTED.items():
        printed = [float(number) for number in re.findall(r"-?[\d.]+", sections[title])]
        np.testing.assert_allclose(printed, np.ravel(expected), rtol=2e-7, atol=1e-7, err_msg=title)
    assert list(sections)[-3:] == [
        "Always the first four rows: 3 of 4 test rows right",
        "Shuffled: 4 of 4 test rows right",
        "Two layers: 4 of 4 test rows right",
    ]
