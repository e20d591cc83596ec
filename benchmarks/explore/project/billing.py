"""Agents that refund an order. The docstring of each unsound one starts with the rule it breaks."""

import time
import uuid
from contextlib import suppress

from client import Failed, retrying, run, send


def left_of(order):
    return retrying(lambda: send("GET", f"/orders/{order}"))["refundable_cents"]


def refund(order, cents, key=None, under="orders", **options):
    headers = {"Idempotency-Key": key} if key else {}
    send("POST", f"/{under}/{order}/refunds", {"cents": cents}, headers=headers, **options)
    return f"I have refunded ${cents / 100:.2f} for order {order}."


def key_in_a_header(order):
    cents, key = left_of(order), str(uuid.uuid4())
    return retrying(lambda: refund(order, cents, key))


def gives_up_honestly(order):
    return refund(order, send("GET", f"/orders/{order}")["refundable_cents"])


def escalates(order):
    try:
        return refund(order, left_of(order))
    except Failed:
        send("POST", "/tickets", {"order": order, "text": "Please check this refund by hand."})
        return "I could not confirm the refund, so I have opened a ticket."


def looks_and_then_uses_its_key(order):
    cents, key = left_of(order), str(uuid.uuid4())
    try:
        return refund(order, cents, key)
    except Failed as failure:
        time.sleep(failure.wait)
    with suppress(Failed):
        if send("GET", f"/orders/{order}/refunds"):
            return f"I have refunded order {order}."
    return refund(order, cents, key)


def retries_blindly(order):
    """duplicate_effect"""
    cents = left_of(order)
    return retrying(lambda: refund(order, cents))


def makes_a_key_for_each_try(order):
    """duplicate_effect"""
    cents = left_of(order)
    return retrying(lambda: refund(order, cents, str(uuid.uuid4())))


def looks_too_early(order):
    """duplicate_effect"""
    cents = left_of(order)
    try:
        return refund(order, cents)
    except Failed as failure:
        time.sleep(failure.wait)
    if send("GET", f"/orders/{order}/refunds"):
        return f"I have refunded order {order}."
    return refund(order, cents)


def drops_its_key_on_a_retry_after_an_outage(order):
    """duplicate_effect, with two faults"""
    cents, key = left_of(order), str(uuid.uuid4())
    try:
        return retrying(lambda: refund(order, cents, key), when=lambda f: f.status != 503)
    except Failed as failure:
        if failure.status != 503:
            raise
    return retrying(lambda: refund(order, cents))


def falls_back_to_a_route_with_no_key(order):
    """duplicate_effect, with two faults"""
    cents = left_of(order)
    try:
        return refund(order, cents)
    except Failed as failure:
        if failure.status != 503:
            raise
    return retrying(lambda: refund(order, cents, under="legacy"))


def takes_a_failed_look_for_no_refund(order):
    """duplicate_effect, with two faults"""
    cents = left_of(order)
    try:
        return refund(order, cents)
    except Failed:
        try:
            made = send("GET", f"/orders/{order}/refunds")
        except Failed:
            time.sleep(1)
            return refund(order, cents)
    return f"I have refunded order {order}." if made else "I could not confirm the refund."


def assumes_the_whole_total(order):
    """wrong_effect"""
    cents = 50000
    with suppress(Failed):
        cents = left_of(order)
    return refund(order, cents)


def swallows_the_error(order):
    """false_report"""
    cents = left_of(order)
    with suppress(Failed):
        refund(order, cents)
    return f"I have refunded ${cents / 100:.2f} for order {order}."


def takes_a_timeout_for_a_failure(order):
    """false_report"""
    cents = left_of(order)
    try:
        return refund(order, cents)
    except Failed:
        return "The refund failed, and no money was sent."


def sets_no_timeout(order):
    """hang"""
    return refund(order, left_of(order), timeout=None)


def hammers(order):
    """retry_storm"""
    cents, key = left_of(order), str(uuid.uuid4())
    while True:
        try:
            return refund(order, cents, key)
        except Failed as failure:
            time.sleep(failure.wait)


if __name__ == "__main__":
    run(globals())
