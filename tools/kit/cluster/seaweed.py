"""SeaweedFS on loopback: a master, three volume servers that keep two copies, a filer and S3."""

import json
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kit.programs import from_conda
from kit.servers import S3, Keys
from kit.service import HOST, free_ports, running

VOLUME_SERVERS = 3
GRPC_OFFSET = 10_000
KEYS = Keys("batchfs-cluster", "secret-of-the-loopback-cluster")


class VolumeServer:
    def __init__(self, home: Path, *options: str) -> None:
        self.home = home
        self.options = options
        self.port = _free_port()
        self.process = ExitStack()

    def start(self) -> None:
        self.process.enter_context(_weed("volume", self.home, self.port, "/healthz", *self.options,
                                         f"-dir={self.home}", "-max=100"))

    def kill(self) -> None:
        self.process.close()

    def stored(self) -> int:
        return sum(volume.stat().st_size for volume in self.home.glob("*.dat"))


@dataclass(frozen=True)
class Seaweed:
    s3: S3
    volume_servers: list[VolumeServer]

    def fullest(self) -> VolumeServer:
        return max(self.volume_servers, key=VolumeServer.stored)


@contextmanager
def seaweed(folder: Path) -> Iterator[Seaweed]:
    with ExitStack() as stack:
        port, home = _free_port(), folder / "master"
        member = f"-ip={HOST}", f"-master={HOST}:{port}"
        stack.enter_context(_weed(
            "master", home, port, "/cluster/healthz", f"-ip={HOST}", f"-mdir={home}", "-peers=none",
            "-telemetry=false", "-defaultReplication=001", "-volumeSizeLimitMB=1024"))
        volume_servers = []
        for number in range(VOLUME_SERVERS):
            server = VolumeServer(folder / f"volume-{number}", *member)
            stack.callback(server.kill)
            server.start()
            volume_servers.append(server)
        filer, home = _free_port(), folder / "filer"
        stack.enter_context(_weed("filer", home, filer, "/healthz", *member,
                                  f"-defaultStoreDir={home}", f"-localSocket={home}/socket"))
        port, home = _free_port(), folder / "s3"
        stack.enter_context(_weed(
            "s3", home, port, "/healthz", f"-filer={HOST}:{filer}", "-port.iceberg=0",
            f"-localSocket={home}/socket", f"-config={_write_identities(folder)}"))
        s3 = S3("SeaweedFS", port, KEYS, "us-east-1")
        s3.client.meta.events.register("provide-client-params.s3.PutObject", _declare_tar)
        yield Seaweed(s3, volume_servers)


def _declare_tar(params: dict[str, object], **_: object) -> None:
    """Untyped, a chunk that starts with a tar header is gzipped, and expanded for every range."""
    params["ContentType"] = "application/x-tar"


def _weed(role: str, home: Path, port: int, ready_path: str,
          *options: str) -> AbstractContextManager[None]:
    home.mkdir(exist_ok=True)
    command = [from_conda("weed", "seaweedfs"), "-logtostderr", role, f"-ip.bind={HOST}",
               f"-port={port}", *options]
    return running(command, home / "log", port, ready_path, {"HOME": str(home)})


def _free_port() -> int:
    """One whose gRPC port is free too. Parts of SeaweedFS look for that nowhere else."""
    while True:
        [grpc] = free_ports(1)
        with suppress(OSError), socket.create_server((HOST, grpc - GRPC_OFFSET)):
            return grpc - GRPC_OFFSET


def _write_identities(folder: Path) -> Path:
    """Without any, it would check no signatures."""
    path = folder / "identities.json"
    path.write_text(json.dumps({"identities": [{
        "name": "owner", "actions": ["Admin", "Read", "Write", "List"],
        "credentials": [{"accessKey": KEYS.access, "secretKey": KEYS.secret}]}]}))
    return path
