"""Holds the package to the design that docs/architecture.md describes."""

import ast
import pkgutil
import re
import subprocess
import sys
from collections import Counter, defaultdict
from functools import cache

from tests.conftest import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "runner").rglob("*.py")
}
CHILD = {"executor", "engine"}
PARENT = {"cli", "api", "cluster", "supervisor"}


def package(module):
    return module.split(".")[1] if "." in module else ""


@cache
def tree(module):
    return ast.parse(FILES[module].read_text())


@cache
def imports(module):
    """Returns the modules that a module imports anywhere, inside functions too."""
    found = set()
    for node in ast.walk(tree(module)):
        if isinstance(node, ast.ImportFrom):
            found |= {node.module, *(f"{node.module}.{each.name}" for each in node.names)}
        elif isinstance(node, ast.Import):
            found |= {each.name for each in node.names}
    return {each for each in found if each in FILES or each == "pyopencl"} - {"runner"}


def reachable(module):
    found, left = set(), [module]
    while left:
        new = imports(left.pop()) - found
        found |= new
        left += new & FILES.keys()
    return found


def test_imports_run_one_way_as_the_architecture_page_lists_them():
    table = PAGE.partition("| package | does |")[2].partition("\n\n")[0]
    order = [name for row in table.splitlines()[2:] for name in re.findall(r"`(\w+)`", row.split("|")[1])]
    for module in (each for each in FILES if package(each) not in ("", "__main__")):
        for used in imports(module) & FILES.keys():
            assert order.index(package(used)) >= order.index(package(module)), f"{module} imports {used}"


def test_only_the_childs_packages_lead_to_the_driver_or_to_each_other():
    for module in (each for each in FILES if package(each) not in {*CHILD, "compute"}):
        forbidden = {each for each in reachable(module) if each == "pyopencl" or package(each) in CHILD}
        assert not forbidden, f"{module} leads to {forbidden}"


def test_the_child_never_leads_to_the_supervisor():
    for module in (each for each in FILES if package(each) in CHILD):
        forbidden = {each for each in reachable(module) if package(each) in PARENT}
        assert not forbidden, f"{module} leads to {forbidden}"


def test_every_entry_point_that_is_named_as_text_exists():
    names = {
        name for path in FILES.values() for name in re.findall(r'"(runner\.executor[\w.]+:\w+)"', path.read_text())
    }
    assert len(names) > 5
    assert all(callable(pkgutil.resolve_name(name)) for name in names)


def test_the_ordinary_run_does_not_import_shards():
    importers = {
        module
        for module in FILES
        if package(module) not in ("shards", "cluster") and "shards" in map(package, imports(module))
    }
    assert importers == {"runner.executor.shard_attempts", "runner.supervisor.preflight"}
    assert "shards" not in map(package, reachable("runner.executor.main"))


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for module in FILES:
        for node in ast.walk(tree(module)):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(module)
    assert {name: modules for name, modules in homes.items() if modules[1:]} == {}


def test_no_folder_has_more_than_twenty_modules():
    counts = Counter(path.parent.name for path in FILES.values() if path.name != "__init__.py")
    assert {folder: count for folder, count in counts.items() if count > 20} == {}


def test_the_architecture_page_names_only_files_and_classes_that_exist():
    for name in re.findall(r"`((?:\w+/)+\w+\.(?:py|cl|md))`", PAGE):
        assert (ROOT / name).exists() or (ROOT / "runner" / name).exists(), name
    for name, file in re.findall(r"`([A-Z]\w+)`\s+\(`([\w/]+\.py)`\)", PAGE):
        assert re.search(rf"(?m)^(class {name}\b|{name}: TypeAlias)", (ROOT / "runner" / file).read_text()), name


def test_help_imports_neither_opencl_nor_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "runner", "--help"]
    imported = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stderr
    assert "typer" in imported and not re.search("numpy|pyopencl", imported)
