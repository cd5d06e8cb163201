"""Every command in the docs composes into valid options, and every link leads somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from test_configs import build, composed

from evenhand.cli.overrides import rewrite

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text(encoding="utf-8") for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*/*.md")])}
COMMAND = re.compile(r"^ *(?:evenhand|python run\.py) (.*=.*)$|`evenhand ([^`]*=[^`]*)`", re.MULTILINE)
LINK = re.compile(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]+))?\)")


def commands(text):
    for line, inline in COMMAND.findall(text.replace("\\\n", " ")):
        words = [word for word in shlex.split(line or inline, comments=True) if word not in ("fetch", "-m", "...")]
        if words and all("=" in word and not word.startswith("-") for word in words):
            yield words


def anchors(text):
    titles = re.findall(r"^#+ (.*)$", re.sub(r"```.*?```", "", text, flags=re.DOTALL), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page, text in PAGES.items() if any(commands(text)) and page.stem != "CHANGELOG"],
    ids=lambda page: page.name,
)
def test_the_commands_compose(page):
    for words in commands(PAGES[page]):
        first_job = BasicSweeper.split_arguments(OverridesParser.create().parse_overrides(rewrite(words)), None)[0][0]
        assert build(composed(first_job)), words


def test_the_links_lead_somewhere():
    links = [
        (page, page.parent / file if file else page, part)
        for page, text in PAGES.items()
        for file, part in LINK.findall(text)
    ]
    broken = [
        f"{page.name}: {target.name}#{part}"
        for page, target, part in links
        if not target.exists() or (part and part not in anchors(PAGES[target.resolve()]))
    ]
    assert links and not broken
