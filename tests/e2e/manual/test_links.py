"""The manual's links lead somewhere, and no page is out of reach."""

import re

from support.programs import REPOSITORY

README = REPOSITORY / "README.md"
PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")]


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def links_in(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors_in(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_link_leads_to_a_file_and_a_heading():
    assert [f"{page.name}: {target}#{anchor}" for page in PAGES for target, anchor in links_in(page)
            if not target.exists() or anchor and anchor not in anchors_in(target)] == []


def test_readme_links_to_every_page():
    assert set(PAGES) - {target for target, _ in links_in(README)} == {README}
