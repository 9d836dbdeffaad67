"""Static checks of the package structure."""

import ast
import collections
import graphlib
import importlib
import importlib.util
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import gasjax as gj

ROOT = Path(__file__).parents[1]
# A package or top-level module may import only those before it.
LAYERS = """
    version errors files numerics runtime core optimize uncertainty preprocess
    laws spectra regressors dynamics calibrators validation selection transfer classify analysis
    io recordings storage export api simulate datasets studies plot report testing cli sklearn
""".split()  # noqa: SIM905
# These modules re-export public names, and nothing inside the package imports them.
FACADES = {"search", "filters"}
MAX_FILES_PER_PACKAGE = 16


def find_modules(directory):
    """The path of each module of the package in `directory`, by dotted name."""
    modules = {}
    for path in sorted(directory.rglob("*.py")):
        parts = path.relative_to(directory.parent).with_suffix("").parts
        modules[".".join(parts).removesuffix(".__init__")] = path
    return modules


def parse_nodes(path):
    return ast.walk(ast.parse(path.read_text(encoding="utf-8")))


def find_imports(module_name, path):
    """The absolute name of each import at any depth. `from a import b` gives `a.b`."""
    package = module_name if path.stem == "__init__" else module_name.rpartition(".")[0]
    for node in parse_nodes(path):
        if isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def list_prefixes(name):
    parts = name.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]


def find_import_cycle(directory):
    """The modules of one import cycle, or an empty set.

    An import also runs the `__init__.py` of each package above the imported module, apart from
    those that contain the importing module, which have already started.
    """
    modules, graph = find_modules(directory), collections.defaultdict(set)
    for module_name, path in modules.items():
        for name in find_imports(module_name, path):
            if prefixes := [prefix for prefix in list_prefixes(name) if prefix in modules]:
                *packages, imported = prefixes
                graph[module_name] |= {imported, *(set(packages) - set(list_prefixes(module_name)))}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return set()


def find_type_checks(path):
    """The line and the class expression of each `isinstance`, `issubclass` and class pattern."""
    for node in parse_nodes(path):
        match node:
            case (
                ast.Call(func=ast.Name("isinstance" | "issubclass"), args=[_, classes])
                | ast.MatchClass(cls=classes)
            ):
                yield node.lineno, classes


def find_checked_classes(path, namespace):
    """The line and name of each class in a type check, also through an alias in `namespace`."""
    for line, classes in find_type_checks(path):
        for node in ast.walk(classes):
            if isinstance(node, ast.Attribute):
                yield line, node.attr
            elif isinstance(node, ast.Name):
                value = namespace.get(node.id)
                values = value if isinstance(value, tuple) else getattr(value, "__args__", [value])
                yield from ((line, getattr(item, "__name__", node.id)) for item in values)


MODULES = find_modules(ROOT / "gasjax")


def find_layer_imports():
    """Each import in gasjax: the module, its layer, and the imported name."""
    for module_name, path in MODULES.items():
        layer = module_name.partition(".")[2].partition(".")[0]
        yield from ((module_name, layer, name) for name in find_imports(module_name, path))


def test_every_package_has_a_layer():
    layers = {name.split(".")[1] for name in MODULES if name != "gasjax"}
    assert layers - {*LAYERS, *FACADES} == set()


def test_imports_point_to_earlier_layers():
    violations = []
    for module_name, layer, name in find_layer_imports():
        package, _, imported_name = name.partition(".")
        # The commands use the lazy public namespace, so that --help does not import JAX.
        if package == "gasjax" and (layer, name) != ("cli", "gasjax"):
            allowed_layers = LAYERS[: LAYERS.index(layer) + 1] if layer in LAYERS else LAYERS
            if imported_name.partition(".")[0] not in allowed_layers:
                violations.append((module_name, name))
    assert violations == []


def test_pandas_is_imported_only_from_the_io_layer_on():
    layers = {layer for _, layer, name in find_layer_imports() if name.split(".")[0] == "pandas"}
    assert "io" in layers
    assert layers - set(LAYERS[LAYERS.index("io") :]) == set()


def test_modules_have_no_import_cycle():
    assert find_import_cycle(ROOT / "gasjax") == set()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import os\nfrom package import leaf", set()),
        ("import package.first", {"first", "second"}),
        ("from package.first import value", {"first", "second"}),
        ("from package import first", {"first", "second"}),
        ("from . import first", {"first", "second"}),
        ("def run():\n    from package.first import value", {"first", "second"}),
        ("if TYPE_CHECKING:\n    from .first import value", {"first", "second"}),
        ("from package.inner.leaf import value", {"first", "second", "inner"}),
    ],
)
def test_cycle_finder_detects_each_form_of_import(tmp_path, source, expected):
    sources = {
        "__init__.py": "",
        "leaf.py": "",
        "first.py": "from package.second import value",
        "second.py": source,
        "inner/__init__.py": "from package import first\nfrom package.inner.leaf import value",
        "inner/leaf.py": "",
    }
    (tmp_path / "package" / "inner").mkdir(parents=True)
    for name, text in sources.items():
        (tmp_path / "package" / name).write_text(text)
    assert find_import_cycle(tmp_path / "package") == {f"package.{name}" for name in expected}


def test_no_package_exceeds_the_file_limit():
    file_counts = collections.Counter(path.parent for path in MODULES.values())
    assert {path: n for path, n in file_counts.items() if n > MAX_FILES_PER_PACKAGE} == {}


def test_no_type_check_names_a_concrete_calibrator():
    namespaces = {name: vars(importlib.import_module(name)).copy() for name in MODULES}
    calibrators = {
        value.__name__
        for namespace in namespaces.values()
        for value in namespace.values()
        if inspect.isclass(value)
        and issubclass(value, gj.AbstractCalibrator | gj.AbstractFittedCalibrator)
        and not (inspect.isabstract(value) or value.__abstractvars__)
    }
    assert {"Invert", "FittedInvert", "Regress", "LogScale", "Tuned"} <= calibrators
    violations = [
        f"{module_name}:{line} {class_name}"
        for module_name, path in MODULES.items()
        for line, class_name in find_checked_classes(path, namespaces[module_name])
        if class_name in calibrators
    ]
    assert violations == []


@pytest.mark.parametrize(
    "source",
    [
        "isinstance(spec, int | Invert)",
        "isinstance(spec, (int, module.Invert))",
        "isinstance(spec, Alias)",
        "isinstance(spec, CLASSES)",
        "match spec:\n    case [Invert(model=None)]: pass",
    ],
)
def test_type_check_finder_detects_each_form(tmp_path, source):
    (path := tmp_path / "module.py").write_text(source)
    namespace = {"Alias": gj.Invert, "CLASSES": int | gj.Invert}
    assert "Invert" in [name for _, name in find_checked_classes(path, namespace)]


def test_experiments_use_only_public_names():
    for module_name, path in find_modules(ROOT / "experiments").items():
        imports = {
            name for name in find_imports(module_name, path) if name.split(".")[0] == "gasjax"
        }
        assert imports <= {"gasjax"}, module_name
        for node in parse_nodes(path):
            match node:
                case ast.Attribute(ast.Name("gj" | "gasjax"), name):
                    assert name in {*gj.__all__, "sklearn"}, (module_name, name)


def test_importing_all_public_names_changes_no_setting_and_allocates_no_array():
    assert "calibrate" in gj.__all__
    program = (
        "import jax; from gasjax import *; "
        "assert not jax.config.jax_enable_x64; assert not jax.live_arrays()"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
