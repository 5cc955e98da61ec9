"""The Python examples of the docs run, each page's in order in one fresh interpreter."""

import importlib.util
import re
from pathlib import Path

import pytest

from tests.patches.stack import only_on

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = {
    page.name: "\n".join(blocks)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```$", page.read_text("utf-8"), re.DOTALL | re.MULTILINE))
}


def runs_on(source):
    for vendor in ("torch_npu", "torch_xla"):
        if re.search(rf"^(import|from) {vendor}", source, re.MULTILINE):
            return pytest.mark.skipif(not importlib.util.find_spec(vendor), reason=f"needs {vendor}")
    return only_on("2.7")


@pytest.mark.unforked
@pytest.mark.parametrize("page", [pytest.param(page, marks=runs_on(source)) for page, source in EXAMPLES.items()])
def test_examples(sandbox, page):
    result = sandbox.run(sandbox.write("example.py", EXAMPLES[page]))
    assert result.returncode == 0, result.stderr
