"""The schema covers the classes of gasjax, and does not depend on their Python names."""

import collections
import dataclasses
import importlib
import inspect
import pkgutil

import equinox as eqx
import pytest

import gasjax as gj
from gasjax.preprocess.scaling import AbstractFittedTransform
from gasjax.storage import archive, nodes
from gasjax.storage.schema import SCHEMAS, _register


def find_concrete_subclasses(base):
    """The subclasses of `base` that a module of gasjax defines."""
    return {
        cls
        for module in pkgutil.walk_packages(gj.__path__, "gasjax.")
        for _, cls in inspect.getmembers(importlib.import_module(module.name), inspect.isclass)
        if cls.__module__ == module.name
        and issubclass(cls, base)
        and not (inspect.isabstract(cls) or cls.__abstractvars__)
    }


def test_each_schema_lists_exactly_the_fields_of_its_class():
    actual = {schema.tag: sorted(schema.attributes.values()) for schema in SCHEMAS}
    expected = {
        schema.tag: sorted(field.name for field in dataclasses.fields(schema.cls))
        for schema in SCHEMAS
    }
    assert actual == expected


@pytest.mark.parametrize("attribute", ["tag", "cls"])
def test_tags_and_classes_are_unique(attribute):
    counts = collections.Counter(getattr(schema, attribute) for schema in SCHEMAS)
    assert [value for value, count in counts.items() if count > 1] == []


def test_no_tag_can_collide_with_a_user_class():
    assert [schema.tag for schema in SCHEMAS if schema.tag.startswith(nodes.USER_PREFIX)] == []


@pytest.mark.parametrize(
    "base",
    [
        gj.AbstractFittedCalibrator,
        gj.AbstractFittedRegressor,
        AbstractFittedTransform,
        gj.AbstractLaw,
        gj.AbstractForwardModel,
    ],
)
def test_every_concrete_class_is_registered(base):
    classes = find_concrete_subclasses(base)
    assert classes
    assert classes - {schema.cls for schema in SCHEMAS} == set()


def test_file_survives_a_rename_of_a_class_and_its_attribute(tmp_path, monkeypatch):
    class Interval(eqx.Module):
        minimum: float
        upper: float

    archive.write_archive(before := tmp_path / "before", {"box": gj.Box(1.0, 2.0)})
    schema = _register("box", Interval, "lower=minimum upper")
    monkeypatch.setattr(nodes, "SCHEMAS", (schema,))
    monkeypatch.setattr(nodes, "_SCHEMA_BY_CLASS", {Interval: schema})
    contents = archive.read_archive(before, ())
    assert type(contents["box"]) is Interval
    assert (contents["box"].minimum, contents["box"].upper) == (1, 2)
    archive.write_archive(after := tmp_path / "after", contents)
    assert after.read_bytes() == before.read_bytes()
