"""An OAuth issuer on loopback, which grants signed tokens for client credentials."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

from joserfc import jwt
from joserfc.jwk import RSAKey

AUDIENCE = "kafka"


class Issuer:
    def __init__(self, client: str, secret: str) -> None:
        self.lifetime = 3600  # seconds
        self.requests: list[dict[str, list[str]]] = []
        key = RSAKey.generate_key(2048, {"kid": "only", "use": "sig", "alg": "RS256"})
        self.public_keys = json.dumps({"keys": [key.as_dict(private=False)]})
        login = "Basic " + base64.b64encode(f"{client}:{secret}".encode()).decode()
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                form = self.rfile.read(int(self.headers["Content-Length"]))
                issuer.requests.append(parse_qs(form.decode()))
                now, life = int(time.time()), issuer.lifetime
                claims = {"sub": client, "aud": AUDIENCE, "iss": issuer.url, "iat": now}
                token = jwt.encode(
                    {"alg": "RS256", "kid": "only"}, claims | {"exp": now + life}, key
                )
                status, answer = 200, {"access_token": token, "expires_in": life}
                if self.headers["Authorization"] != login:
                    status, answer = 401, {"error": "invalid_client"}
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/token"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
