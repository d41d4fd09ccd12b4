"""Builds or finds the programs that a measurement needs."""

import argparse
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from kit.command import Failure
from kit.service import TOOLS, find_program

REPOSITORY = Path(__file__).resolve().parents[2]
RELEASE = REPOSITORY / "build" / "release"


class Missing(Failure):
    """A program that cannot be had here."""


@dataclass(frozen=True)
class Programs:
    batchfs: Path

    def helper(self, name: str) -> Path:
        """One of the kit's C programs, from the binary's own build folder if that has it."""
        target = f"tools/kit/bench-{name}"
        beside = self.batchfs.parent / target
        return beside if beside.exists() else _build(target)

    @property
    def reader(self) -> Path:
        return self.helper("reader")


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--batchfs", type=Path, metavar="PATH",
                        help="use this binary, and run no apt-get (default: a release build)")


def prepare(batchfs: Path | None, *package_groups: str) -> Programs:
    """Install and build, or take the given binary."""
    if batchfs is None:
        _run(REPOSITORY / "tools" / "install-deps", *package_groups)
        _build("bench-helpers")
        return Programs(_build("batchfs"))
    return Programs(batchfs.resolve(strict=True))


def from_conda(name: str, package: str) -> str:
    """A program that Debian lacks: from PATH, or else in a conda-forge environment of its own."""
    return find_program(name) or str(conda_program(name, package))


def conda_program(name: str, package: str) -> Path:
    """A program in the package's own environment, which is made if need be."""
    prefix = TOOLS.parent / package
    if not (prefix / "bin" / name).exists():
        if not shutil.which("micromamba"):
            raise Missing(f"{package} is not installed, nor is micromamba, which could install it")
        _run("micromamba", "create", "--quiet", "--yes", "--prefix", prefix, "--override-channels",
             "--channel", "conda-forge", package)
    return prefix / "bin" / name


def _build(target: str) -> Path:
    if not (RELEASE / "build.ninja").exists():
        _run("meson", "setup", "--buildtype=release", RELEASE, REPOSITORY)
    _run("ninja", "-C", RELEASE, target)
    return RELEASE / target


def _run(*command: str | Path) -> None:
    # Standard output is kept for the results.
    if subprocess.run(command, stdout=sys.stderr).returncode != 0:
        raise Failure(f"{command[0]} failed")
