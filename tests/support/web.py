"""A client of the HTTP API, Warren's or RabbitMQ's."""

import base64
import http.client
import json
from dataclasses import dataclass
from urllib.parse import quote

from support.waiting import PATIENCE_S


def path(*parts):
    """An API path from names, each quoted."""
    return "/api/" + "/".join(quote(part, safe="") for part in parts)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    data: bytes

    @property
    def json(self):
        return json.loads(self.data) if self.data else None


class Api:
    """With no user, it sends no password."""

    def __init__(self, host, port, user="guest", password="guest", tls=None):
        self.host, self.port, self.tls = host, port, tls
        self.headers = {}
        if user:
            self.headers["Authorization"] = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()

    def as_user(self, user, password="guest"):
        return Api(self.host, self.port, user, password, self.tls)

    def connect(self):
        if self.tls:
            return http.client.HTTPSConnection(self.host, self.port, timeout=PATIENCE_S, context=self.tls)
        return http.client.HTTPConnection(self.host, self.port, timeout=PATIENCE_S)

    def call(self, method, target, body=None, headers=()):
        """`body` is bytes, or else a value to send as JSON."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection = self.connect()
        try:
            connection.request(method, target, data,
                               self.headers | {"Content-Type": "application/json"} | dict(headers))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def ok(self, method, target, body=None):
        """The JSON of a call that must succeed."""
        reply = self.call(method, target, body)
        assert reply.status in (200, 201, 204), f"{method} {target}: {reply.status} {reply.data!r}"
        return reply.json

    def get(self, target):
        return self.ok("GET", target)


def api_of(node, user="guest", password="guest"):
    return Api(node.host, node.http_port, user, password)
