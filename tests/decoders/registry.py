"""A local server that answers as the Schema Registry's REST API is documented to."""

import base64
import contextlib
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import fastavro

from stream_pca_connectors.decoders.encoded import EncodedDecoder
from stream_pca_connectors.decoders.registry import Registry
from stream_pca_connectors.selection import Selection


def record_schema(name, /, **fields):
    listed = [{"name": key, "type": kind} for key, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


READING = record_schema("Reading", a="double", b="double")


def avro(schema, datum, number=None):
    """A message, framed for a registry if the schema has a `number`."""
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, datum)
    return (b"" if number is None else number.to_bytes(5)) + body.getvalue()


def registered(url, **selection):
    return EncodedDecoder(Selection(**selection), Registry(url, None, None).find)


@contextlib.contextmanager
def serve_registry(answers, account=None, tls=None):
    """Serves `answers` by path. The server has `url`, `asked` and a `down` switch."""
    login = account and f"Basic {base64.b64encode(account.encode()).decode()}"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            status, body = 200, answers.get(self.path)
            if server.down:
                status, body = 503, {}
            elif self.headers["Authorization"] != login:
                status, body = 401, {"error_code": 401, "message": "Unauthorized"}
            elif body is None:
                status, body = 404, {"error_code": 40403, "message": "Schema not found"}
            self.send_response(status)
            self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.asked, server.down = f"http://127.0.0.1:{server.server_port}", [], False
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http:", "https:")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
