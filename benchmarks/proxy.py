"""A loopback proxy that delays traffic and counts round trips."""

import queue
import socket
import threading
import time
from contextlib import suppress


class Proxy:
    """Forwards `port` to `target`. A round trip is a reply that follows a request, on any connection."""

    def __init__(self, target, latency):
        self._target, self._delay = target, latency / 2
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._lock = threading.Lock()
        self.clear()

    def __enter__(self):
        _start(self._accept)
        return self

    def __exit__(self, *error):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def clear(self):
        self.round_trips = self.connections = 0

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._target))
                self.connections += 1
                asked = threading.Event()
                _start(self._forward, client, server, asked.set)
                _start(self._forward, server, client, lambda asked=asked: self._replied(asked))

    def _replied(self, asked):
        if asked.is_set():
            asked.clear()
            with self._lock:
                self.round_trips += 1

    def _forward(self, reader, writer, on_data):
        writer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        in_flight = queue.SimpleQueue()
        _start(_deliver, in_flight, writer)
        with suppress(OSError):
            while data := reader.recv(1 << 20):
                on_data()
                in_flight.put((time.monotonic() + self._delay, data))
        in_flight.put(None)


def _deliver(in_flight, writer):
    with suppress(OSError):
        for due, data in iter(in_flight.get, None):
            time.sleep(max(0, due - time.monotonic()))
            writer.sendall(data)
        writer.shutdown(socket.SHUT_WR)


def _start(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()
