"""nginx, 20 ms away. It holds each request itself, as a proxy would slow every byte."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kit.servers import web_server

DELAY_MS = 20
QUIET_SECONDS = 0.05  # Longer than a request takes to be answered.


@dataclass(frozen=True)
class Traffic:
    requests: int
    size: int  # Of the replies, with their headers.


@dataclass(frozen=True)
class Server:
    url: str
    log: Path  # Has each reply's size.

    def forget_traffic(self) -> None:
        os.truncate(self.log, 0)

    def traffic(self) -> Traffic:
        """Once whatever is being read ahead has come too."""
        length = -1
        while length != (length := self.log.stat().st_size):
            time.sleep(QUIET_SECONDS)
        sizes = list(map(int, self.log.read_bytes().split()))
        return Traffic(len(sizes), sum(sizes))


@contextmanager
def distant_server(folder: Path, root: Path, delay_ms: int = DELAY_MS) -> Iterator[Server]:
    # The one delay that nginx has is for requests that lack a password. So each is refused for
    # that, and the page that it then gets is the file that it asked for.
    directives = f"""
        location / {{
            auth_basic any; auth_basic_user_file /dev/null; auth_delay {delay_ms}ms;
            error_page 401 = @file;
        }}
        location @file {{ access_log "{folder / "sizes.log"}" sizes; }}"""
    with web_server(folder, root, directives) as web:
        yield Server(web.url, folder / "sizes.log")
