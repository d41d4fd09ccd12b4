"""The troubleshooting page quotes what the program and the system really say."""

import errno
import os
import re

from support.manual import example, replay
from support.programs import REPOSITORY

PAGE = (REPOSITORY / "docs/guides/troubleshooting.md").read_text()


def test_first_look(mounted):
    replay(example("docs/guides/troubleshooting.md", "errors", under="/srv"), mounted.shell)


def test_errnos_have_the_words_of_the_system():
    rows = re.findall(r"(?m)^\| (E\w+) \| (.*?) \|", PAGE)
    assert rows and rows == [(name, os.strerror(getattr(errno, name))) for name, _ in rows]


def strings_in_the_source():
    """With adjacent literals joined, as the compilers join them."""
    for path in [*REPOSITORY.glob("src/**/*.[ch]"), *REPOSITORY.glob("python/**/*.py")]:
        text = re.sub(r'(?s)/\*.*?\*/|""".*?"""|\'\\?"\'', "", path.read_text())
        yield from re.findall(r'"((?:[^"\\\n]|\\.)*)"', re.sub(r'"\s*\n\s*f?"', "", text))


def test_messages_are_in_the_source():
    strings = "\n".join(strings_in_the_source())
    tables = re.findall(r"(?m)^\| message \|.*\n.*\n((?:\|.*\n)+)", PAGE)
    quotes = [row.split("`")[1] for table in tables for row in table.splitlines()]
    patterns = {quote: re.escape(quote).replace(r"\.\.\.", r"[%{]\S+") for quote in quotes}
    assert quotes and [quote for quote in quotes if not re.search(patterns[quote], strings)] == []
