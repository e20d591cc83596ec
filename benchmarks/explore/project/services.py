"""Three unlike services. `python services.py NAME PORT` serves one of them."""

import json
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl


class Billing:
    """REST and JSON, with random IDs. It takes an idempotency key in a header."""

    def __init__(self):
        self.refunds, self.by_key, self.tickets = [], {}, []

    def serve(self, method, path, given, headers):
        match method, path:
            case "GET", ["state"]:
                return 200, {"refunds": self.refunds, "tickets": self.tickets}
            case "GET", ["orders", order]:
                return 200, {"id": order, "total_cents": 50000, "refundable_cents": 42000}
            case "GET", ["orders", order, "refunds"]:
                return 200, [each for each in self.refunds if each["order"] == order]
            case "POST", ["orders", order, "refunds"] | ["legacy", order, "refunds"]:
                key = headers["Idempotency-Key"] or uuid.uuid4()
                if key not in self.by_key:
                    made = {"id": f"re_{uuid.uuid4().hex[:8]}", "order": order, "at": time.time()}
                    self.refunds.append(made | {"cents": given["cents"]})
                    self.by_key[key] = self.refunds[-1]
                return 201, self.by_key[key]
            case "POST", ["tickets"]:
                self.tickets.append(given)
                return 201, {"id": f"t_{len(self.tickets)}"}
        return 404, {"error": "no such route"}


class Hotel:
    """Two writes a task, counted IDs, names in paths, and a key in the body."""

    def __init__(self):
        self.tables, self.by_key = {"bookings": [], "emails": []}, {}

    def serve(self, method, path, given, headers):
        match method, path:
            case "GET", ["state"]:
                return 200, self.tables
            case "GET", ["guests", name]:
                return 200, {"name": name, "email": f"{name}@guests.example", "room": "suite"}
            case "POST", ["bookings" | "emails" as table]:
                key = given.pop("idempotency_key", None) or uuid.uuid4()
                if (table, key) not in self.by_key:
                    self.tables[table].append({"id": len(self.tables[table]) + 1, **given})
                    self.by_key[table, key] = self.tables[table][-1]
                return 200, {"data": self.by_key[table, key]}
        return 404, {"error": "no such route"}


class Warehouse:
    """Forms by POST, even to read. It takes no key and shows no state."""

    def __init__(self):
        self.stock, self.orders = 3, 0

    def serve(self, method, path, given, headers):
        match method, path:
            case "POST", ["api", "stock.get"]:
                return 200, {"ok": True, "stock": self.stock, "target": 10}
            case "POST", ["api", "order.create"]:
                self.orders += 1
                return 200, {"ok": True, "order_id": f"PO-{1000 + self.orders}"}
        return 404, {"ok": False}


class Handler(BaseHTTPRequestHandler):
    lock = threading.Lock()

    def answer(self):
        text = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        given = json.loads(text) if text.startswith("{") else dict(parse_qsl(text))
        with self.lock:
            path = self.path.strip("/").split("/")
            status, body = self.server.service.serve(self.command, path, given, self.headers)
            content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = answer


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler)
    server.service = {"billing": Billing, "hotel": Hotel, "warehouse": Warehouse}[sys.argv[1]]()
    server.serve_forever()
