"""A clone of the working tree, as a new user would get it."""

import shutil

from support.programs import REPOSITORY, output_of


def clone_of_working_tree(folder):
    names = output_of("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard",
                      cwd=REPOSITORY).decode().split("\0")[:-1]
    origin = folder / "origin"
    for name in names:
        if (REPOSITORY / name).exists():
            (origin / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, origin / name)
    for step in "init", "add .", "-c user.name=test -c user.email=test@test.invalid commit -m all":
        output_of("git", *step.split(), cwd=origin)
    output_of("git", "clone", f"file://{origin}", folder / "clone")
    return folder / "clone"
