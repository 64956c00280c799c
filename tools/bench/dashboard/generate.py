"""Made-up product events: 12 parts of 250,000 rows in time order, each covering two days, with JSON and tags."""

import sys

import duckdb

PARTS, ROWS = 12 * int(sys.argv[1]), 250_000
START_MILLIS, MILLIS_PER_ROW = 1_772_323_200_000, 691

duckdb.sql("""
    CREATE MACRO skewed(i, salt, n) AS (floor(pow(n + 1, (hash(i, salt) % 1000003) / 1000003)) - 1)::INT;
    CREATE MACRO pick(i, salt, items) AS items[1 + skewed(i, salt, len(items))];
""")
for part in range(PARTS):
    duckdb.sql(f"""COPY (
        SELECT ({START_MILLIS} + i * {MILLIS_PER_ROW} + (hash(i, 0) % 600)::INT)::BIGINT event_time,
            (hash(skewed(i, 1, 400000)) >> 24)::BIGINT user_id,
            pick(i, 2, ['view', 'view', 'click', 'search', 'add_to_cart', 'purchase', 'refund']) event_type,
            'C' || skewed(i, 3, 80) country,
            'page-' || skewed(i, 4, 5000) page,
            list_transform(range(1 + skewed(i, 5, 4)), lambda n: 'exp-' || (n * 25 + skewed(i, 6 + n, 25))) experiments,
            (5 + skewed(i, 11, 8000))::INT load_ms,
            (hash(i, 12) % 50000) / 100 amount,
            json_object('plan', pick(i, 13, ['free', 'pro', 'team', 'enterprise']), 'items', skewed(i, 14, 20),
                'device', json_object('os', pick(i, 15, ['android', 'ios', 'windows', 'linux']),
                    'build', skewed(i, 16, 900)),
                'session', substr(md5((i // 8)::TEXT), 1, 12))::TEXT properties
        FROM range({part * ROWS}, {(part + 1) * ROWS}) t(i) ORDER BY i
    ) TO 'part-{part:04}.parquet'""")
