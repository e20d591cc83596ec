-- Daily's tables, its fictional content and what the API may do with them.
DROP TABLE IF EXISTS sessions, visits, articles, banners;

CREATE TABLE sessions (
    token_sha256 text PRIMARY KEY,
    reader text NOT NULL
);

CREATE TABLE visits (
    reader text NOT NULL,
    at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE articles (
    id text PRIMARY KEY,
    rank integer NOT NULL UNIQUE,
    title text NOT NULL,
    source text NOT NULL
);

CREATE TABLE banners (message text NOT NULL);

INSERT INTO articles VALUES
    ('tide-clock', 1, 'Harbour tide clock runs again after forty years', 'The Example Courier'),
    ('night-bus', 2, 'Night bus trial extended to the observatory', 'The Example Courier'),
    ('seed-library', 3, 'Seed library lends its thousandth packet', 'The Example Courier');

INSERT INTO banners VALUES ('The weekend edition is out');

GRANT SELECT ON sessions, articles, banners TO daily_api;
GRANT INSERT ON visits TO daily_api;
