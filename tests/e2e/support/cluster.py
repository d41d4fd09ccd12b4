"""Starts `batchfs serve`, and talks to whatever listens."""

import contextlib
import email.parser
import email.policy
import http.client
import json
import re
import signal
import socket
import subprocess

from kit.service import HOST
from support.programs import ENVIRONMENT, TIMEOUT, wait_until
from support.streams import request, tar_entries

MOSS = "/v1/ml/moss"
RANGES = "/v1/peer/ranges"
ANY_PORT = f"listen={HOST}:0"

# So that a busy machine does not pass for a slow peer.
LONG_PEER_TIMEOUT = f"peer_timeout={TIMEOUT}"


class Client:
    def __init__(self, address, token=None, tls=None):
        self.address, self.token, self.tls = address, token, tls
        self.port = int(address.rpartition(":")[2])

    def connect(self):
        if self.tls:
            return http.client.HTTPSConnection(self.address, timeout=TIMEOUT, context=self.tls)
        return http.client.HTTPConnection(self.address, timeout=TIMEOUT)

    @contextlib.contextmanager
    def asking(self, path, body=None, method="GET", **headers):
        """Gives the response, with its body still to be read."""
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, path, body, headers)
            with connection.getresponse() as response:
                yield response

    def ask(self, *given, **named):
        with self.asking(*given, **named) as response:
            response.body = response.read()
            return response

    def get(self, *given, **named):
        response = self.ask(*given, **named)
        assert response.status == 200, response.body
        return response.body

    def refusal(self, *given, **named):
        """(status, message), from a body in the shape that AIStore's clients read."""
        response = self.ask(*given, **named)
        assert response.headers["Content-Type"] == "application/json"
        failure = json.loads(response.body)
        assert failure["status"] == response.status
        return response.status, failure["message"]

    def raw(self, *names):
        """The samples, as a Mount gives them."""
        return [data for _, data in tar_entries(self.get(MOSS, batch_of(*names)))]

    def stats(self):
        return json.loads(self.get("/stats"))

    def health(self):
        return json.loads(self.get("/v1/health"))


class Node(Client):
    """A `batchfs serve`, as a child process, with its log in a file."""

    def __init__(self, command, log_path):
        self._log = log_path
        self._is_killed = False
        with open(log_path, "wb") as log:
            self.daemon = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stderr=log, env=ENVIRONMENT
            )

    def wait_for_start(self):
        wait_until(lambda: self.daemon.poll() is not None or address_in(self.log()), "it listens")
        assert self.daemon.poll() is None, self.log()
        super().__init__(address_in(self.log()))
        return self

    def log(self):
        return self._log.read_text(errors="replace")

    def hang_up(self):
        """Refreshes it, and gives the line that it logs."""
        before = len(self.log())
        self.daemon.send_signal(signal.SIGHUP)
        wait_until(lambda: re.search("refresh.*\n", self.log()[before:]), "it has refreshed")
        return self.log()[before:]

    def kill(self):
        self._is_killed = True
        self.daemon.kill()
        self.daemon.wait(TIMEOUT)

    def stop(self, how=signal.SIGTERM):
        """Sanitizers report through the exit status, so every test checks it."""
        if self._is_killed:
            return
        try:
            self.daemon.send_signal(how)
            assert self.daemon.wait(TIMEOUT) == 0, self.log()
        finally:
            self.kill()


def address_in(log):
    match = re.search(r"listening on (\S+)\n", log)
    return match and match[1]


def client_of(fs):
    wait_until(lambda: address_in(fs.log()), "the mount listens")
    return Client(address_in(fs.log()))


@contextlib.contextmanager
def reserved(host=HOST, port=0):
    """An address that refuses connections until batchfs listens there, and is given to no other."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((host, port))
        yield "{}:{}".format(*holder.getsockname())


def peers(*addresses):
    return "peers=" + "+".join(addresses)


def address_of(proxy):
    return f"{HOST}:{proxy.port}"


def is_ask(request):
    return request.path == RANGES


def batch_of(*names, strm=True, **options):
    return request(*({"objname": name} for name in names), strm=strm, onob=True, **options)


def parts_of(content_type, body):
    """(metadata, archive) of a multipart reply, by Python's own parser."""
    message = email.parser.BytesParser(policy=email.policy.HTTP).parsebytes(
        f"Content-Type: {content_type}\r\n\r\n".encode() + body
    )
    metadata, archive = parts = list(message.iter_parts())
    assert [each.defects for each in (message, *parts)] == [[], [], []]
    assert not message.preamble and not message.epilogue
    assert [(part.get_content_disposition(), part["Content-Disposition"].params["name"])
            for part in parts] == [("form-data", "metadata"), ("form-data", "archive")]
    assert metadata.get_content_type() == "application/json"
    return json.loads(metadata.get_payload(decode=True)), archive.get_payload(decode=True)


def stats_of(reader):
    if isinstance(reader, Client):
        return reader.stats()
    return json.loads((reader.control / "stats").read_bytes())


def served(reader, tier):
    return stats_of(reader)["tiers"][tier]["bytes"]
