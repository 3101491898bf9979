"""Threads and waits as Python has them at its start, before gevent or eventlet replaces them."""

from _thread import allocate_lock, get_ident, get_native_id, start_new_thread
from select import POLLIN, poll
from time import sleep

__all__ = [
    "POLLIN",
    "allocate_lock",
    "get_ident",
    "get_native_id",
    "poll",
    "sleep",
    "start_new_thread",
]
