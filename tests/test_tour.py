import subprocess
import sys

STAGES = ["mean over samples", "sum over classes", "clip", "score difference", "true-class score"]


def tour(*options, typed=""):
    command = [sys.executable, "-m", "tinygrad_lc", *options]
    done = subprocess.run(command, input=typed, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    return done.stdout


def test_it_trains_and_then_goes_back_through_the_five_stages():
    printed = tour()
    assert "40  0.000  4 of 4" in printed
    places = [printed.index(f"== {stage} ") for stage in STAGES]
    assert places == sorted(places)


def test_step_waits_for_the_reader_and_ends_with_the_input():
    assert "Step 2 of" not in tour("--step")
    assert "Step 3 of" in tour("--step", typed="\n\n")
