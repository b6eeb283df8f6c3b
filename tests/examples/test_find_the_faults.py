def test_both_faults_are_named_and_both_repairs_pass(run):
    sections = [" ".join(text.split()) for text in run("find_the_faults.py").split("== ")[1:]]
    assert ["check passed" in text for text in sections] == [False, True, True, False, True]
    assert "the upstream gradient is ignored" in sections[0]
    assert "the stage 'penalty' is left out" in sections[3]
    assert "0.05 * sum(W ** 2)" in sections[3]
