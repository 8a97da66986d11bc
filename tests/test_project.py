"""Project checks: documentation examples and links, example scripts, and import layers."""

import ast
import doctest
import re
import runpy
from collections import defaultdict
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import matplotlib
import pytest

import lagsieve

ROOT = Path(__file__).parents[1]
PACKAGE = Path(lagsieve.__file__).parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
LAYERS = {
    "lagsieve": """errors parameter_checks formatting rendering runtime solvers data model
        diagnostics variables terms identify workflow export report base grey_box narx
        __init__ cli
        __main__""",
    "lagsieve.identify": """settings hyperparameters estimation preprocessing families selection
        result evaluation postprocessing explicit_fit automatic_fit refit incremental_fit pipeline
        baseline batch grey_box""",
}
EXPECTED_OUTPUTS = {
    "additive_narx.py": r"y\[t-1\] +True.*y\[t-2\] +True.*u\[t-1\] +True.*u\[t-3\] +True",
    "bai_examples.py": r"choose x3, x5 +100 of 100.*choose x3, x4, x5 +100 of 100",
    "qin_experiment.py": r"subsampling, default( +100% \( 4\.0\)){3}",
    "switching_system.py": r"somewhere: u\[t-1\] u\[t-2\] u\[t-3\] u\[t-4\]\n",
}


def extract_code_blocks(page):
    """Return (language, code, line offset) for each Python code block of `page`."""
    text = page.read_text("utf-8")
    blocks = re.finditer(r"^```(python|pycon)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [(*block.groups(), text.count("\n", 0, block.start(2))) for block in blocks]


def extract_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture
def _use_empty_directory(tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.usefixtures("_use_empty_directory")
@pytest.mark.parametrize(
    "page", list(filter(extract_code_blocks, PAGES)), ids=lambda page: page.name
)
def test_documentation_examples_match_shown_output(page):
    namespace, failures = {}, []
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    runner = doctest.DocTestRunner(verbose=False, optionflags=flags)
    for language, code, line_offset in extract_code_blocks(page):
        if language == "python":
            exec(compile("\n" * line_offset + code, page, "exec"), namespace)
        else:
            test = doctest.DocTestParser().get_doctest(
                code, namespace, page.name, str(page), line_offset
            )
            runner.run(test, out=failures.append, clear_globs=False)
            namespace = test.globs
    assert not failures, "".join(failures)


@pytest.mark.usefixtures("_use_empty_directory")
@pytest.mark.parametrize(
    "script", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name
)
def test_example_script_prints_expected_output(script, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [script.name])
    runpy.run_path(str(script), run_name="__main__")
    assert re.search(EXPECTED_OUTPUTS[script.name], capsys.readouterr().out, re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    text = page.read_text("utf-8")
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / (name or page.name)
        assert target.exists()
        assert not anchor or anchor in extract_anchors(target)


@cache
def build_import_graphs():
    """Return, for each package, the imports among its direct modules and subpackages."""
    graphs = defaultdict(lambda: defaultdict(set))
    for path in PACKAGE.rglob("*.py"):
        importer = path.relative_to(PACKAGE.parent).with_suffix("").parts
        for imported in find_imported_modules(path):
            for depth, (source, target) in enumerate(zip(importer, imported, strict=False)):
                if source != target:
                    graphs[".".join(importer[:depth])][source].add(target)
                    break
    return graphs


def find_imported_modules(path):
    """Yield the path components of each lagsieve module that the file at `path` imports."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("lagsieve"):
            for alias in node.names:
                components = *node.module.split("."), alias.name
                target = PACKAGE.parent.joinpath(*components)
                is_module = target.is_dir() or target.with_suffix(".py").is_file()
                yield components if is_module else (*components[:-1], "__init__")


@pytest.mark.parametrize("package", sorted(build_import_graphs()))
def test_package_has_no_import_cycle(package):
    graph = build_import_graphs()[package]
    assert set(graph) <= set(TopologicalSorter(graph).static_order())  # raises CycleError


@pytest.mark.parametrize("package", LAYERS)
def test_package_imports_only_from_lower_layers(package):
    get_depth = LAYERS[package].split().index
    upward_imports = [
        (source, target)
        for source, targets in build_import_graphs()[package].items()
        for target in targets
        if get_depth(target) > get_depth(source)
    ]
    assert upward_imports == []


def test_lazy_imports_match_public_names_and_resolve():
    tree = ast.parse((PACKAGE / "__init__.py").read_text("utf-8"))
    names = [
        alias.name for node in tree.body if isinstance(node, ast.ImportFrom) for alias in node.names
    ]
    assert sorted(names) == sorted(lagsieve.__all__)
    assert all(getattr(lagsieve, name).__name__.endswith(name) for name in names)
