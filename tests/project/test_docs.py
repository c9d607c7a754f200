"""The manual agrees with the code."""

import re
from pathlib import Path
from typing import get_args

import pytest

from lookback.core import events
from lookback.core.kafka import wire
from lookback.core.settings.schema import Topic
from tests import references

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
TOPICS = (ROOT / "docs/topics.md").read_text()
SETTINGS = re.findall(r"^\| `([\w.]+)` \|", "\n".join(references.settings()), re.MULTILINE)
RECORDS = {
    "images": wire.write_image(events.Image("1", 0, b"file", "camera")),
    "labels": wire.write_label(events.Label("1", 0, "cat")),
    "predictions": wire.write_prediction(events.Prediction("1", 0, [("cat", 1.0)], 0)),
    "labeled": wire.write_labeled(events.Labeled("1", 0, 0, "cat", b"file")),
    "rejected": wire.write_rejection(events.Rejection("1", "image", "join", "conflict", "", 0)),
}


@pytest.mark.parametrize("name", references.PAGES)
def test_each_generated_reference_is_current(name):
    assert (references.DOCS / name).read_text() == references.page(name), "Run: python -m tests.references"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_that_is_shown_has_the_flags_and_settings_it_is_shown_with(page):
    for name, rest in re.findall(r"(?:^|`|&& )lookback ([a-z]+)([^`#|&\n]*)", page.read_text(), re.MULTILINE):
        flags = {flag for parameter in references.COMMANDS[name].params for flag in parameter.opts} | {"--help"}
        assert set(re.findall(r" (--[a-z-]+)", rest)) <= flags, f"lookback {name}{rest}"
    for key in re.findall(r"--set ([a-z_.]+)", page.read_text()):
        assert any(f"{key}.".startswith(f"{known}.") for known in SETTINGS), key


def topic_rows():
    """For each topic of docs/topics.md, the words in backticks under Value and under Headers."""
    tables = "".join(re.findall(r"\| Topic \| Value \| Headers \|\n(?:\|.*\n)+", TOPICS))
    found = re.findall(r"^\| `(\w+)` \|(.*)\|(.*)\|$", tables, re.MULTILINE)
    return {topic: [set(re.findall(r'[`"]([\w-]+)[`"]', cell)) for cell in cells] for topic, *cells in found}


def test_every_topic_is_explained():
    assert all(f"`{topic}`" in TOPICS for topic in get_args(Topic))
    assert topic_rows().keys() == RECORDS.keys()


@pytest.mark.parametrize("topic", RECORDS)
def test_each_topic_is_documented_as_it_is_written(topic):
    record, (fields, headers) = RECORDS[topic], topic_rows()[topic]
    assert dict(record.headers).keys() - {"format"} == headers
    examples = {"cat", "image", "label"} if topic != "predictions" else set()
    written = set(re.findall(r'"(\w+)":', record.value.decode()))
    assert written <= fields <= written | examples | {"id"}


def test_the_limits_of_a_record_are_those_of_the_code():
    assert f"| {events.MAX_IMAGE_BYTES >> 20} MiB and {events.MAX_IMAGE_PIXELS // 10**6} million pixels" in TOPICS
    assert f"| An id | {events.MAX_ID_BYTES:,} bytes" in TOPICS
    assert f"| A class name | {events.MAX_LABEL_LENGTH} characters" in TOPICS


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_source_path_that_is_named_exists(page):
    folders = "analysis|benchmarks|core|examples|harness|learner|lookback|processors|producers|tests"
    named = re.findall(rf"`((?:{folders})/[\w/.-]*)`", page.read_text())
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_every_guarantee_names_a_test_that_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/guarantees.md").read_text()))
    source = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    assert named
    assert not named - set(re.findall(r"def (test_\w+)", source))


def test_every_reason_for_a_rejection_is_explained():
    folders = ("core", "learner", "processors", "producers")
    source = "".join(path.read_text() for folder in folders for path in ROOT.glob(f"{folder}/**/*.py"))
    reasons = set(re.findall(r'BadRecordError\(\s*"(\w+)"', source))
    assert reasons
    assert not reasons - set(re.findall(r"`(\w+)`", (ROOT / "docs/topics.md").read_text()))
