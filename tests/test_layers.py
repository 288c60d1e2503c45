import ast
import re
import subprocess
import sys

from tests.conftest import ROOT


def test_imports_run_one_way_as_the_architecture_page_lists_them():
    table = (ROOT / "docs/architecture.md").read_text().partition("| package | does |")[2].partition("\n\n")[0]
    order = [name for row in table.splitlines()[2:] for name in re.findall(r"`(\w+)`", row.split("|")[1])]
    for path in (ROOT / "runner").glob("*/**/*.py"), (ROOT / "runner").glob("[a-z]*.py"):
        for file in path:
            own = file.relative_to(ROOT / "runner").parts[0].removesuffix(".py")
            for node in ast.walk(ast.parse(file.read_text())):
                if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "runner":
                    for used in node.module.split(".")[1:2] or [each.name for each in node.names]:
                        assert order.index(used) >= order.index(own), f"{file} imports {used}"


def test_help_imports_neither_opencl_nor_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "runner", "--help"]
    imported = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stderr
    assert "typer" in imported and not re.search("numpy|pyopencl", imported)
