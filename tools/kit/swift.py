"""OpenStack Swift with its S3 layer, for machines that have only Debian's packages."""

import getpass
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kit.service import HOST, free_ports, require_program, running

RINGS = ("account", "container", "object")

# Swift has no setting for the place of swift.conf.
PRELUDE = """
import sys
from swift.common import utils
utils.SWIFT_CONF_FILE = "/dev/null"
utils.HASH_PATH_SUFFIX = b"loopback"
"""
SERVE = PRELUDE + """
from swift.common.wsgi import run_wsgi
sys.exit(run_wsgi(sys.argv[1], sys.argv[2], verbose=True))
"""
BUILD_RINGS = PRELUDE + """
from swift.common.ring import RingBuilder
for path, port in zip(sys.argv[2::2], sys.argv[3::2]):
    builder = RingBuilder(4, 1, 0)
    builder.add_dev(dict(id=0, region=1, zone=1, weight=1, device="disk", ip=sys.argv[1],
                         port=int(port), replication_ip=sys.argv[1], replication_port=int(port)))
    builder.rebalance()
    builder.get_ring().save(path)
"""


@contextmanager
def swift(folder: Path, region: str, secrets: Mapping[str, str]) -> Iterator[int]:
    """Gives the port. `secrets` is by access key, which has the form ACCOUNT:USER."""
    (folder / "disk").mkdir(exist_ok=True)
    port, memcached_port, *ring_ports = free_ports(2 + len(RINGS))
    rings = dict(zip(RINGS, ring_ports))
    places = [word for name in RINGS for word in (f"{folder}/{name}.ring.gz", str(rings[name]))]
    subprocess.run([sys.executable, "-c", BUILD_RINGS, HOST, *places], check=True)

    def server(name: str, port: int, filters: str = "", settings: str = "") -> list[str]:
        (folder / f"{name}.conf").write_text(f"""
[DEFAULT]
bind_ip = {HOST}
bind_port = {port}
workers = 0
user = {getpass.getuser()}
swift_dir = {folder}
devices = {folder}
mount_check = false
fallocate_reserve = 0
log_level = ERROR
log_address = /dev/null
[pipeline:main]
pipeline = {filters} {name}-server
[app:{name}-server]
use = egg:swift#{name}
account_autocreate = true
{settings}""")
        return [sys.executable, "-c", SERVE, str(folder / f"{name}.conf"), f"{name}-server"]

    memcached = [require_program("memcached"), "-l", HOST, "-p", str(memcached_port),
                 "-u", getpass.getuser()]
    proxy = server("proxy", port, *_filters(region, secrets, memcached_port))
    with ExitStack() as stack:
        stack.enter_context(running(memcached, folder / "memcached.log", memcached_port, None))
        for name in RINGS:
            stack.enter_context(
                running(server(name, rings[name]), folder / f"{name}.log", rings[name], None))
        stack.enter_context(running(proxy, folder / "proxy.log", port, "/info"))
        yield port


def _filters(region: str, secrets: Mapping[str, str], memcached_port: int) -> tuple[str, str]:
    """The proxy's pipeline, and the sections that it names."""
    filters = {
        "memcache": f"memcache_servers = {HOST}:{memcached_port}",
        "s3api": f"location = {region}\nstorage_domain = localhost",
        "tempauth": "\n".join(f"user_{access.replace(':', '_')} = {secret} .admin"
                              for access, secret in secrets.items()),
        "bulk": "",
        "slo": "",
    }
    return " ".join(filters), "".join(f"[filter:{name}]\nuse = egg:swift#{name}\n{settings}\n"
                                      for name, settings in filters.items())
