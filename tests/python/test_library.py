"""libbatchfs beside the libraries that a conda Python brings."""

import subprocess
import sys

from support.data import MIB, content


def test_direct_reads_work_beside_another_libxxhash(mirrored):
    _, fs = mirrored({name: content(name, MIB) for name in "ab"})
    script = """if True:
        import sys, xxhash, batchfs
        with batchfs.open(sys.argv[1]) as client:
            sys.stdout.buffer.write(client.get(["a"])[0])
            assert client.direct_bytes > 0"""
    output = subprocess.check_output([sys.executable, "-c", script, fs.root])
    assert output == content("a", MIB)
