"""The agent's private socket: one JSON object a line, after a first line that holds the key."""

from __future__ import annotations

import json
from _socket import AF_UNIX, MSG_NOSIGNAL, SOCK_STREAM, socket

from .native import POLLIN, poll

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NAME_LENGTH = 107
READ_BYTES = 65536
MAX_LINE_BYTES = 2**20


class Connection:
    """Only `ask` blocks beyond a timeout. A full, closed or garbled socket raises an exception."""

    def __init__(self, key: str) -> None:
        self._socket = socket(AF_UNIX, SOCK_STREAM)
        self._poll = poll()
        self._unread = b""
        self._last_id = 0
        try:
            self._socket.setblocking(False)
            name = "trainagent-job-" + key.split(".")[0]
            self._socket.connect("\0" + name.ljust(NAME_LENGTH, "."))
            self._poll.register(self._socket, POLLIN)
            self._send(key)
        except OSError:
            self.close()
            raise

    def tell(self, method: str, params: object) -> None:
        self._last_id += 1
        self._send({"type": "request", "id": self._last_id, "method": method, "params": params})

    def ask(self, method: str, params: object) -> Any:
        """Waits for as long as the agent lives, which sets its own limits. Only launchers ask."""
        self._socket.setblocking(True)
        self.tell(method, params)
        while True:
            for message in self._receive():
                return message["result"]

    def respond(self, request_id: int, result: object) -> None:
        self._send({"type": "response", "id": request_id, "result": result})

    def requests(self, timeout: float) -> list[dict[str, Any]]:
        """Waits up to `timeout` seconds for the agent's requests."""
        messages = self._receive() if self._poll.poll(timeout * 1000) else []
        return [each for each in messages if each["type"] == "request"]

    def close(self) -> None:
        self._socket.close()

    def _receive(self) -> list[dict[str, Any]]:
        received = self._socket.recv(READ_BYTES)
        *lines, self._unread = (self._unread + received).split(b"\n")
        if not received or len(self._unread) > MAX_LINE_BYTES:
            raise ConnectionError
        return [json.loads(line) for line in lines]

    def _send(self, message: object) -> None:
        line = json.dumps(message).encode() + b"\n"
        # A script may have restored SIGPIPE's default action, which ends the process.
        if self._socket.send(line, MSG_NOSIGNAL) < len(line):
            raise ConnectionError
