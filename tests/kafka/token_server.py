"""An OIDC token endpoint on loopback. It hands out the unsigned tokens that a broker accepts by default."""

import base64
import json
import ssl
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus

TOKEN_START = base64.urlsafe_b64encode(b'{"alg":"none"}').decode().rstrip("=")


def unsigned_token(life_s=600, user="owner"):
    """A token and its expiry, which is also what `kafka.oauth_function` returns."""
    claims = {"sub": user, "iat": time.time() - 1, "exp": time.time() + life_s}
    return f"{TOKEN_START}.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.", claims["exp"]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        user, secret = map(unquote_plus, login.split(":"))
        server.forms.append(form)
        if server.answer:
            status, fields = server.answer
        elif secret != server.secret:
            status, fields = 401, {"error": "invalid_client", "error_description": f"{secret} is wrong"}
        else:
            status, fields = 200, {"access_token": unsigned_token(server.life_s, user)[0], "expires_in": server.life_s}
        body = json.dumps(fields).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def token_server(secret, life_s=600, keystore=None):
    """Set `answer` to a status and a body to have it give those instead of tokens."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if keystore:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(keystore)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.secret, server.life_s, server.forms, server.answer = secret, life_s, [], None
        server.url = f"{'https' if keystore else 'http'}://127.0.0.1:{server.server_port}/token"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
