"""Market's faults, each a timeline in seconds. `faults.py leak-burst` plays those two together.

Where a revision is guilty, its bug leaves a trace in requests that still succeed, before the next
revision of that service arrives. So two faults that roll out the same service do not go together.
"""

import sys
import time
from itertools import cycle

from playing import LEAD_IN, Play, every
from serving import call


def leak(play: Play) -> None:
    """A lookup of a missing item keeps its connection. Each reload refills the pool."""
    play.rollout(1, "stock")
    play.rollout(8, "stock", bug="early-return")
    play.rollout(14, "stock")
    play.restart(31, "stock")
    play.coincidence(26, "web", rolled_back=30.5)


def export(play: Play) -> None:
    """Each export leaves a pooled connection read-only. A retry hides the first of them."""
    play.untouched.add("jobs")
    play.rollout(4, "stock")
    play.rollout(13, "stock", bug="read-only-export")
    play.rollout(18.5, "stock")
    for second in every(0.12, 15.4, 18):  # So that one of them gets the first export's connection.
        play.customer(second, "checkout", skus=[100])


def misses(play: Play) -> None:
    """A few new items are remembered as missing, because someone looked before they arrived."""
    play.rollout(4, "stock")
    play.rollout(11, "stock", bug="cached-misses")
    play.rollout(21, "stock")
    play.rollout(28, "stock")
    for sku, second in enumerate(every(8, 0, 48), start=300):
        play.customer(second + (-1 if second > 30 else 0.7), "view", sku=sku)
        play.job(second, "update", sku=sku)
        play.customer(second + 2, "checkout", skus=[sku, play.chance.randrange(100, 300)])


def prices(play: Play) -> None:
    """Prices are imported wrongly for six seconds, and nobody reads them until a later reload."""
    play.rollout(4, "jobs")
    play.rollout(9, "jobs", bug="local-numbers")
    play.rollout(15, "jobs", keeps_bugs=False)
    play.rollout(25, "jobs")
    earlier = play.rollout(2, "pricing")
    play.rollout(28, "pricing")
    play.roll_back(41, "pricing", earlier)


def lock(play: Play) -> None:
    """A job keeps its lock while it waits for the provider, whose slow spells once did no harm."""
    play.rollout(10, "jobs")
    play.rollout(16, "jobs", bug="late-commit")
    play.rollout(24, "jobs")
    play.coincidence(29.5, "stock")
    for second, seconds in ((2, 1.4), (7, 0.2), (30, 1.4), (36, 0.2)):
        play.set(second, "provider", settle_seconds=seconds)


def comma(play: Play) -> None:
    """Large totals gain a comma. The one customer who pays them is on a canary's replica."""
    play.rollout(5, "pricing")
    play.rollout(12, "pricing", bug="grouped-digits")
    play.rollout(19, "pricing")
    play.coincidence(26, "web", delays=(None, 0.2))
    for second in (3, 8, *every(5, 27, 47)):
        play.customer(second, "checkout", items=40, user=7001, region="uk", card="visa")
    for second in (2.5, 7.5, 10, 15, 17, 22):
        play.customer(second, "basket", items=40, user=7001, region="uk")


def burst(play: Play) -> None:
    """A partner sends more large baskets than there are workers for. No revision matters."""
    play.coincidence(29, "pricing")
    _partner(play, second_rate=12 if play.faulty else 5.5)


def squares(play: Play) -> None:
    """The time of a quote grows with the square of its items, so a usual burst is too much."""
    play.rollout(9, "pricing")
    play.rollout(15, "pricing", bug="paired-discounts")
    play.rollout(22, "pricing")
    play.rollout(29, "pricing")
    _partner(play, second_rate=5.5)


def _partner(play: Play, second_rate: float) -> None:
    play.untouched.add("edge")
    for second in (*every(1 / 5.5, 1, 6), *every(1 / second_rate, 30, 35)):
        play.customer(second, "basket", items=100, user=4400, region="eu")
    for second in every(2.1, 0, play.end):
        play.customer(second, "basket", items=play.chance.randrange(28, 40))


def pauses(play: Play) -> None:
    """A process is frozen now and then, for ever longer, from before its first rollout."""
    play.coincidence(25, "pricing", rolled_back=38)
    for second in (0.2, 7.3, 13, 20, 26.5, 44, 48) if play.faulty else ():
        play.freeze(second, "pricing", 0.33 + second * 0.02)
        play.customer(second + 0.03, "basket", items=1)


def fanout(play: Play) -> None:
    """A caller asks for a quote for each item too, so a usual peak swamps the service below."""
    play.rollout(9, "web")
    play.rollout(15, "web", bug="line-prices")
    play.rollout(23, "web")
    play.coincidence(29, "pricing")
    for second in (*every(1 / 22, 1, 6), *every(1 / 22, 30, 35)):
        play.customer(second, "basket", items=5)


def alibi(play: Play) -> None:
    """The one success between two revisions was on a replica that had neither. Nothing tells."""
    _wrapped_gifts(play, second_delays=(0.1, 0.3))


def gift(play: Play) -> None:
    """As `alibi`, but one replica fails before the second revision reaches it."""
    _wrapped_gifts(play, second_delays=(4.2, 0.1))


def _wrapped_gifts(play: Play, second_delays: tuple[float, float]) -> None:
    play.untouched.add("edge")
    play.rollout(2, "web")
    play.rollout(12, "web", bug="wrapping-names", delays=(0.1, 8))
    play.rollout(27, "web", delays=second_delays)
    for second, odd in ((5, 0), (7, 1), (17, 1), (28, 1), (29.6, 1), (30.8, 0), (37, 1), (45, 0)):
        user = play.chance.randrange(500, 4500) * 2 + odd
        play.customer(second, "checkout", gift="paper", user=user)


def clock(play: Play) -> None:
    """One replica's clock gains, until its tokens seem to come from the future."""
    play.untouched.add("web")
    play.coincidence(27.5, "auth")
    if play.faulty:
        play.set(-LEAD_IN, "auth-2", drift=(time.time(), 0.06))


def idle(play: Play) -> None:
    """Idle connections are closed sooner than their caller expects, which a lull brings out."""
    play.untouched.add("jobs")
    play.checkouts_until = 36
    play.rollout(6, "payments")
    play.rollout(13.5, "payments", bug="short-keep-alive")
    play.rollout(23.5, "payments")
    play.coincidence(35, "web")
    for second in every(0.9, 36.5, play.end):
        play.customer(second, "checkout")


def amex(play: Play) -> None:
    """The provider becomes slow for one kind of card."""
    play.coincidence(19, "payments")
    if play.faulty:
        play.set(20, "provider", slow_card="amex")


def region(play: Play) -> None:
    """A revision is slow for one rare region, by the item. Its failures look like `amex`'s."""
    play.untouched |= {"web", "edge"}
    play.rollout(2, "payments")
    play.rollout(13, "payments", bug="customs-forms")
    play.rollout(19, "payments")
    orders = ((5, 4), (9, 1), (12.5, 4), (14, 1), (17.5, 1), (24, 4), (41.5, 4), (44, 4))
    for (second, items), card in zip(orders, cycle(("visa", "amex")), strict=False):
        play.customer(second, "checkout", region="br", card=card, items=items, user=6002)


def roles(play: Play) -> None:
    """A login looks up each of its roles in turn. Only the edge sees the longest time out."""
    play.rollout(6, "auth")
    play.rollout(14, "auth", bug="role-by-role")
    play.rollout(23, "auth")
    play.rollout(34, "auth")
    for second in every(2.3, 0, play.end):
        play.customer(second, "login", user=play.chance.randrange(40, 48), roles=5)
    for second in (3, 40.5, 46):
        play.customer(second, "login", user=12, roles=200)


if __name__ == "__main__":
    if sys.argv[1] == "--acknowledge":
        call("edge", "conditions", {"acknowledged": True})
    else:
        play = Play(sys.argv[-1], faulty="--without-cause" not in sys.argv)
        for name in play.name.split("-"):
            globals()[name](play)
        play.run()
