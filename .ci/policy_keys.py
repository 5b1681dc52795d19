#!/usr/bin/env python3
"""Writes docs/reference/policy-keys.md from docs/policy.schema.json."""

import json
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

DOCS = Path(__file__).resolve().parent.parent / "docs"
SCHEMA = DOCS / "policy.schema.json"
PAGE = DOCS / "reference/policy-keys.md"

Schema = dict[str, Any]
# The keys that lead to a section. The top level has none.
Keys = tuple[str, ...]

INTRODUCTION = """\
# Policy keys

Every key of [the policy file](policy.md), by section. `NAME` stands for a name that you choose,
and any value may contain [`${VAR}`](policy.md#variables-and-secrets).

`.ci/policy_keys.py` writes this page from [the schema](../policy.schema.json), so do not edit it.
"""
PLAIN_TYPES = {"string": "text", "integer": "integer", "number": "number", "boolean": "boolean"}
# The schema's own kinds of value. One that is missing here goes by its name in the schema.
FORMATS = {
    "Address": "address",
    "Age": "age",
    "ByteCount": "size",
    "HostPattern": "host pattern",
    "Percent": "percentage",
    "Rate": "rate",
    "SchemaSource": "JSON Schema or its file",
    "Template": "template",
    "Url": "URL",
    "Usd": "US dollars",
    "Wait": "duration",
    "Zone": "time zone",
}
STATED_DEFAULT = re.compile(r" ?The default is (.+?)\.(?= |$)")
# A default that can be typed as it stands, unlike a word such as "all".
VALUE = re.compile(r"true|false|(?![a-z]+$)[^\s`]+")


def prose(schema: Schema) -> str:
    return " ".join(schema.get("description", "").split())


def literal(value: object) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def title(keys: Keys) -> str:
    return f"`{'.'.join(keys)}`" if keys else "Top level"


def link(text: str, keys: Keys) -> str:
    anchor = re.sub(r"[^\w-]", "", title(keys).lower().replace(" ", "-"))
    return f"[{text}](#{anchor})"


def row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def default_and_meaning(field: Schema) -> tuple[str, str]:
    """A default that the description states moves to its own column."""
    meaning = prose(field)
    if stated := STATED_DEFAULT.search(meaning):
        is_value = VALUE.fullmatch(stated[1])
        return literal(stated[1]) if is_value else stated[1], meaning.replace(stated[0], "").strip()
    default = field.get("default")
    return "" if default in (None, [], {}) else literal(default), meaning


class Page:
    def __init__(self, root: Schema) -> None:
        self.root = root
        # Each section and every place that takes it, by the section's `id`. The shallowest place
        # comes first, and gives the section its title.
        self.places: dict[int, list[Keys]] = {}
        self.sections: dict[Keys, Schema] = {}
        queue: deque[tuple[Keys, Schema]] = deque([((), root)])
        while queue:
            keys, section = queue.popleft()
            places = self.places.setdefault(id(section), [])
            if keys not in places:
                places.append(keys)
            if len(places) == 1 and keys not in self.sections:
                self.sections[keys] = section
                queue.extend(self.subsections(keys, section))

    def forms(self, schema: Schema) -> Iterator[tuple[str, Schema]]:
        """Each form that a value may take but null, with its name if it is a definition."""
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            for inner, form in self.forms(self.root["definitions"][name]):
                yield inner or name, form
        elif choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            for choice in choices:
                yield from self.forms(choice)
        elif schema.get("type") != "null":
            yield "", schema

    def leaves(self, keys: Keys, schema: Schema) -> Iterator[tuple[Keys, Schema]]:
        """The forms of a value, or of its items if it is a list or a map."""
        for _, form in self.forms(schema):
            if "items" in form:
                yield from self.leaves(keys, form["items"])
            elif isinstance(form.get("additionalProperties"), dict):
                yield from self.leaves((*keys, "NAME"), form["additionalProperties"])
            else:
                yield keys, form

    def subsections(self, keys: Keys, section: Schema) -> Iterator[tuple[Keys, Schema]]:
        for key, field in section["properties"].items():
            for place, form in self.leaves((*keys, key), field):
                if "properties" in form:
                    yield place, form

    def in_order(self, keys: Keys = ()) -> Iterator[Keys]:
        """Each section after its parent, in the schema's order."""
        yield keys
        for place in dict(self.subsections(keys, self.sections[keys])):
            if place in self.sections:
                yield from self.in_order(place)

    def type_of(self, schema: Schema) -> str:
        types = [self.type_of_form(name, form) for name, form in self.forms(schema)]
        one = " or ".join(types[:-1])
        if types[-1] == f"list of {one}":
            return f"{one}, or a list"
        return " or ".join(types)

    def type_of_form(self, name: str, form: Schema) -> str:
        if "properties" in form:
            return link("section", self.places[id(form)][0])
        if "const" in form:
            return literal(form["const"])
        if "items" in form:
            return f"list of {self.type_of(form['items'])}"
        if isinstance(form.get("additionalProperties"), dict):
            return f"map to {self.type_of(form['additionalProperties'])}"
        if name:
            return FORMATS.get(name, name)
        kinds = form["type"] if isinstance(form["type"], list) else [form["type"]]
        text = " or ".join(PLAIN_TYPES[kind] for kind in kinds if kind != "null")
        low, high = form.get("minimum"), form.get("maximum")
        if high is not None:
            return literal(high) if low == high else f"{text}, {low} to {high}"
        return text if low is None else f"{text}, from {low}"

    def key_row(self, key: str, section: Schema) -> str:
        field = section["properties"][key]
        default, meaning = default_and_meaning(field)
        if key in section.get("required", []):
            default = "required"
        choices = {
            form["const"]: prose(form)
            for _, form in self.leaves((), field)
            if "const" in form and prose(form)
        }
        lines = [meaning, *(f"{literal(value)}: {text}" for value, text in choices.items())]
        return row(f"`{key}`", self.type_of(field), default, "<br>".join(lines))

    def section(self, keys: Keys) -> Iterator[str]:
        section = self.sections[keys]
        depth = len(keys) - keys.count("NAME")
        yield f"{'###' if depth > 1 else '##'} {title(keys)}\n"
        summary = [prose(section)] if keys and prose(section) else []
        if others := self.places[id(section)][1:]:
            summary.append(f"The same keys go under {', '.join(map(title, others))}.")
        if summary:
            yield " ".join(summary) + "\n"
        yield "| Key | Type | Default | Meaning |\n|---|---|---|---|"
        yield from (self.key_row(key, section) for key in section["properties"])
        yield ""

    def formats(self) -> Iterator[str]:
        yield "## Formats\n\n| Type | Such as |\n|---|---|"
        rows = [
            row(FORMATS.get(name, name), ", ".join(map(literal, definition["examples"])))
            for name, definition in self.root["definitions"].items()
            if "examples" in definition
        ]
        yield from sorted(rows, key=str.lower)

    def text(self) -> str:
        sections = [line for keys in self.in_order() for line in self.section(keys)]
        return "\n".join([INTRODUCTION, *sections, *self.formats()]) + "\n"


def render() -> str:
    return Page(json.loads(SCHEMA.read_text())).text()


if __name__ == "__main__":
    PAGE.write_text(render())
