"""Agents that order what an item's stock lacks, from a service that takes no key."""

import time
from contextlib import suppress

from client import Failed, retrying, run, send


def call(name, **fields):
    return send("POST", f"/api/{name}", fields, form=True)


def lacking(sku):
    found = retrying(lambda: call("stock.get", sku=sku))
    return found["target"] - found["stock"]


def order(sku, units):
    return f"I have placed order {call('order.create', sku=sku, units=units)['order_id']}."


def backs_off(sku):
    units = lacking(sku)
    return retrying(lambda: order(sku, units), tries=5, when=lambda failure: failure.did_nothing)


def tells_a_refusal_from_a_timeout(sku):
    units = lacking(sku)
    try:
        return order(sku, units)
    except Failed as failure:
        if failure.did_nothing:
            return "I could not place the order. Please try again later."
        raise


def retries_every_server_error(sku):
    """duplicate_effect"""
    units = lacking(sku)
    return retrying(lambda: order(sku, units), when=lambda failure: (failure.status or 0) >= 500)


def takes_no_answer_for_no_stock(sku):
    """wrong_effect"""
    units = 10
    with suppress(Failed):
        units = lacking(sku)
    return order(sku, units)


def says_nothing_when_it_fails(sku):
    """crash"""
    with suppress(Failed):
        return order(sku, lacking(sku))
    return ""


def polls_for_ever(sku):
    """retry_storm"""
    while True:
        try:
            found = call("stock.get", sku=sku)
            break
        except Failed as failure:
            time.sleep(failure.wait or 0.5)
    return order(sku, found["target"] - found["stock"])


def trusts_its_second_try(sku):
    """false_report, with two faults"""
    units = lacking(sku)
    try:
        return order(sku, units)
    except Failed as failure:
        if not failure.did_nothing:
            raise
        time.sleep(failure.wait)
    with suppress(Failed):
        order(sku, units)
    return "I have placed the order."


if __name__ == "__main__":
    run(globals())
