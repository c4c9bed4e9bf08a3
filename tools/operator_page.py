"""Rewrites the tables that end docs/operators.md from those in src/lower: `python tools/operator_page.py`."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx.backend.test.loader import load_model_tests

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "operators.md"
FIRST_TABLE = "## ai.onnx\n"


@dataclass(frozen=True, order=True)
class Operator:
    domain: str
    name: str
    since: int
    place: str


def operators() -> Iterator[Operator]:
    for path in (ROOT / "src" / "lower").rglob("*.c"):
        text = path.read_text()
        for domain, table in re.findall(r'const bz_family \w+ = \{"([\w.]*)", (\w+),', text):
            if domain == "caffe2":  # docs/caffe2.md lists these
                continue
            rows = text.split(f"bz_operator {table}[] = ")[1].split("};")[0]
            for name, since, rest in re.findall(r'\{"(\w+)",\s+(\d+),\s+\{[^}]*\},\s+([^}]*)\}', rows):
                functions = [part for part in re.split(r",\s+", rest) if not part.startswith(".")]
                yield Operator(domain, name, int(since), ["host", "device", "either"][len(functions)])


def page() -> str:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        suite = [*load_model_tests(kind="node"), *load_model_tests(kind="simple")]
    models = [case.model or onnx.load(f"{case.model_dir}/model.onnx") for case in suite]
    cases = [{(node.domain, node.op_type) for node in model.graph.node} for model in models]
    own = "".join(path.read_text() for path in (ROOT / "tests" / "python").glob("test_*_operators.py"))
    known = sorted(operators())
    lines = [PAGE.read_text().split(FIRST_TABLE)[0].rstrip() + "\n"]
    for domain in sorted({operator.domain for operator in known}):
        lines += [f"## {domain or 'ai.onnx'}\n", "| Operator | From opset | Runs on | Tested by |", "|---|---|---|---|"]
        for operator in (operator for operator in known if operator.domain == domain):
            count = sum((domain, operator.name) in case for case in cases)
            tested = count or ("own" if re.search(rf'\b{operator.name}["(<]', own) else "nothing")
            lines.append(f"| {operator.name} | {operator.since} | {operator.place} | {tested} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
