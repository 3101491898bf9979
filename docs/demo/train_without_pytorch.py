"""As train.py, with sockets for the all-reduce and a JSON file for the checkpoint."""

import json
import os
import socket
import struct
import threading
import time
from pathlib import Path

RANK, WORLD_SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
MASTER = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
CHECKPOINT = Path("checkpoint.json")
NUMBER = struct.Struct("d")


def serve_sums() -> None:
    server = socket.create_server(MASTER)
    ranks = [server.accept()[0] for _ in range(WORLD_SIZE)]
    while all(parts := [each.recv(NUMBER.size, socket.MSG_WAITALL) for each in ranks]):
        for each in ranks:
            each.sendall(NUMBER.pack(sum(NUMBER.unpack(part)[0] for part in parts)))


def connect() -> socket.socket:
    while True:
        try:
            return socket.create_connection(MASTER)
        except ConnectionRefusedError:
            time.sleep(0.05)


def all_reduce(number: float) -> float:
    link.sendall(NUMBER.pack(number))
    return float(NUMBER.unpack(link.recv(NUMBER.size, socket.MSG_WAITALL))[0])


def read_sample(step: int) -> float:
    is_stuck = (RANK, step, os.environ["TRAINAGENT_ATTEMPT"]) == (2, 51, "0")
    time.sleep(1000 if is_stuck else 0.08)
    return RANK + 1.0


if RANK == 0:
    threading.Thread(target=serve_sums).start()
link = connect()

done, weight = 0, 0.0
if CHECKPOINT.exists():
    done, weight = json.loads(CHECKPOINT.read_text())
    print(f"resuming after step {done}")

for step in range(done + 1, 101):
    weight -= 0.05 * all_reduce(2 * (weight - read_sample(step)) / WORLD_SIZE)
    if step % 20 == 0 and RANK == 0:
        CHECKPOINT.write_text(json.dumps([step, weight]))
        print(f"saved step {step}; the weight is {weight:.3f}")
link.close()
