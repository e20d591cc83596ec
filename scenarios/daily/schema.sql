-- Daily's tables and its fictional content. The API applies this each time it starts.
CREATE TABLE IF NOT EXISTS sessions (
    token_sha256 text PRIMARY KEY,
    reader text NOT NULL
);

CREATE TABLE IF NOT EXISTS articles (
    id text PRIMARY KEY,
    rank integer NOT NULL UNIQUE,
    title text NOT NULL,
    source text NOT NULL
);

INSERT INTO articles VALUES
    ('tide-clock', 1, 'Harbour tide clock runs again after forty years', 'The Example Courier'),
    ('night-bus', 2, 'Night bus trial extended to the observatory', 'The Example Courier'),
    ('seed-library', 3, 'Seed library lends its thousandth packet', 'The Example Courier')
ON CONFLICT DO NOTHING;
