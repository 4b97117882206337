"""Stands in for a dead man's switch: listens at a URL on this machine, and prints each call.

python docs/examples/switch.py http://localhost:8000
"""

import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit


class Switch(BaseHTTPRequestHandler):
    def do_GET(self):
        print(time.strftime("%Y-%m-%d %H:%M:%S"), "heartbeat", flush=True)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *arguments):
        """Logs no requests."""


server = HTTPServer(("127.0.0.1", urlsplit(sys.argv[1]).port), Switch)
print("Waiting for heartbeats.", file=sys.stderr)
server.serve_forever()
