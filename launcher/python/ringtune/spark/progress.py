"""Carries the workers' output to the driver, for which Spark has no means while a task runs.

Text flows one way, to be printed. All that a worker can learn here is that the driver has hung up.
"""

import contextlib
import hmac
import queue
import secrets
import socket
import threading
import time
from dataclasses import dataclass

from ringtune.listening import TICK_SECONDS, Lines

_CONNECT_SECONDS = 10
_HANG_UP_SECONDS = 30


@dataclass(frozen=True)
class Invitation:
    host: str
    port: int
    token: bytes


class Receiver:
    """The driver's end."""

    def __init__(self, host: str, bind_address: str) -> None:
        self.lines: Lines = queue.SimpleQueue()
        family, *_, address = socket.getaddrinfo(bind_address, 0, type=socket.SOCK_STREAM)[0]
        self._server = socket.create_server(address, family=family)
        self._server.settimeout(TICK_SECONDS)
        self.invitation = Invitation(host, self._server.getsockname()[1], secrets.token_hex(16).encode())
        self._senders: dict[socket.socket, threading.Thread] = {}
        self._lock = threading.Lock()
        self._is_closed = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def _accept(self) -> None:
        with self._server:
            while not self._is_closed:
                with contextlib.suppress(OSError):
                    connection = self._server.accept()[0]
                    threading.Thread(target=self._read, args=[connection], daemon=True).start()

    def _read(self, connection: socket.socket) -> None:
        token = self.invitation.token
        with contextlib.suppress(OSError), connection, connection.makefile("rb") as stream:
            connection.settimeout(_CONNECT_SECONDS)
            if not hmac.compare_digest(stream.read(len(token)), token):
                return
            connection.settimeout(None)
            with self._lock:
                if self._is_closed:
                    return
                self._senders[connection] = threading.current_thread()
            for line in stream:
                self.lines.put(line.decode(errors="replace").rstrip("\n"))

    def close(self) -> None:
        """Hangs up, and waits for the workers to do so, which they do when their processes are gone."""
        with self._lock:
            self._is_closed = True
        for connection in self._senders:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + _HANG_UP_SECONDS
        for thread in (self._acceptor, *self._senders.values()):
            thread.join(max(0, deadline - time.monotonic()))
        # A worker that has vanished never hangs up, so its reader must be woken.
        for connection in self._senders:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RD)


class Sender:
    """A worker's end. Where a firewall is in the way it is not connected, and the run goes on without."""

    def __init__(self, invitation: Invitation) -> None:
        self._socket: socket.socket | None = None
        with contextlib.suppress(OSError):
            connection = socket.create_connection((invitation.host, invitation.port), _CONNECT_SECONDS)
            connection.settimeout(None)
            connection.sendall(invitation.token)
            self._socket = connection

    @property
    def lifeline(self) -> int | None:
        return self._socket.fileno() if self._socket else None

    def send(self, line: str) -> None:
        if self._socket:
            with contextlib.suppress(OSError):
                self._socket.sendall(line.encode() + b"\n")
        else:
            print(line, flush=True)  # to the executor's log

    def close(self) -> None:
        if self._socket:
            self._socket.close()
