"""A relay on loopback, in front of one of our servers, that can lose its replies."""

import select
import socket
import socketserver
import threading
from contextlib import suppress


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        client, relay, is_doomed = self.request, self.server, False
        with suppress(OSError), socket.create_connection(("127.0.0.1", relay.target)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for end in select.select([client, server], [], [])[0]:
                    if not (data := end.recv(2**16)):
                        return
                    if end is client:
                        is_doomed |= relay.to_lose > 0 and b"EVALSHA" in data
                        server.sendall(data)
                    elif is_doomed:
                        relay.to_lose -= 1
                        return
                    else:
                        client.sendall(data)


class Relay(socketserver.ThreadingTCPServer):
    """The next `to_lose` scripts run in Redis, but their callers get a closed connection.

    A change of `target` applies only to new connections, as with a proxy or a DNS name.
    """

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target, self.to_lose = target, 0
        self.url = f"redis://127.0.0.1:{self.server_address[1]}/0"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
