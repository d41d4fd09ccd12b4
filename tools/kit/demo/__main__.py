"""Mount a dataset, read it in shuffled batches and file by file, and compare the two."""

import argparse
from pathlib import Path

from kit import programs
from kit.command import Failure, progress, run_main, temporary_folder
from kit.demo import check, fashion, names
from kit.mount import Mount, mounted
from kit.reader import Reading, timed_read
from kit.table import markdown, number

MOST_FILES = 200_000
CHECKED_FILES = 1_000
PASS_SECONDS = 3


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/demo", description=__doc__)
    parser.add_argument("source", nargs="?", metavar="SOURCE",
                        help="a directory, a tar or a quoted brace range (default: Fashion-MNIST)")
    programs.add_option(parser)
    return parser.parse_args()


def read_both_ways(reader: Path, mount: Mount, drawn: list[bytes]) -> tuple[Reading, Reading]:
    # Otherwise the side that went first would pay for the disk, and warm it for the other.
    warmed = timed_read(reader, "raw", mount.root, drawn, seconds=PASS_SECONDS)
    warm = drawn[:max(1, warmed.samples)]
    return (timed_read(reader, "raw", mount.root, warm, seconds=PASS_SECONDS),
            timed_read(reader, "files", mount.root, warm, seconds=PASS_SECONDS))


def report(stream: Reading, files: Reading) -> None:
    rows = [[title, f"{reading.samples:,}", number(reading.rate), number(reading.byte_rate / 1e6)]
            for title, reading in (("batches of 128", stream), ("one file at a time", files))]
    print(markdown(["shuffled, warm, through the mount", "files", "files/s", "MB/s"], rows))
    # Time can run out inside a huge file, and then only bytes compare.
    cut_short = min(stream.samples, files.samples) < CHECKED_FILES and files.size > 0
    ratio = stream.byte_rate / files.byte_rate if cut_short else stream.rate / files.rate
    print(f"\nBatches ran at {number(ratio)}x the rate of per-file reads.")


def demonstrate(reader: Path, mount: Mount) -> None:
    drawn = names.draw(mount, MOST_FILES)
    if not drawn:
        raise Failure("the source holds no files")
    progress(f"mounted in {number(mount.startup_seconds)} s, indexing included; reading\n")
    report(*read_both_ways(reader, mount, drawn))
    files, size = check.compare(mount, drawn[:CHECKED_FILES])
    print(f"The stream matches the files: compared {size:,} bytes of {files:,} files.")


def main() -> None:
    arguments = parse_arguments()
    source = arguments.source
    built = programs.prepare(arguments.batchfs, "demo" if source is None else "build")
    if source is None:
        source = fashion.shards()
        print(f"Dataset: {fashion.CREDIT}.", flush=True)
    progress(f"mounting {source}")
    with temporary_folder() as index, mounted(built.batchfs, source, index) as mount:
        demonstrate(built.reader, mount)


if __name__ == "__main__":
    run_main("demo", main)
