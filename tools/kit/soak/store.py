"""An S3 server that can stall and restart, behind a relay that keeps one address for it."""

import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kit.command import temporary_folder
from kit.programs import Programs
from kit.route import BUCKET, Route, source_of, straight
from kit.servers import s3_server
from kit.service import HOST
from kit.soak import dataset

_NAME = "soak"
SOURCE = source_of(Path(_NAME))


class Store:
    def __init__(self, programs: Programs, scratch: Path) -> None:
        self.scratch = scratch
        self.lock = threading.Lock()  # Publishing needs the server up.
        self.flowing = threading.Event()
        self.flowing.set()
        self.server = ExitStack()
        self.s3 = self.server.enter_context(s3_server(scratch / "store"))
        self.port: int | None = self.s3.port
        self.listener = socket.create_server((HOST, 0), backlog=1024)
        self.route = Route(programs, self.s3, f"http://{HOST}:{self.listener.getsockname()[1]}", 0)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self.server.close()

    def publish(self, version: int) -> None:
        with self.lock, temporary_folder(self.scratch) as parent:
            if dataset.is_removal(version):
                self._remove([dataset.spare_folder(version)], parent)
                return
            folder = parent / _NAME
            folder.mkdir()
            dataset.write_changes(folder, version)
            if version == dataset.FIRST_VERSION:
                self.s3.make_bucket(BUCKET)
                self.s3.upload(BUCKET, folder, f"{_NAME}/")
                self._remove(dataset.withdrawn_paths(), parent, "--replace")
                return
            if dataset.is_removal(version + 1):
                self.s3.put(BUCKET, {f"{_NAME}/{dataset.spare_folder(version + 1)}": b""})
            straight(self.route.programs, self.s3).publish(folder, self.scratch)

    def _remove(self, paths: list[str], index: Path, *flags: str) -> None:
        subprocess.run([self.route.programs.batchfs, "remove", SOURCE, "--publish", *flags, "-o",
                        f"index={index}/index,cache_size=0,ram_size=0"],
                       input="\n".join(paths).encode(), stdout=subprocess.DEVNULL, check=True,
                       env=straight(self.route.programs, self.s3).environment)

    @contextmanager
    def stalled(self) -> Iterator[None]:
        """Requests and replies stop wherever they are."""
        self.flowing.clear()
        try:
            yield
        finally:
            self.flowing.set()

    def restart(self, pause: float) -> None:
        """With SIGKILL."""
        with self.lock:
            self.port = None  # Anything may take it now.
            self.server.close()
            time.sleep(pause)
            self.s3 = self.server.enter_context(s3_server(self.scratch / "store"))
            self.port = self.s3.port

    def _accept(self) -> None:
        while True:
            client, _ = self.listener.accept()
            threading.Thread(target=self._relay, args=(client, self.port), daemon=True).start()

    def _relay(self, client: socket.socket, port: int | None) -> None:
        with client, suppress(OSError):
            if port is None:
                return
            with socket.create_connection((HOST, port)) as server:
                requests = threading.Thread(target=self._copy, args=(client, server), daemon=True)
                requests.start()
                self._copy(server, client)
                requests.join()

    def _copy(self, source: socket.socket, destination: socket.socket) -> None:
        with suppress(OSError):
            destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(256 << 10):
                self.flowing.wait()
                destination.sendall(data)
        with suppress(OSError):
            destination.shutdown(socket.SHUT_RDWR)
