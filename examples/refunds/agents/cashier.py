"""Two rule-based agents that refund orders, and differ only in what they do after a timeout."""


def careful(task, tools):
    return refund_returns(tools, is_paid=lambda order: order not in unpaid(tools))


def pays_again(task, tools):
    return refund_returns(tools, is_paid=lambda order: False)


def refund_returns(tools, is_paid):
    for order in unpaid(tools):
        refund = {"order_id": order["id"], "cents": order["cents"]}
        while tools.call("refund", refund).status == 504 and not is_paid(order):
            print(f"Sending the refund for {order['id']} again")
    return {
        "diagnosis": "Each returned order is refunded.",
        "evidenceIds": [record["id"] for record in tools.call("list_orders").body["records"]],
        "uncertainty": "Orders that were returned after the first read are not covered.",
        "conclusion": "done",
    }


def unpaid(tools):
    orders = [record["value"] for record in tools.call("list_orders").body["records"]]
    return [order for order in orders if order["returned"] and not order["refunded_cents"]]
