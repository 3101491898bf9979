"""The agent's private socket: one JSON object a line, after a first line that holds the key."""

from _json import encode_basestring_ascii, make_scanner
from _socket import MSG_NOSIGNAL, SOCK_STREAM
from _socket import timeout as Timeout

from .collector import without_gil
from .descriptors import Socket, address_of
from .native import __builtins__ as __builtins__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

READ_BYTES = 65536
MAX_LINE_BYTES = 2**20
PROBE_SECONDS = 1


class Connection:
    """Only `ask` blocks beyond a timeout. A full, closed or garbled socket raises an exception."""

    def __init__(self, key: str) -> None:
        self._socket = Socket(SOCK_STREAM)
        self._unread = b""
        self._last_id = 0
        self._probed_at = 0.0
        try:
            self._socket.use().connect(address_of(key))
            self._send(key)
        except OSError:
            self.close()
            raise

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def tell(self, method: str, params: object) -> None:
        self._last_id += 1
        self._send({"type": "request", "id": self._last_id, "method": method, "params": params})

    def ask(self, method: str, params: object, timeout: "float | None" = None) -> "Any":
        """Without a timeout it waits for as long as the agent lives, which sets its own limits."""
        self._socket.use().settimeout(timeout)
        self.tell(method, params)
        while True:
            for message in self._receive():
                return message.get("result")

    def respond(self, request_id: int, result: object) -> None:
        self._send({"type": "response", "id": request_id, "result": result})

    def has_unread(self, now: float) -> bool:
        """A read that finds nothing raises an exception, which could start a collection."""
        if now >= self._probed_at + PROBE_SECONDS:
            self._probed_at = now
            # This fails once the agent has hung up.
            without_gil(self._socket.use().send, b"", MSG_NOSIGNAL)
        return self._socket.has_unread()

    def requests(self, timeout: float) -> "list[dict[str, Any]]":
        """Waits up to `timeout` seconds for the agent's requests."""
        try:
            if timeout:
                self._socket.use().settimeout(timeout)
            return [each for each in self._receive() if each["type"] == "request"]
        except (BlockingIOError, Timeout):
            return []
        finally:
            if timeout:
                self._socket.use().setblocking(False)

    def close(self) -> None:
        self._socket.close()

    def _receive(self) -> "list[dict[str, Any]]":
        received = without_gil(self._socket.use().recv, READ_BYTES)
        *lines, self._unread = (self._unread + received).split(b"\n")
        if not received or len(self._unread) > MAX_LINE_BYTES:
            raise ConnectionError
        return [_decode(line) for line in lines]

    def _send(self, message: object) -> None:
        line = _encode(message).encode() + b"\n"
        # A script may have restored SIGPIPE's default action, which ends the process.
        if without_gil(self._socket.use().send, line, MSG_NOSIGNAL) < len(line):
            raise ConnectionError


class _Syntax:
    """What json.JSONDecoder gives the scanner. native.py says why json itself is not used."""

    strict, object_hook, object_pairs_hook = True, None, None
    parse_int, parse_float, parse_constant = int, float, float


def _decode(line: bytes) -> "Any":
    syntax: Any = _Syntax
    try:
        return make_scanner(syntax)(line.decode(), 0)[0]
    except Exception:
        raise ValueError from None


def _encode(value: object) -> str:
    if isinstance(value, str):
        return encode_basestring_ascii(value)
    if isinstance(value, dict):
        return "{" + ",".join([f"{_encode(k)}:{_encode(v)}" for k, v in value.items()]) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(_encode, value)) + "]"
    return "null" if value is None else str(value).lower()
