import pytest

from support.data import content, members, write_files, write_tar
from support.machine import PATH, new_machine
from support.stores import put_corpus

PICTURES = {name: content(name, 700) for name in ("cat/1.jpg", "dog/7.jpg", "train/x.jpg")}


@pytest.fixture
def pictures():
    return dict(PICTURES)


@pytest.fixture
def machine(tmp_path):
    """It has the examples' folders under /srv."""
    with new_machine(tmp_path) as machine:
        machine.place_build()
        for folder in "mnt/data", "mnt/corpus", "mnt/imagenet", "nvme", "work":
            machine.directory(f"/srv/{folder}")
        write_files(machine.path("/srv/data/loose"), PICTURES)
        for folder in "imagenet", "shards":
            write_tar(machine.path(f"/srv/data/{folder}/a.tar"), *members(PICTURES))
        yield machine


@pytest.fixture
def mounted(machine):
    """The machine, with the pictures at /srv/mnt/data."""
    machine.shell("batchfs mount /srv/data/shards /srv/mnt/data -o archives=merge")
    return machine


@pytest.fixture
def corpus(s3, bucket, machine):
    """s3://corpus/train, which root's ~/.aws leads to. Gives an environment that fences it in."""
    put_corpus(s3, PICTURES)
    settings = (f"aws_access_key_id = {s3.keys.access}\naws_secret_access_key = {s3.keys.secret}\n"
                f"endpoint_url = {bucket.proxy.url}\n")
    profiles = f"[default]\n{settings}[profile data]\n{settings}"
    write_files(machine.path("/srv/home/root/.aws"), {"config": profiles.encode()})
    return [f"PATH={PATH}", f"AWS_ENDPOINT_URL={bucket.proxy.url}"]
