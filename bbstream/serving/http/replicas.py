"""Requests between replicas, which prove that they hold the token and never send it.

Anyone who may join the consumer group can name a URL as its own, so neither side trusts the other:

- A request carries an HMAC of its URL, its body, the time and a nonce. Only the replica at that URL
  accepts it, and only once.
- The answer carries an HMAC of the request's proof, its status and its body.
"""

import hmac
import ipaddress
import secrets
import threading
import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

import httpx
import orjson

FORWARDED = "Bbstream-Replica"  # marks a request from a replica, which is never forwarded again
PROOF = "Bbstream-Proof"
_MAX_CLOCK_SKEW_SECONDS = 300
_MAX_ANSWER_BYTES = 64 << 20
_API_STATUSES = (200, 400, 404, 412, 503)


class Unanswered(Exception):
    """A request can't be answered just now, for the reason in the message."""


class Replicas:
    """Sends and verifies signed requests between replicas. The others reach this one at `url`.

    With no token nothing can be signed, so a replica that `is_local` asks only loopback URLs.
    """

    def __init__(self, token: str | None, url: str, *, is_local: bool) -> None:
        self._token = token
        self._url = url
        self._is_local = is_local
        self._used_proofs: dict[str, float] = {}  # each with the time at which it was made
        self._lock = threading.Lock()
        self._client = httpx.Client(trust_env=False, headers={"Accept-Encoding": "identity"})

    def ask(
        self, owner: str, url: str, path: str, query: Mapping[str, str], seconds: float
    ) -> tuple[int, Any]:
        """Return the status and the JSON of the owner's answer, or raise `Unanswered`."""
        if not url:
            raise Unanswered(f"{owner} runs it, and has no --http")
        body = orjson.dumps(dict(query))
        proof = self._request_proof(f"{time.time():.0f}-{secrets.token_hex(16)}", url, path, body)
        try:
            if self._is_local and not self._token and not _is_loopback(url):
                raise Unanswered(f"{owner} runs it at {url}. To ask it, set $BBSTREAM_HTTP_TOKEN")
            status, given, answer = self._post(url + quote(path), proof, body, seconds)
            if status == HTTPStatus.UNAUTHORIZED:
                raise Unanswered(f"{owner} runs it, and has another token, clock or release")
            if status not in _API_STATUSES:
                raise Unanswered(f"{owner} runs it, and answers HTTP {status}")
            if self._token and not is_same(given, self.answer_proof(proof, status, answer)):
                raise Unanswered(f"the answer from {url} has no proof that it holds the token")
            return status, orjson.loads(answer)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError):
            raise Unanswered(f"{owner} runs it, and doesn't answer at {url}") from None

    def accepts(self, proof: str, path: str, body: bytes) -> bool:
        """Whether a holder of the token made `proof` for this very request. A proof works once."""
        stamp = proof.partition(" ")[0]
        if not is_same(proof, self._request_proof(stamp, self._url, path, body)):
            return False
        now, made_at = time.time(), float(stamp.partition("-")[0])
        with self._lock:
            used = self._used_proofs
            while used and used[oldest := next(iter(used))] < now - _MAX_CLOCK_SKEW_SECONDS:
                del used[oldest]
            if proof in used or abs(now - made_at) > _MAX_CLOCK_SKEW_SECONDS:
                return False
            used[proof] = made_at
        return True

    def answer_proof(self, request_proof: str, status: int, body: bytes) -> str:
        return self._sign(["answer", request_proof, int(status)], body)

    def _request_proof(self, stamp: str, url: str, path: str, body: bytes) -> str:
        return f"{stamp} {self._sign(['request', stamp, url, path], body)}"

    def _sign(self, fields: list[object], body: bytes) -> str:
        key = (self._token or "").encode(errors="replace")
        return hmac.new(key, orjson.dumps(fields) + body, "sha256").hexdigest()

    def _post(self, url: str, proof: str, body: bytes, seconds: float) -> tuple[int, str, bytes]:
        """Post, and limit the answer's size and time, because it may come from an impostor."""
        headers = {FORWARDED: "1", PROOF: proof, "Content-Type": "application/json"}
        deadline, timeout = time.monotonic() + seconds, httpx.Timeout(seconds, connect=2)
        with self._client.stream(
            "POST", url, content=body, headers=headers, timeout=timeout
        ) as got:
            answer = bytearray()
            for chunk in got.iter_raw():
                answer += chunk
                if len(answer) > _MAX_ANSWER_BYTES or time.monotonic() > deadline:
                    raise httpx.ReadError("the answer doesn't end")
            return got.status_code, got.headers.get(PROOF, ""), bytes(answer)


def is_same(given: str, secret: str) -> bool:
    """Compare in constant time."""
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode(errors="replace"))


def _is_loopback(url: str) -> bool:
    try:
        return ipaddress.ip_address(httpx.URL(url).host).is_loopback
    except ValueError:
        return False
