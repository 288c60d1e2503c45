"""Loads the file of a python stage as a module that no other stage shares."""

import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from types import ModuleType

_FIRST_NAME = "runner_python_stage"
_folders_in_use: dict[str, str] = {}  # By the name of the stage's module.


class StageModule:
    """Holds a module name from the start of a stage until its `close`.

    Pickles refer to classes by that name. Stages always start in the same order, so each has one name in every run.
    """

    def __init__(self, path: str) -> None:
        self.path, self.folder = path, os.path.dirname(path)
        names = itertools.chain([_FIRST_NAME], (f"{_FIRST_NAME}_{number}" for number in itertools.count(2)))
        self._name = next(name for name in names if name not in _folders_in_use)
        _folders_in_use[self._name] = self.folder

    def load(self) -> ModuleType:
        """Runs the file, and raises whatever that raises."""
        loader = SourceFileLoader(self._name, self.path)
        spec = spec_from_loader(self._name, loader)
        assert spec is not None
        sys.path.insert(0, self.folder)
        sys.dont_write_bytecode = True
        sys.modules[self._name] = module = module_from_spec(spec)
        with self._hiding_other_stages_modules():
            loader.exec_module(module)
        return module

    def close(self) -> None:
        _folders_in_use.pop(self._name, None)

    @contextmanager
    def _hiding_other_stages_modules(self) -> Iterator[None]:
        """Lets the file import a module from its folder, though another stage has imported its own of that name."""
        other_folders = set(_folders_in_use.values()) - {self.folder}
        clashing = {
            name
            for name, module in (list(sys.modules.items()) if other_folders else ())
            if "." not in name and _folder_of(module) in other_folders and self._has_module(name)
        }
        hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in clashing}
        try:
            yield
        finally:
            unused = clashing - sys.modules.keys()
            sys.modules.update({name: module for name, module in hidden.items() if name.partition(".")[0] in unused})

    def _has_module(self, name: str) -> bool:
        spec = PathFinder.find_spec(name, [self.folder])
        return bool(spec and spec.origin)


def _folder_of(module: ModuleType) -> str:
    """Returns the folder in which a module or a package was found."""
    return os.path.dirname(str(getattr(module, "__file__", "")).removesuffix("/__init__.py"))
