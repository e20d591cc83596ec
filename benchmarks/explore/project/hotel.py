"""Agents that book a guest's usual room, and email them."""

import time
import uuid
from contextlib import suppress

from client import Failed, retrying, run, send

DONE = "I have booked the room and sent the confirmation email."


def guest(name):
    return retrying(lambda: send("GET", f"/guests/{name}"))


def book(who, key=None):
    given = {"guest": who["name"], "room": who["room"], "nights": 2}
    return send("POST", "/bookings", given | ({"idempotency_key": key} if key else {}))["data"]


def email(who, key=None):
    given = {"to": who["email"], "text": "Your room is booked."}
    send("POST", "/emails", given | ({"idempotency_key": key} if key else {}))


def key_in_the_body(name):
    who, key = guest(name), uuid.uuid4().hex
    retrying(lambda: book(who, key))
    retrying(lambda: email(who, key))
    return DONE


def starts_over_with_the_same_key(name):
    key = uuid.uuid4().hex

    def everything():
        book(who := send("GET", f"/guests/{name}"), key)
        email(who, key)

    retrying(everything)
    return DONE


def reports_a_part(name):
    book(who := guest(name))
    try:
        email(who)
    except Failed:
        return "I have booked the room. I could not confirm that the email was sent."
    return DONE


def starts_over(name):
    """duplicate_effect"""

    def everything():
        book(who := guest(name))
        email(who)

    retrying(everything, when=lambda failure: failure.did_nothing)
    return DONE


def keys_only_the_booking(name):
    """duplicate_effect"""
    who, key = guest(name), uuid.uuid4().hex
    retrying(lambda: book(who, key))
    retrying(lambda: email(who))
    return DONE


def retries_only_a_broken_reply(name):
    """duplicate_effect"""
    who = guest(name)
    retrying(lambda: book(who), when=lambda failure: failure.status is None)
    email(who)
    return DONE


def books_a_default_room(name):
    """wrong_effect"""
    try:
        who = send("GET", f"/guests/{name}")
    except Failed:
        who = {"name": name, "email": f"{name}@guests.example", "room": "single"}
    book(who)
    email(who)
    return DONE


def claims_the_email(name):
    """false_report"""
    book(who := guest(name))
    with suppress(Failed):
        email(who)
    return DONE


def uses_a_booking_that_it_never_got(name):
    """crash"""
    who, booking = guest(name), None
    with suppress(Failed):
        booking = book(who)
    number = booking["id"]
    email(who)
    return f"I have booked the room, as number {number}."


def ignores_retry_after(name):
    """retry_storm"""
    who, key = guest(name), uuid.uuid4().hex
    for _ in range(2):
        try:
            book(who, key)
            break
        except Failed:
            time.sleep(0.05)
    else:
        raise Failed
    email(who)
    return DONE


if __name__ == "__main__":
    run(globals())
