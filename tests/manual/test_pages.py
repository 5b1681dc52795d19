"""The manual's links, its index and its generated page."""

import json
import unittest

import policy_keys
from pages import ROOT, all_pages, anchors, relative_links

INDEX = ROOT / "docs/README.md"


def resolves(file, anchor):
    if anchor and file.suffix == ".md":
        return file.exists() and anchor in anchors(file)
    return file.exists()


def keys_in(schema):
    """The keys of every section, found without following the schema's references."""
    if isinstance(schema, dict):
        yield from schema.get("properties", {})
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from keys_in(part)


class Pages(unittest.TestCase):
    maxDiff = None

    def test_every_relative_link_and_anchor_resolves(self):
        broken = [
            f"{page.relative_to(ROOT)}: {file}#{anchor}"
            for page in all_pages()
            for file, anchor in relative_links(page)
            if not resolves(file, anchor)
        ]
        self.assertEqual(broken, [])

    def test_the_index_lists_every_page(self):
        listed = {file for file, _ in relative_links(INDEX)}
        self.assertEqual(set(INDEX.parent.rglob("*.md")) - listed, {INDEX})

    def test_the_page_of_policy_keys_is_up_to_date(self):
        self.assertTrue(
            policy_keys.PAGE.read_text() == policy_keys.render(),
            f"{policy_keys.PAGE.relative_to(ROOT)} is stale: run `.ci/policy_keys.py`",
        )

    def test_the_page_of_policy_keys_has_a_row_for_every_key(self):
        rows = [line for line in policy_keys.render().splitlines() if line.startswith("| `")]
        keys = keys_in(json.loads(policy_keys.SCHEMA.read_text()))
        self.assertEqual(sorted(row.split("`")[1] for row in rows), sorted(keys))
