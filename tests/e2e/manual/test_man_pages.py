"""The man pages' examples, as they are written but for their paths. Those of docs/ that show the
same are here too."""

import pytest

from support.data import write_files, write_shard
from support.library import LIBRARY
from support.manual import example, listed_names
from support.programs import REPOSITORY, output_of
from support.streams import tar_entries


def test_commands(machine, corpus, pictures):
    # The doctor takes 15 s unless it is told otherwise.
    script = example("man/batchfs.1", "batchfs mount", under="/srv").replace(
        "batchfs doctor", "batchfs doctor --seconds 0.2")
    output = machine.shell(script, environment=corpus)
    assert sorted(listed_names(output)) == list(pictures) and b"The job needs 5,000" in output
    assert machine.path("/srv/mnt/corpus/cat/1.jpg").read_bytes() == pictures["cat/1.jpg"]
    assert machine.path("/srv/nvme/batchfs/batchfs.blocks").exists()


def test_control_files(mounted, pictures):
    output = mounted.shell("cd /srv/work\n" + example("man/batchfs.5", "exec 3", under="/srv"))
    assert sorted(listed_names(output)) == list(pictures)
    for name in "cat/1.jpg", "dog/7.jpg":
        assert mounted.path(f"/srv/work/{name}").read_bytes() == pictures[name]


def test_json_manifest(mount, source):
    write_shard(source, "a.tar", {"x.jpg": bytes(range(20))})
    stream = mount(source).stream(example("man/batchfs.5", '"objname"').encode())
    assert tar_entries(stream) == [("a.tar/x.jpg", bytes(range(16)))]


@pytest.mark.parametrize("lines", [
    example("man/mount.batchfs.8", "nofail", under="/srv"),
    example("docs/guides/admin.md", "nofail", under="/srv"),
], ids=["manual", "docs"])
def test_fstab(machine, corpus, pictures, lines):
    machine.path("/etc/fstab").write_text(lines)
    machine.output_of("mount", "-a", environment=corpus)
    for path in "imagenet/a.tar/cat/1.jpg", "corpus/cat/1.jpg":
        assert machine.output_of("cat", f"/srv/mnt/{path}", user="member") == pictures["cat/1.jpg"]
    assert list(machine.path("/srv/nvme").glob("*/batchfs.blocks"))


def test_fstab_for_one_group(machine, corpus, pictures):
    machine.shell("sed -i s/^team:/research:/ /etc/group")
    machine.path("/etc/fstab").write_text(example("docs/guides/admin.md", "gid=", under="/srv"))
    machine.output_of("mount", "-a", environment=corpus)
    command = "cat", "/srv/mnt/corpus/cat/1.jpg"
    assert machine.output_of(*command, user="member") == pictures["cat/1.jpg"]
    assert "Permission denied" in machine.run(*command, user="stranger").stderr


@pytest.fixture
def run_c(mount, source, pictures, tmp_path):
    """Gives a program's output, with the pictures mounted where the examples expect."""
    write_files(source, pictures)
    (tmp_path / "mnt").mkdir()
    mount(source, root=tmp_path / "mnt/data")

    def run(declarations, statements):
        headers = "".join(f"#include <{name}.h>\n" for name in ("err", "stdio", "stdlib"))
        program = f"{headers}{declarations}\nint main(void) {{\n{statements}\n}}\n"
        sanitizers = ["-fsanitize=address,undefined"] * (b"asan" in output_of("ldd", LIBRARY))
        output_of("cc", "-Wall", "-Werror", *sanitizers, f"-I{REPOSITORY}/include", "-xc", "-",
                  "-xnone", LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}", "-o", tmp_path / "program",
                  stdin=program.encode())
        return output_of(tmp_path / "program")

    return run


PRINT_SAMPLES = "for (int i = 0; i < 2; i++) fwrite(samples[i].data, 1, samples[i].size, stdout);"


def test_library(run_c, pictures, tmp_path):
    """The compiler holds the synopsis to the header, and the structure to its layout."""
    synopsis = example("man/batchfs.3", "#include")
    structure = example("man/batchfs.3", "struct batchfs_sample {").replace("batchfs_", "printed_")
    layout = "".join(
        f"_Static_assert(offsetof(struct printed_sample, {field}) =="
        f' offsetof(struct batchfs_sample, {field}), "");\n'
        for field in ("data", "size", "message", "status"))
    *reading, freeing = example("man/batchfs.3", "errx", under=tmp_path).splitlines()
    output = run_c(synopsis + structure + layout, "\n".join([*reading, PRINT_SAMPLES, freeing]))
    assert output == pictures["cat/1.jpg"] + pictures["dog/7.jpg"]


def test_library_in_brief(run_c, pictures, tmp_path):
    include, calls = example("docs/reference/library.md", "#include", under=tmp_path).split("\n\n")
    variables = """struct batchfs *client; struct batchfs_batch *batch;
        const char *paths[] = {"cat/1.jpg", "dog/7.jpg"}; size_t count = 2, capacity = 4096;
        char buffer[4096]; struct batchfs_sample samples[2];"""
    output = run_c(include, f"{variables}{calls}{PRINT_SAMPLES} batchfs_close(client);")
    assert output == pictures["cat/1.jpg"] + pictures["dog/7.jpg"]
