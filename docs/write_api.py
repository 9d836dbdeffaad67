"""Write docs/api.md from the signatures and Google-style docstrings: python docs/write_api.py

With --check, write nothing and list the parameters and return values that lack a description.
"""

import argparse
import ast
import dataclasses
import enum
import inspect
import itertools
import re
import sys
import textwrap
import types
from pathlib import Path
from typing import Any, NamedTuple

import gasjax as gj
from gasjax.api.summary import Summary
from gasjax.core.printing import format_call

OUTPUT_PATH = Path(__file__).with_name("api.md")
INTRODUCTION = """# API reference

Every public name, after `import gasjax as gj`. Each heading links to the page of the manual that
explains its names. A method that subclasses override is listed once, under the base class.
`make docs` writes this page from the docstrings.
"""
# The packages whose top-level names each section lists.
SECTION_PACKAGES = {
    "[Tables and models](tables.md)": "api io recordings selection report errors files",
    "[Calibrators](methods.md)": "calibrators",
    "[Laws](laws.md)": "laws",
    "[Regressors](networks.md)": "regressors",
    "[Preprocessing](networks.md#preprocessing)": "preprocess",
    "[Trainers and the solver](networks.md#trainers)": "optimize",
    "[Arrays and interfaces](arrays.md)": "core numerics runtime",
    "[Studies](studies.md)": "studies",
}
MODULE_PAGES = {
    "plot": "figures.md",
    "search": "search.md",
    "spectra": "spectra.md",
    "filters": "recordings.md",
    "datasets": "recordings.md",
    "simulate": "papers.md",
    "testing": "laws.md#checking-it",
    "sklearn": "coming-from.md",
}
LIST_SECTIONS = ("Args", "Attributes", "Raises")
TEXT_SECTIONS = ("Returns", "Yields")
SECTION_PATTERN = re.compile(
    rf"^({'|'.join(LIST_SECTIONS + TEXT_SECTIONS)}):\n((?:\n*^ +.*\n?)+)", re.MULTILINE
)


class Docstring(NamedTuple):
    """The text outside the sections, and the dedented body of each section by title."""

    description: str
    sections: dict[str, str]


class Entry(NamedTuple):
    """A function, class, method or property. `is_unbound` marks a first parameter for self."""

    name: str
    value: Any
    is_unbound: bool = False


def parse_docstring(value):
    text = inspect.cleandoc(value.__doc__ or "") + "\n"
    sections = {title: textwrap.dedent(body) for title, body in SECTION_PATTERN.findall(text)}
    return Docstring(SECTION_PATTERN.sub("", text).strip(), sections)


def parse_items(body):
    """The (label, text) of each `label: text` item, whose further lines are indented."""
    items = (item.partition(":") for item in re.split(r"\n(?=\S)", body.strip()) if item)
    return [(name, " ".join(description.split())) for name, _, description in items]


def split_names(label):
    """The parameter names in an item's label, such as `lower, upper` or `*paths`."""
    return re.findall(r"\w+", label)


def collect_sections(entry):
    """The entry's sections. A constructor also inherits the items of its inherited parameters."""
    sections = parse_docstring(entry.value).sections
    if inspect.isclass(entry.value):
        bases = [base for base in entry.value.__mro__ if is_own(base)]
        constructors = [base.__init__ for base in bases if "__init__" in vars(base)]
        missing = set(get_parameters(entry)) - get_documented_names(sections)
        for source in (*constructors, *bases):
            inherited = parse_docstring(source).sections
            for label, text in parse_items(inherited.get("Args", inherited.get("Attributes", ""))):
                if missing.issuperset(names := split_names(label)):
                    sections["Args"] = sections.get("Args", "") + f"{label}: {text}\n"
                    missing.difference_update(names)
    return sections


def get_documented_names(sections, titles=("Args", "Attributes")):
    items = (item for title in titles for item in parse_items(sections.get(title, "")))
    return {name for label, text in items if text for name in split_names(label)}


def is_own(value):
    return (getattr(value, "__module__", None) or "").split(".")[0] == "gasjax"


def has_signature(value):
    """Whether users call `value`, unlike a property, an abstract class, an enum or an exception."""
    if not inspect.isclass(value):
        return callable(value)
    is_abstract = inspect.isabstract(value) or value.__name__.startswith("Abstract")
    return not (is_abstract or issubclass(value, Exception | enum.Enum))


def get_parameters(entry):
    if not has_signature(entry.value):
        return {}
    return dict([*inspect.signature(entry.value).parameters.items()][entry.is_unbound :])


def collect_members(class_name, cls, manual):
    """The entries of a class's public methods and properties.

    A method is public if it is abstract, has a docstring section, or is called in `manual`. A class
    with public methods also lists its documented properties. Overrides are left to the base class.
    """
    methods, properties = [], []
    for name, member in vars(cls).items():
        if name.startswith("_") or any(hasattr(base, name) for base in cls.__mro__[1:]):
            continue
        if isinstance(member, property):
            if member.__doc__:
                properties.append(Entry(f"{class_name}.{name}", member))
        elif inspect.isroutine(method := getattr(cls, name, None)) and is_own(method):
            is_abstract = name in getattr(cls, "__abstractmethods__", ())
            if is_abstract or parse_docstring(method).sections or f".{name}(" in manual:
                is_unbound = not isinstance(member, classmethod | staticmethod)
                methods.append(Entry(f"{class_name}.{name}", method, is_unbound))
    return methods + properties if methods else []


def collect_public_names(module):
    names = getattr(module, "__all__", None) or [
        name
        for name, value in vars(module).items()
        if name[0] != "_" and getattr(value, "__module__", None) == module.__name__
    ]
    values = {name: getattr(module, name) for name in names}
    return {name: v for name, v in values.items() if not isinstance(v, types.ModuleType)}


def collect_names_by_heading():
    """For each section heading, its public values by name."""
    stub = ast.parse(Path(gj.__file__).with_suffix(".pyi").read_text("utf-8"))
    packages = {
        alias.name: node.module.split(".")[0]
        for node in stub.body
        if isinstance(node, ast.ImportFrom) and node.module
        for alias in node.names
    } | {"Summary": "api"}
    headings = {
        package: heading for heading, names in SECTION_PACKAGES.items() for package in names.split()
    }
    result = {heading: {} for heading in SECTION_PACKAGES}
    for name, value in (collect_public_names(gj) | {"Summary": Summary}).items():
        result[headings[packages[name]]][name] = value
    for module, page in MODULE_PAGES.items():
        values = collect_public_names(getattr(gj, module))
        result[f"[`gj.{module}`]({page})"] = {f"{module}.{name}": values[name] for name in values}
    return result


def collect_entries(values, manual):
    """The entries of the functions and classes in `values`, skipping constants and aliases."""
    for name in sorted(values, key=str.lower):
        if inspect.isclass(value := values[name]):
            yield Entry(name, value)
            yield from collect_members(name, value, manual)
        elif callable(value) and is_own(value):
            yield Entry(name, value)


def read_manual():
    pages = [OUTPUT_PATH.parents[1] / "README.md", *OUTPUT_PATH.parent.glob("*.md")]
    return "\n".join(page.read_text("utf-8") for page in pages if page != OUTPUT_PATH)


def find_entry_gaps(entry):
    """What the docstring of `entry` lacks, or describes although it does not exist."""
    sections, parameters = collect_sections(entry), get_parameters(entry)
    if not parse_docstring(entry.value).description:
        yield "no description"
    documented = get_documented_names(sections)
    if missing := [name for name in parameters if name not in documented]:
        yield f"Args lacks {', '.join(missing)}"
    if has_signature(entry.value):
        if unknown := get_documented_names(sections, ["Args"]) - set(parameters):
            yield f"Args has unknown {', '.join(sorted(unknown))}"
        if not inspect.isclass(entry.value):
            returns_none = inspect.signature(entry.value).return_annotation in (None, "None")
            if not returns_none and not sections.keys() & TEXT_SECTIONS:
                yield "no Returns"


def find_gaps():
    manual = read_manual()
    return [
        f"{entry.name}: {gap}"
        for values in collect_names_by_heading().values()
        for entry in collect_entries(values, manual)
        for gap in find_entry_gaps(entry)
    ]


def format_signature(entry):
    if not has_signature(entry.value):
        return entry.name
    fields = dataclasses.fields(entry.value) if dataclasses.is_dataclass(entry.value) else ()
    factories = {field.name: field.default_factory for field in fields}
    arguments, is_keyword_only = [], False
    for name, parameter in get_parameters(entry).items():
        factory = factories.get(name, dataclasses.MISSING)
        default = parameter.default if factory is dataclasses.MISSING else factory()
        if parameter.kind == parameter.KEYWORD_ONLY and not is_keyword_only:
            arguments.append("*")
        is_keyword_only |= parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_POSITIONAL)
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        suffix = "" if default is parameter.empty else f"={format_call(default)}"
        arguments.append(stars + name + suffix)
    return f"{entry.name}({', '.join(arguments)})"


def escape_markdown(text):
    """Escape the characters that would start emphasis, HTML or mathematics outside code spans."""
    return re.sub(r"(`[^`]*`)|[*<$]", lambda match: match[1] or "\\" + match[0], text)


def format_description(text):
    """Prose as it is, and indented lines, which hold equations or code, as fenced blocks."""
    blocks = []
    for paragraph in re.split(r"\n{2,}", text):
        if paragraph.startswith("- "):
            blocks.append(escape_markdown(paragraph))
            continue
        groups = itertools.groupby(paragraph.splitlines(), lambda line: line.startswith("  "))
        for is_indented, lines in groups:
            block = textwrap.dedent("\n".join(lines))
            blocks.append(f"```text\n{block}\n```" if is_indented else escape_markdown(block))
    return blocks


def format_entry(entry):
    is_member = isinstance(entry.value, property) or "." in entry.value.__qualname__
    blocks = [f"{'####' if is_member or entry.is_unbound else '###'} `{entry.name}`"]
    if has_signature(entry.value):
        signature = textwrap.fill(format_signature(entry), 100, subsequent_indent="    ")
        blocks.append(f"```text\n{signature}\n```")
    blocks += format_description(parse_docstring(entry.value).description)
    sections = collect_sections(entry)
    for title in filter(sections.get, ("Args", "Attributes", *TEXT_SECTIONS, "Raises")):
        if title in TEXT_SECTIONS:
            blocks.append(f"**{title}:** {escape_markdown(' '.join(sections[title].split()))}")
        else:
            items = parse_items(sections[title])
            lines = (f"- `{label}`: {escape_markdown(text)}" for label, text in items)
            blocks += [f"**{title}:**", "\n".join(lines)]
    return "\n\n".join(blocks)


def format_section(heading, values, manual):
    entries = list(collect_entries(values, manual))
    names = [entry.name for entry in entries if entry.name in values]
    links = (f"[`{name}`](#{name.lower().replace('.', '')})" for name in names)
    blocks = [f"## {heading}", ", ".join(links)]
    if others := sorted(set(values) - set(names)):
        blocks.append(f"Constants and type aliases: {', '.join(f'`{name}`' for name in others)}.")
    return "\n\n".join([*blocks, *map(format_entry, entries)]) + "\n"


def format_page():
    manual, sections = read_manual(), collect_names_by_heading()
    return "\n".join([INTRODUCTION, *(format_section(*item, manual) for item in sections.items())])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="list incomplete docstrings")
    if parser.parse_args().check:
        sys.exit("\n".join(find_gaps()) or None)
    OUTPUT_PATH.write_text(format_page(), encoding="utf-8")
