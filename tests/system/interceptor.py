"""A real proxy that inspects TLS, as hospitals have. It records what passes and can meddle with it."""

import ssl
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import trustme


@dataclass
class Sent:
    method: str
    url: str
    headers: dict
    body: bytes

    def __bytes__(self):
        return f"{self.method} {self.url} {self.headers}".encode() + self.body


class Interceptor(ThreadingHTTPServer):
    """Forwards to the test's own coordinator only."""

    def __init__(self, url, authority, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin, self.sent = url, []
        self.change_request = lambda sent: sent
        self.change_reply = lambda sent, body: body  # None drops the reply
        self.upstream = httpx.Client(
            verify=ssl.create_default_context(cadata=authority), trust_env=False, timeout=60
        )
        own = trustme.CA()
        self.bundle = folder / "proxy-ca.pem"
        own.cert_pem.write_to_path(self.bundle)
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        own.issue_cert("127.0.0.1", "localhost").configure_cert(self.context)
        self.address = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def forward(self, sent):
        headers = {name: value for name, value in sent.headers.items() if name != "content-length"}
        return self.upstream.request(sent.method, sent.url, headers=headers, content=sent.body)

    def uploads(self, path=""):
        return [sent for sent in self.sent if sent.method == "POST" and sent.url.endswith(path)]

    def handle_error(self, request, client_address):
        pass  # agents are killed, and refuse the certificate, on purpose

    def close(self):
        self.shutdown()
        self.server_close()
        self.upstream.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        with self.server.context.wrap_socket(self.connection, server_side=True) as inner:
            _Handler(inner, self.client_address, self.server)
        self.close_connection = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        sent = Sent(self.command, self.server.origin + self.path, headers, body)
        self.server.sent.append(sent)
        reply = self.server.forward(self.server.change_request(sent))
        content = self.server.change_reply(sent, reply.content)
        if content is None:
            self.close_connection = True
            return
        self.send_response_only(reply.status_code)
        for name, value in reply.headers.items():
            if name not in ("content-length", "content-encoding", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("content-length", len(content))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST

    def log_message(self, *_):
        pass
