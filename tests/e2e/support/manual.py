"""The examples of the README, the man pages and docs/, taken from the pages themselves."""

import re

from support.programs import REPOSITORY

TROFF_ESCAPES = {r"\-": "-", r"\(aq": "'", r"\e": "\\", r"\&": ""}


def examples_in(page):
    text = (REPOSITORY / page).read_text()
    if page.endswith(".md"):
        return re.findall(r"(?ms)^ *```\w*\n(.*?)^ *```", text)
    return [re.sub(r"\\(\(..|.)", lambda escape: TROFF_ESCAPES[escape[0]], block)
            for block in re.findall(r"(?ms)^\.EX\n(.*?)^\.EE", text)]


def example(page, holding, under=None):
    """The one block of the page that holds this text. Its /data, /mnt and /nvme move `under`."""
    (block,) = [text for text in examples_in(page) if holding in text]
    if under is None:
        return block
    return re.sub(r"""(?m)(?:^|(?<=[ ='"<>]))(?=/(data|mnt|nvme)/)""", str(under), block)


def listed_names(output):
    """Of the regular files in what `tar tv` printed."""
    return [line.split()[-1] for line in output.decode().splitlines() if line.startswith("-rw")]


def replay(transcript, shell, varying="^$"):
    """Runs each `$ ` line of a console example, which must print what the page shows after it. In
    lines that match `varying`, the numbers may differ."""

    def steady(output):
        return [re.sub(r"\d[\d.,]*", "N", line) if re.search(varying, line) else line
                for line in output.splitlines()]

    steps = re.findall(r"(?ms)^\$ ([^\n]*)\n(.*?)(?=^\$ |\Z)", transcript)
    assert transcript.startswith("$ ")
    outputs = []
    for command, shown in steps:
        outputs.append(shell(f"exec 2>&1\n{command}").decode())
        assert steady(outputs[-1]) == steady(shown), f"{command}\n{outputs[-1]}"
    return outputs
