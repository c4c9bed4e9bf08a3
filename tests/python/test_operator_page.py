"""docs/operators.md says what the library does."""

import runpy

import onnx
import pytest
from onnx import helper

import braze


@pytest.fixture(scope="module")
def tool(root):
    return runpy.run_path(str(root / "tools" / "operator_page.py"))


def test_the_page_is_current(tool):
    assert tool["PAGE"].read_text() == tool["page"](), "run `python tools/operator_page.py`"


def is_known(domain, name, opset):
    graph = helper.make_graph(
        [helper.make_node(name, [], ["y"], domain=domain)], name, [], [onnx.ValueInfoProto(name="y")]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(domain, opset)])
    try:
        braze.load(model.SerializeToString(), device="cpu")
    except braze.Error as error:
        return "unsupported operator" not in str(error)
    return True


def test_the_page_and_the_library_agree_on_every_version_of_every_operator(tool):
    listed = list(tool["operators"]())
    assert [operator for operator in listed if not is_known(operator.domain, operator.name, operator.since)] == []
    schemas = onnx.defs.get_all_schemas_with_history()
    unknown = {schema.name for schema in schemas if not is_known(schema.domain, schema.name, schema.since_version)}
    assert unknown == {schema.name for schema in schemas} - {operator.name for operator in listed} == set()
