"""Made-up web requests: 60 parts of 100,000 rows in time order, each covering six hours, with skewed values."""

import sys

import duckdb

PARTS, ROWS = 60 * int(sys.argv[1]), 100_000
START_MILLIS, MILLIS_PER_ROW = 1_767_225_600_000, 216

duckdb.sql("""
    CREATE MACRO uniform(i, salt) AS (hash(i, salt) % 1000000007) / 1000000007;
    CREATE MACRO skewed(i, salt, n) AS (floor(pow(n + 1, uniform(i, salt))) - 1)::INT;
    CREATE MACRO pick(i, salt, items) AS items[1 + skewed(i, salt, len(items))];
    CREATE MACRO word(n) AS substr(md5(n::TEXT), 1, 4 + n % 6);
""")
for part in range(PARTS):
    duckdb.sql(f"""COPY (
        SELECT epoch_ms({START_MILLIS} + i * {MILLIS_PER_ROW} + (hash(i, 0) % 200)::INT)::TIMESTAMP_MS ts,
            (20454 + i * {MILLIS_PER_ROW} // 86400000)::INT event_day,
            (hash(i, 1) >> 2)::BIGINT request_id,
            (hash(skewed(i, 2, 2000000)) >> 20)::BIGINT user_id,
            (hash(i // 40, skewed(i, 3, 30)) >> 24)::BIGINT session_id,
            'svc-' || word(skewed(i, 4, 40)) service,
            'host-' || (hash(i, 5) % 600) || '.' || word(skewed(i, 4, 40)) || '.internal' host,
            pick(i, 6, ['INFO', 'INFO', 'INFO', 'DEBUG', 'WARN', 'ERROR', 'FATAL']) severity,
            pick(i, 7, ['GET', 'GET', 'POST', 'PUT', 'DELETE', 'HEAD']) http_method,
            pick(i, 8, [200, 200, 200, 200, 304, 302, 404, 204, 401, 403, 500, 503])::INT status,
            chr(65 + skewed(i, 9, 150) % 26) || chr(65 + skewed(i, 9, 150) // 26) country,
            pick(i, 10, ['phone', 'desktop', 'tablet', 'bot', 'tv']) device,
            'Agent/' || skewed(i, 11, 3000) || ' (' || word(skewed(i, 11, 3000)) || '; compatible)' user_agent,
            'https://' || word(skewed(i, 12, 500000) % 300) || '.example/' || word(skewed(i, 12, 500000)) || '/'
                || skewed(i, 12, 500000) url,
            CASE WHEN uniform(i, 13) < 0.4 THEN 'https://' || word(skewed(i, 14, 20000)) || '.example/' END referrer,
            CASE WHEN uniform(i, 15) < 0.15 THEN word(skewed(i, 16, 900)) || ' ' || word(skewed(i, 17, 5000))
                ELSE '' END search_phrase,
            pick(i, 18, ['request served', 'cache miss for key', 'slow query on shard', 'retrying upstream call',
                'connection reset by peer', 'timeout waiting for lock']) || ' ' || word(skewed(i, 19, 100000))
                || ' after ' || hash(i, 20) % 900 || ' ms' message,
            substr(md5(i::TEXT), 1, 16) trace_id,
            list_transform(range(1 + skewed(i, 21, 5)), lambda n: 'tag-' || (n * 40 + skewed(i, 22 + n, 40))) tags,
            uniform(i, 30) < 0.3 is_cached,
            (3 + skewed(i, 31, 5000))::INT latency_ms,
            (200 + skewed(i, 32, 4000000))::BIGINT bytes_sent,
            CASE WHEN uniform(i, 33) < 0.1 THEN round(uniform(i, 34) * 300, 2) END revenue,
            CASE WHEN uniform(i, 35) < 0.05 THEN skewed(i, 36, 60) END error_code
        FROM range({part * ROWS}, {(part + 1) * ROWS}) t(i) ORDER BY i
    ) TO 'part-{part:04}.parquet'""")
