"""What the services share: requests, responses, errors and routing."""

import datetime
import json
import re
from urllib.parse import parse_qsl, unquote

BLOCK = 1 << 20
STATUS_NAMES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ALREADY_EXISTS",
    412: "FAILED_PRECONDITION",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    501: "UNIMPLEMENTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class ApiError(Exception):
    def __init__(self, code, message, status=None, headers=None, reason=None):
        super().__init__(message)
        self.reason = reason
        self.headers = headers or {}
        self.code = code
        self.message = message
        self.status = status or STATUS_NAMES.get(code, "UNKNOWN")


class Request:
    def __init__(self, host, method, target, headers, stream):
        self.host, self.method, self.target, self.headers = host, method, target, headers
        self.path, _, query = target.partition("?")
        self.query = dict(parse_qsl(query, keep_blank_values=True))
        self.account = None
        self.corrupt = False
        chunked = headers.get("Transfer-Encoding") == "chunked"
        self.blocks = _read_chunked(stream) if chunked else read_blocks(stream, int(headers.get("Content-Length", 0)))

    def read(self):
        return b"".join(self.blocks)

    def json(self):
        try:
            return json.loads(self.read() or b"{}")
        except ValueError as error:
            raise ApiError(400, f"Invalid JSON payload received. {error}") from None

    def damaged(self, blocks):
        """Pass a payload on, with one byte flipped if a "corrupt" fault is still waiting for one."""
        for block in blocks:
            if self.corrupt and block:
                self.corrupt = False
                block = bytearray(block)
                block[len(block) // 2] ^= 1
            yield bytes(block)


class Response:
    """`body` is a dict, bytes, or an iterable of bytes. An iterable with no `length` is sent chunked."""

    def __init__(self, body=b"", status=200, headers=None, length=None):
        self.status, self.headers = status, dict(headers or {})
        if isinstance(body, dict):
            body = json.dumps(body).encode()
            self.headers.setdefault("Content-Type", "application/json; charset=UTF-8")
        self.blocks, self.length = ([body], len(body)) if isinstance(body, bytes) else (body, length)


class Service:
    """`routes` holds (method, path pattern, name of the method that takes the request and the pattern's groups)."""

    routes = ()
    needs_token = True
    accepts_self_signed_jwt = True

    def __init__(self, google):
        self.google = google

    def handle(self, request):
        for method, pattern, name in self.routes:
            if method == request.method and (match := re.fullmatch(pattern, request.path)):
                result = getattr(self, name)(request, *map(unquote, match.groups()))
                return result if isinstance(result, Response) else Response(result)
        raise ApiError(404, f"The requested URL {request.path} was not found on this server.")

    def error_response(self, request, error):
        body = {"code": error.code, "message": error.message, "status": error.status}
        if error.reason:
            body["errors"] = [{"message": error.message, "domain": "usageLimits", "reason": error.reason}]
        return Response({"error": body}, error.code)

    def require(self, request, permission, resource, project=None):
        """Check a permission. Nobody has any in another project."""
        foreign = project not in (None, self.google.project, self.google.project_number)
        if not self.google.auth.permits(request.account, permission) or foreign:
            raise ApiError(403, f"Permission '{permission}' denied on resource '{resource}' (or it may not exist).")


def timestamp(seconds=None):
    moment = datetime.datetime.now(datetime.UTC)
    if seconds is not None:
        moment = datetime.datetime.fromtimestamp(seconds, datetime.UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def read_blocks(stream, length):
    while length > 0:
        block = stream.read(min(length, BLOCK))
        if not block:
            raise ConnectionError("The body ended early.")
        length -= len(block)
        yield block


def _read_chunked(stream):
    while True:
        line = stream.readline()
        if not line:
            raise ConnectionError("The body ended early.")
        size = int(line.split(b";")[0], 16)
        yield from read_blocks(stream, size)
        stream.readline()
        if not size:
            return
