import re

import pytest

from runner.nn.importers import nnef_operators
from runner.nn.importers.onnx_model import OnnxModel
from scripts.update_docs import DOCS, MODELS, TABLE, updated

PAGES = sorted(DOCS.glob("*.md"))


def test_every_stage_and_mapping_has_its_table_of_keys():
    assert {name for page in PAGES for name in TABLE.findall(page.read_text())} == set(MODELS)
    stale = [page.name for page in PAGES if updated(page) != page.read_text()]
    assert not stale, "run scripts/update_docs.py"


@pytest.mark.parametrize("page", [DOCS.parent / "README.md", *PAGES], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text())
    for file, anchor in links:
        target = page.parent / file if file else page
        assert target.exists()
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_manual_lists_every_operator():
    def columns(header):
        rows = (DOCS / "networks.md").read_text().partition(f"| kind | {header} |\n")[2].partition("\n\n")[0]
        cells = (row.split("|")[2:-1] for row in rows.splitlines()[1:])
        return [re.findall(r"\w+", " ".join(column)) for column in zip(*cells, strict=True)]

    (onnx, nnef), (microsoft,) = columns("ONNX | NNEF"), columns("`com.microsoft`")
    assert sorted([*onnx, *(f"com.microsoft.{name}" for name in microsoft)]) == sorted(OnnxModel.supported)
    assert sorted(nnef) == sorted(nnef_operators.OPERATORS)
