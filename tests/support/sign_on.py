"""A small OpenID Connect provider that can be told to misbehave, and the site's URLs with sign-on.

tests/agentsite/sign_on/test_real_provider.py uses a real one.
"""

import base64
import hashlib
import json
import secrets
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from urllib.parse import parse_qsl, urlencode, urlsplit

from django.test import Client
from django.urls import include, path
from joserfc import jwt
from joserfc.jwk import ECKey

from agentsite import urls

urlpatterns = [*urls.urlpatterns, path("", include("agentsite.sign_on.urls"))]
handler404, handler500 = urls.handler404, urls.handler500


class Provider:
    def __init__(self):
        self.key = self.signing_key = ECKey.generate_key("P-256", {"kid": "sample"})
        self.codes, self.userinfo, self.replies = {}, {}, {}
        self.is_stalled, self.closed = False, Event()
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                if provider.is_stalled:
                    provider.closed.wait(30)
                    return
                form = dict(parse_qsl(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()))
                status, body = provider.replies.get(self.path) or provider.respond(self.path, form)
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

            do_POST = do_GET

            def log_message(self, *args):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.closed.set()
        self.server.shutdown()
        self.server.server_close()

    def respond(self, path, form):
        if path == "/jwks":
            return 200, {"keys": [self.key.as_dict(private=False)]}
        if path == "/userinfo":
            return 200, {"sub": self.last_sub} | self.userinfo
        if path == "/token":
            challenge, claims = self.codes.pop(form["code"], (None, None))
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            if base64.urlsafe_b64encode(digest).rstrip(b"=").decode() != challenge:
                return 400, {"error": "invalid_grant"}
            self.last_sub = claims["sub"]
            id_token = jwt.encode({"alg": "ES256", "kid": "sample"}, claims, self.signing_key)
            return 200, {"access_token": "sample", "token_type": "Bearer", "id_token": id_token}
        endpoints = {
            f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token", "userinfo")
        }
        keys = {"jwks_uri": f"{self.url}/jwks", "id_token_signing_alg_values_supported": ["ES256"]}
        return 200, {"issuer": self.url, **endpoints, **keys}

    def authorize(self, url, sub, /, **claims):
        """What a browser does at the provider. Returns the address that it is sent back to."""
        asked, code, now = dict(parse_qsl(urlsplit(url).query)), secrets.token_hex(), int(time.time())
        usual = {
            "iss": self.url,
            "aud": asked["client_id"],
            "iat": now,
            "exp": now + 60,
            "nonce": asked["nonce"],
        }
        self.codes[code] = asked["code_challenge"], usual | {"sub": sub} | claims
        return f"{urlsplit(asked['redirect_uri']).path}?{urlencode({'code': code, 'state': asked['state']})}"

    def sign_in(self, sub, /, next="", **claims):
        """The callback's response. Its `client` is the browser."""
        browser = Client()
        return browser.get(
            self.authorize(browser.get("/login/oidc/", {"next": next})["Location"], sub, **claims)
        )

    def link(self, browser, sub, /, password="", **claims):
        leaving = browser.post("/settings/account/", {"password": password})
        return browser.get(self.authorize(leaving.context["url"], sub, **claims))
