"""A small file system that a test can fill."""

import os

from support.data import KIB
from support.programs import run

NO_SPACE = "No space left on device"


class Disk:
    def __init__(self, root):
        self.root = root
        self._filler = root / "filler"

    def leave(self, size):
        self.clear()
        status = os.statvfs(self.root)
        with open(self._filler, "wb") as file:
            os.posix_fallocate(file.fileno(), 0, status.f_bavail * status.f_frsize - size)

    def clear(self):
        self._filler.unlink(missing_ok=True)

    def shortages(self, *command):
        """Runs the command with ever more room, and yields after each failure until it succeeds."""
        room = 0
        while True:
            self.leave(room)
            result = run(*command)
            if result.returncode == 0:
                assert room > 0
                return
            assert result.returncode == 1 and NO_SPACE in result.stderr, (room, result.stderr)
            yield
            room = room * 3 // 2 + 4 * KIB
