"""What the trials of limits share."""

import resource
import tarfile

from support.data import BLOCK, member

ENTRY_LIMIT = 16_000_000


def assert_refused(fs, request, code, cause):
    assert fs.refusal(request) == code
    assert cause in fs.errors().splitlines()[-1]
    assert fs.raw("a") == [b"1"]


def sparse_member(name, size, extents):
    """In pax format 1.0, with the byte 1 at each of the offsets in `extents`."""
    table = b"%d\n" % len(extents) + b"".join(b"%d\n1\n" % offset for offset in extents)
    fields = {"major": "1", "minor": "0", "name": name, "realsize": str(size)}
    return member("sparse", table + bytes(-len(table) % BLOCK) + b"\1" * len(extents),
                  dialect=tarfile.PAX_FORMAT,
                  pax_headers={f"GNU.sparse.{key}": value for key, value in fields.items()})


def allow_many_descriptors():
    """Gives how many."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return most
