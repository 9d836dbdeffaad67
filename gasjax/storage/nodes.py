"""Convert between modules and trees of tagged nodes, which hold data and no code."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import equinox as eqx

from gasjax.errors import InputError
from gasjax.storage.schema import SCHEMAS, Schema

# The prefix of the tag of a user's class. The rest of the tag is the class name.
USER_PREFIX = "user:"
_SCHEMA_BY_CLASS = {schema.cls: schema for schema in SCHEMAS}


@dataclasses.dataclass
class Node:
    """A module as its type tag and stored fields."""

    tag: str
    fields: dict[str, Any]


def map_nodes(convert: Callable[[Node], Any], tree: Any) -> Any:
    """Replace each node of `tree` by `convert(node)`, children first."""
    match tree:
        case Node(tag, fields):
            return convert(Node(tag, map_nodes(convert, fields)))
        case dict():
            return {key: map_nodes(convert, item) for key, item in tree.items()}
        case tuple() | list():
            return type(tree)(map_nodes(convert, item) for item in tree)
    return tree


def build_node(module: eqx.Module) -> Node:
    """The node of `module`. Its fields are not converted."""
    schema = _SCHEMA_BY_CLASS.get(type(module)) or _build_user_schema(type(module))
    return Node(schema.tag, {f: getattr(module, name) for f, name in schema.attributes.items()})


def build_modules(tree: Any, user_types: Iterable[type]) -> Any:
    """Replace each node by an instance of its class, without calling a constructor."""
    schemas = {s.tag: s for s in (*SCHEMAS, *map(_build_user_schema, user_types))}

    def build_module(node: Node) -> Any:
        if (schema := schemas.get(node.tag)) is None:
            if (name := node.tag.removeprefix(USER_PREFIX)) != node.tag:
                raise InputError(
                    f"The model uses your own class {name}. Load it in Python, with "
                    f"gasjax.load(path, types=[{name}])."
                )
            raise InputError(f"The model has the unknown type {node.tag!r}. Upgrade gasjax.")
        if changed := sorted(schema.attributes.keys() ^ node.fields.keys()):
            raise InputError(
                f"{schema.cls.__name__} has other fields than the saved one: {', '.join(changed)}."
            )
        module: Any = object.__new__(schema.cls)
        for field, value in node.fields.items():
            object.__setattr__(module, schema.attributes[field], value)
        return module

    return map_nodes(build_module, tree)


def _build_user_schema(cls: type) -> Schema:
    attributes = {field.name: field.name for field in dataclasses.fields(cls)}
    return Schema(USER_PREFIX + cls.__name__, cls, attributes)
