"""Builds or finds the two programs that a measurement needs."""

import argparse
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from kit.command import Failure

REPOSITORY = Path(__file__).resolve().parents[2]
RELEASE = REPOSITORY / "build" / "release"
READER = "tools/kit/bench-reader"


@dataclass(frozen=True)
class Programs:
    batchfs: Path
    reader: Path


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--batchfs", type=Path, metavar="PATH",
                        help="use this binary, and install nothing (default: a release build)")


def prepare(batchfs: Path | None, *package_groups: str) -> Programs:
    """Install and build, or take the given binary and the reader of its build folder."""
    if batchfs is None:
        _run(REPOSITORY / "tools" / "install-deps", *package_groups)
        return Programs(_build("batchfs"), _build(READER))
    batchfs = batchfs.resolve(strict=True)
    reader = batchfs.parent / READER
    return Programs(batchfs, reader if reader.exists() else _build(READER))


def _build(target: str) -> Path:
    if not (RELEASE / "build.ninja").exists():
        _run("meson", "setup", "--buildtype=release", RELEASE, REPOSITORY)
    _run("ninja", "-C", RELEASE, target)
    return RELEASE / target


def _run(*command: str | Path) -> None:
    # Standard output is kept for the results.
    if subprocess.run(command, stdout=sys.stderr).returncode != 0:
        raise Failure(f"{command[0]} failed")
