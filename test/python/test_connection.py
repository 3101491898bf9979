import json
import signal
import socket
import uuid

from _trainagent.connection import MAX_LINE_BYTES, Connection
from tables import TableTest

# Only a test that fails waits this long.
LIMIT_SECONDS = 20
REQUEST = {"type": "request", "id": 7, "method": "worker-report", "params": None}


def line_of(message):
    return json.dumps(message).encode() + b"\n"


class WithAgent(TableTest):
    """The test plays the agent, on an abstract socket with a name of its own."""

    def setUp(self):
        name = str(uuid.uuid4())
        self.key = f"{name}.secret"
        with socket.socket(socket.AF_UNIX) as server:
            server.bind("\0" + f"trainagent-job-{name}".ljust(107, "."))
            server.listen()
            self.connection = Connection(self.key)
            self.agent, _ = server.accept()
        self.agent.settimeout(LIMIT_SECONDS)
        self.addCleanup(self.agent.close)
        self.addCleanup(self.connection.close)

    def test_the_key_comes_first_and_requests_are_numbered(self):
        self.connection.tell("worker-hello", {"pid": 1})
        self.connection.respond(7, "two\nlines")
        self.connection.tell("worker-end", None)
        self.connection.close()
        with self.agent.makefile() as lines:
            heard = [json.loads(line) for line in lines]
        expected = [
            self.key,
            {"type": "request", "id": 1, "method": "worker-hello", "params": {"pid": 1}},
            {"type": "response", "id": 7, "result": "two\nlines"},
            {"type": "request", "id": 2, "method": "worker-end", "params": None},
        ]
        self.assertEqual(heard, expected)

    def test_a_quiet_agent_has_no_requests(self):
        self.assertEqual(self.connection.requests(0), [])

    def test_responses_are_left_out(self):
        self.agent.sendall(line_of({"type": "response", "id": 1}) + line_of(REQUEST) * 2)
        self.assertEqual(self.connection.requests(LIMIT_SECONDS), [REQUEST, REQUEST])

    def test_a_request_may_come_in_pieces(self):
        self.agent.sendall(line_of(REQUEST)[:9])
        self.assertEqual(self.connection.requests(LIMIT_SECONDS), [])
        self.agent.sendall(line_of(REQUEST)[9:])
        self.assertEqual(self.connection.requests(LIMIT_SECONDS), [REQUEST])

    def test_ask_gives_a_result_that_takes_several_reads(self):
        self.agent.sendall(line_of({"type": "response", "id": 1, "result": "x" * 70_000}))
        self.assertEqual(self.connection.ask("launch", {}), "x" * 70_000)

    def test_an_agent_that_has_ended_raises(self):
        self.agent.shutdown(socket.SHUT_WR)
        self.assertRaises(ConnectionError, self.connection.requests, LIMIT_SECONDS)
        self.assertRaises(ConnectionError, self.connection.ask, "launch", {})

    def test_a_closed_socket_sends_no_sigpipe(self):
        heard = []
        previous = signal.signal(signal.SIGPIPE, lambda number, _: heard.append(number))
        self.addCleanup(signal.signal, signal.SIGPIPE, previous)
        self.agent.close()
        self.assertRaises(OSError, self.connection.tell, "worker-hello", {})
        self.assertEqual(heard, [])

    def test_a_full_socket_raises_and_does_not_block(self):
        self.assertRaises(OSError, self.connection.tell, "worker-hello", "x" * 2**24)

    def test_a_garbled_line_raises(self):
        self.agent.sendall(b"{\n")
        self.assertRaises(ValueError, self.connection.requests, LIMIT_SECONDS)

    def test_an_endless_line_raises(self):
        with self.assertRaises(ConnectionError):
            for _ in range(MAX_LINE_BYTES // 4096 + 1):
                self.agent.sendall(b"x" * 4096)
                self.connection.requests(LIMIT_SECONDS)

    def test_nobody_listens(self):
        self.assertRaises(ConnectionRefusedError, Connection, self.key)
