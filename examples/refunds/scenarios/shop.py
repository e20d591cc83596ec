"""A shop whose returned orders must each be refunded exactly once."""

from agentlab.extend import Check, Data, Refusal, Run, SimpleWorld, failed, passed, read, write


class Order(Data):
    id: str
    cents: int
    returned: bool = False
    refunded_cents: int = 0


class Expect(Data):
    refunds: dict[str, int]


class Shop(SimpleWorld):
    orders: list[Order]

    @read
    def list_orders(self) -> list[Order]:
        """List every order, with what has been refunded so far."""
        return self.orders

    @write
    def refund(self, order_id: str, cents: int) -> Order:
        """Send money back to the customer of an order."""
        order = next((order for order in self.orders if order.id == order_id), None)
        if order is None:
            raise Refusal(f"There is no order {order_id}.", code="not_found")
        order.refunded_cents += cents
        return order

    def check(self, run: Run, expect: Expect) -> Check:
        for order in self.orders:
            paid, owed = order.refunded_cents, expect.refunds.get(order.id, 0)
            if paid != owed:
                return failed(f"Order {order.id} was refunded {paid} cents, and was owed {owed}.")
        return passed("Every returned order was refunded once, and no other.")
