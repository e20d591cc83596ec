"""The bakery's stock service: it serves the ledger in its folder to whoever has the key."""

import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LEDGER = Path("ledger.json")


class Stock(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["X-Key"] != os.environ["STOCK_KEY"]:
            return self.send_error(403)
        try:
            ledger = LEDGER.read_bytes()
        except OSError as error:
            return self.send_error(500, f"Cannot read the ledger: {error.strerror}")
        self.send_response(200)
        self.end_headers()
        return self.wfile.write(ledger)


if not LEDGER.exists():
    LEDGER.write_text('[{"name": "rye", "left": 12}, {"name": "spelt", "left": 4}]')
address = os.environ.get("HOST", "127.0.0.1"), int(os.environ["PORT"])
ThreadingHTTPServer(address, Stock).serve_forever()
