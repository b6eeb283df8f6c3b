import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from tests.stepper import graphs


def test_stages_are_clusters_and_arguments_are_edges():
    trace = graphs.svm().trace
    dot = trace.to_dot()
    assert dot.count("subgraph cluster") == len(trace.stages)
    assert all(f'label="{stage}"' in dot for stage in trace.stages)
    assert dot.count(" -> ") == sum(len(step.arguments) for step in trace)
    assert dot.count("{") == dot.count("}")


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_draws_a_name_as_it_is():
    dot = graphs.named(graphs.MARKUP).to_dot()
    svg = subprocess.run(["dot", "-Tsvg"], input=dot, text=True, capture_output=True, check=True)
    texts = [node.text for node in ElementTree.fromstring(svg.stdout).findall(".//{*}text")]
    assert texts.count(graphs.MARKUP) == 2  # the tensor and the stage
