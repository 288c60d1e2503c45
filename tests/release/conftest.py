"""Opens files that released versions of runner made. scripts/pin_release.py makes them, and describes each case."""

from contextlib import ExitStack

import pytest

from scripts.pin_release import ARCHIVES, unpacked
from tests.conftest import Project


@pytest.fixture(params=sorted({archive.parent.name for archive in ARCHIVES.glob("*/*.tar.xz")}))
def released(request, project):
    """Returns a function that unpacks one case of a release, and gives its working folder."""
    with ExitStack() as stack:
        yield lambda case: Project(stack.enter_context(unpacked(request.param, case)))
