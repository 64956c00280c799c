-- dialect: pinot
-- hourly events
SELECT DATETIMECONVERT(event_time, '1:MILLISECONDS:EPOCH', '1:MILLISECONDS:EPOCH', '1:HOURS') AS t, COUNT(*) FROM events GROUP BY t ORDER BY t LIMIT 10000
-- duckdb: SELECT event_time // 3600000 * 3600000, count(*) FROM events GROUP BY 1 ORDER BY 1
-- daily revenue by type
SELECT DATETRUNC('day', event_time) AS t, event_type, SUM(amount) FROM events GROUP BY t, event_type ORDER BY t, event_type LIMIT 10000
-- duckdb: SELECT event_time // 86400000 * 86400000, event_type, sum(amount) FROM events GROUP BY 1, 2 ORDER BY 1, 2
-- days in New York
SELECT DATETIMECONVERT(event_time, '1:MILLISECONDS:EPOCH', '1:DAYS:SIMPLE_DATE_FORMAT:yyyy-MM-dd tz(America/New_York)', '1:DAYS') AS t, AVG(load_ms) FROM events GROUP BY t ORDER BY t LIMIT 10000
-- duckdb: SELECT strftime(timezone('America/New_York', to_timestamp(event_time / 1000)), '%Y-%m-%d'), avg(load_ms) FROM events GROUP BY 1 ORDER BY 1
-- one day by five minutes
SELECT ToEpochMinutesRounded(event_time, 5) AS t, COUNT(*), MAX(load_ms) FROM events WHERE event_time BETWEEN 1773100800000 AND 1773187199999 AND event_type = 'click' GROUP BY t ORDER BY t LIMIT 10000
-- duckdb: SELECT event_time // 300000 * 5, count(*), max(load_ms) FROM events WHERE event_time BETWEEN 1773100800000 AND 1773187199999 AND event_type = 'click' GROUP BY 1 ORDER BY 1
-- hour of day*
SELECT hour(event_time) AS h, COUNT(*) FROM events WHERE country IN ('C0', 'C3') GROUP BY h ORDER BY h LIMIT 10000
-- duckdb: SELECT event_time // 3600000 % 24, count(*) FROM events WHERE country IN ('C0', 'C3') GROUP BY 1 ORDER BY 1
-- daily users
SELECT ToEpochDays(event_time) AS t, DISTINCTCOUNT(user_id) FROM events GROUP BY t ORDER BY t LIMIT 10000
-- duckdb: SELECT event_time // 86400000, count(DISTINCT user_id) FROM events GROUP BY 1 ORDER BY 1
-- buyers by country*
SELECT country, DISTINCTCOUNT(user_id) AS n FROM events WHERE event_type = 'purchase' GROUP BY country ORDER BY n DESC, country LIMIT 10000
-- duckdb: SELECT country, count(DISTINCT user_id) FROM events WHERE event_type = 'purchase' GROUP BY 1 ORDER BY 2 DESC, 1
-- load percentiles
SELECT PERCENTILE(load_ms, 50), PERCENTILE(load_ms, 99) FROM events LIMIT 10000
-- duckdb: SELECT list_sort(list(load_ms))[1 + (count(*) * 50 // 100)], list_sort(list(load_ms))[1 + (count(*) * 99 // 100)] FROM events
-- p95 by country
SELECT country, PERCENTILE95(load_ms) FROM events GROUP BY country ORDER BY country LIMIT 10000
-- duckdb: SELECT country, list_sort(list(load_ms))[1 + (count(*) * 95 // 100)] FROM events GROUP BY 1 ORDER BY 1
-- daily median order*
SELECT DATETRUNC('day', event_time) AS t, PERCENTILE(amount, 50) FROM events WHERE event_type = 'purchase' GROUP BY t ORDER BY t LIMIT 10000
-- duckdb: SELECT event_time // 86400000 * 86400000, list_sort(list(amount))[1 + (count(*) * 50 // 100)] FROM events WHERE event_type = 'purchase' GROUP BY 1 ORDER BY 1
-- by JSON field
SELECT JSON_EXTRACT_SCALAR(properties, '$.device.os', 'STRING', 'none') AS os, COUNT(*) FROM events GROUP BY os ORDER BY os LIMIT 10000
-- duckdb: SELECT properties ->> '$.device.os', count(*) FROM events GROUP BY 1 ORDER BY 1
-- sum of JSON field*
SELECT country, SUM(JSON_EXTRACT_SCALAR(properties, '$.items', 'INT', 0)) FROM events WHERE event_type = 'add_to_cart' GROUP BY country ORDER BY country LIMIT 10000
-- duckdb: SELECT country, sum((properties ->> '$.items')::INT)::BIGINT FROM events WHERE event_type = 'add_to_cart' GROUP BY 1 ORDER BY 1
-- JSON index filter
SELECT event_type, COUNT(*) FROM events WHERE JSON_MATCH(properties, '"$.plan" = ''team''') GROUP BY event_type ORDER BY event_type LIMIT 10000
-- duckdb: SELECT event_type, count(*) FROM events WHERE (properties ->> '$.plan') = 'team' GROUP BY 1 ORDER BY 1
-- by experiment
SELECT experiments, COUNT(*), AVG(load_ms) FROM events GROUP BY experiments ORDER BY experiments LIMIT 10000
-- duckdb: SELECT x, count(*), avg(load_ms) FROM (SELECT *, unnest(experiments) x FROM events) GROUP BY 1 ORDER BY 1
-- users by experiment*
SELECT experiments, DISTINCTCOUNT(user_id) FROM events WHERE event_type = 'purchase' GROUP BY experiments ORDER BY experiments LIMIT 10000
-- duckdb: SELECT x, count(DISTINCT user_id) FROM (SELECT *, unnest(experiments) x FROM events) WHERE event_type = 'purchase' GROUP BY 1 ORDER BY 1
-- pages in an experiment
SELECT page, COUNT(*) AS n FROM events WHERE experiments IN ('exp-3', 'exp-30') AND country <> 'C1' GROUP BY page ORDER BY n DESC, page LIMIT 10000
-- duckdb: SELECT page, count(*) FROM events WHERE list_has_any(experiments, ['exp-3', 'exp-30']) AND country <> 'C1' GROUP BY 1 ORDER BY 2 DESC, 1
