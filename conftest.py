"""Run each doctest in an empty directory, with a non-interactive Matplotlib backend."""

import matplotlib
import pytest


@pytest.fixture(autouse=True)
def _isolate_doctest(request):
    if isinstance(request.node, pytest.DoctestItem):
        matplotlib.use("agg")
        directory = request.getfixturevalue("tmp_path")
        request.getfixturevalue("monkeypatch").chdir(directory)
