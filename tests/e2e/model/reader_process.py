"""usage: reader_process.py MOUNTPOINT

Makes the reads that the test's own process cannot. That one cannot load libbatchfs under the
sanitizers, and a page fault there can stop the proxy threads that it waits for. Calls and their
answers are pickles, on standard input and output.
"""

import contextlib
import io
import mmap
import os
import pickle
import sys

import batchfs


class Reader:
    def __init__(self, root):
        self._root = root
        self._clients = {direct: batchfs.open(root, direct=direct) for direct in (False, True)}

    def get(self, wanted, direct, on_error):
        samples = self._clients[direct].get(wanted, on_error=on_error)
        return [plain(each) if isinstance(each, OSError) else bytes(each) for each in samples]

    def get_into(self, wanted, direct, on_error):
        """The answer is cut from the buffer itself."""
        with batchfs.open(self._root, direct=direct, version="current") as client:
            batch = client.submit(wanted, on_error=on_error)
            out = bytearray(batch.size)
            samples = batch.result(out)
        filled = io.BytesIO(out)
        return [plain(each) if isinstance(each, OSError) else filled.read(len(each))
                for each in samples]

    def map(self, path, start, end):
        """Up to the first page that fails. The kernel touches them, so there is no SIGBUS."""
        with (open(os.path.join(self._root, path), "rb", buffering=0) as file,
              mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping,
              memoryview(mapping) as whole, whole[start:end] as part,
              open(os.memfd_create("copy"), "r+b", buffering=0) as copy):
            with contextlib.suppress(OSError):
                copy.write(part)
            copy.seek(0)
            return copy.read()


def plain(error):
    """The test does not import the package, so it cannot unpickle its errors."""
    return OSError(error.errno, str(error))


def serve(reader):
    while sys.stdin.buffer.peek(1):
        method, *arguments = pickle.load(sys.stdin.buffer)
        try:
            answer = getattr(reader, method)(*arguments)
        except OSError as error:
            answer = plain(error)
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve(Reader(sys.argv[1]))
