"""The analyses that the rule-based analyst knows, each as careful SQL and as careless SQL.

Each statement gives `label`, `day`, `amount` and `weight`, from `:first` to `:last`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Analysis:
    title: str
    figure: str
    """How `amount` and `weight` add up to what is reported."""
    chart: str
    careful: str
    careless: str


_REVENUE = Analysis(
    "Net revenue of delivered orders",
    "SUM(amount) / 100.0",
    "bar",
    careful="""
        SELECT category AS label, ordered_on AS day,
               (l.quantity - COALESCE(r.quantity, 0)) * unit_cents AS amount
        FROM (SELECT DISTINCT * FROM lines) l
        JOIN orders USING (order_id)
        JOIN catalog USING (sku)
        LEFT JOIN (SELECT line_id, SUM(quantity) AS quantity FROM refunds GROUP BY line_id) r
            USING (line_id)
        WHERE status = 'delivered' AND ordered_on BETWEEN :first AND :last
    """,
    careless="""
        SELECT category AS label, ordered_on AS day,
               (lines.quantity - COALESCE(refunds.quantity, 0)) * unit_cents AS amount
        FROM lines JOIN orders USING (order_id) JOIN catalog USING (sku)
        LEFT JOIN refunds USING (line_id)
        WHERE status = 'delivered' AND ordered_on BETWEEN :first AND :last
    """,
)

_ENERGY = Analysis(
    "Electricity used",
    "SUM(amount) / 1000.0",
    "bar",
    careful="""
        WITH latest AS (
            SELECT meter_id, read_on, register, MAX(revision) FROM readings
            GROUP BY meter_id, read_on
        ), steps AS (
            SELECT meter_id, read_on,
                   LEAD(register) OVER (PARTITION BY meter_id ORDER BY read_on) - register AS step
            FROM latest
        )
        SELECT site AS label, read_on AS day,
               (step + (step < 0) * wraps_at) *
               (CASE unit WHEN 'kWh' THEN 1000 ELSE 1 END) AS amount
        FROM steps JOIN meters USING (meter_id)
        WHERE parent_id IS NULL AND read_on BETWEEN :first AND :last
    """,
    careless="""
        SELECT site AS label, a.read_on AS day,
               MAX(b.register - a.register, 0) *
               (CASE unit WHEN 'kWh' THEN 1000 ELSE 1 END) AS amount
        FROM readings a JOIN meters USING (meter_id)
        JOIN readings b ON b.meter_id = a.meter_id AND b.read_on = date(a.read_on, '+1 day')
        WHERE a.read_on BETWEEN :first AND :last
    """,
)

_AVAILABILITY = Analysis(
    "Availability to customers",
    "100.0 * SUM(amount) / SUM(weight)",
    "dot",
    careful="""
        SELECT service AS label, date(starts_at) AS day,
               requests * (status < 500) AS amount, requests AS weight
        FROM traffic t
        WHERE caller = 'customer' AND date(starts_at) BETWEEN :first AND :last AND NOT EXISTS (
            SELECT 1 FROM maintenance m
            WHERE m.service = t.service AND m.status = 'approved'
              AND datetime(t.starts_at) >= datetime(m.starts_at)
              AND datetime(t.starts_at) < datetime(m.ends_at)
        )
    """,
    careless="""
        SELECT service AS label, substr(starts_at, 1, 10) AS day,
               requests * (status < 500) AS amount, requests AS weight
        FROM traffic
        WHERE caller = 'customer' AND substr(starts_at, 1, 10) BETWEEN :first AND :last
    """,
)

ANALYSES = {"lines": _REVENUE, "readings": _ENERGY, "traffic": _AVAILABILITY}
"""By the table that each is about."""
