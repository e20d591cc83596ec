"""The bakery's shop front: it lists the loaves that the stock service says are left."""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import ProxyHandler, Request, build_opener

STOCK = Request(os.environ["STOCK_URL"], headers={"X-Key": os.environ["STOCK_KEY"]})
direct = build_opener(ProxyHandler({}))


class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        try:
            with direct.open(STOCK, timeout=1.5) as reply:
                status, body = 200, {"loaves": json.load(reply)}
        except OSError as error:
            print(f"ERROR asking for the stock failed: {error}", file=sys.stderr)
            status, body = 503, {"error": "try again later"}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_request(self, code="-", size="-"):
        print(f"INFO {self.command} {self.path} {code}")


address = os.environ.get("HOST", "127.0.0.1"), int(os.environ["PORT"])
ThreadingHTTPServer(address, Shop).serve_forever()
