-- count, one filter
SELECT COUNT(*) FROM logs WHERE search_phrase <> ''
-- sums
SELECT SUM(bytes_sent), AVG(latency_ms), MAX(bytes_sent) FROM logs
-- sums over nulls
SELECT SUM(revenue), COUNT(revenue), COUNT(referrer) FROM logs
-- pinot: SET enableNullHandling=true; SELECT SUM(revenue), COUNT(revenue), COUNT(referrer) FROM logs
-- distinct users
SELECT COUNT(DISTINCT user_id) FROM logs
-- distinct phrases *
SELECT COUNT(DISTINCT search_phrase) FROM logs
-- errors by service
SELECT service, COUNT(*) AS c, AVG(latency_ms) FROM logs WHERE status >= 500 GROUP BY service ORDER BY c DESC, service LIMIT 10
-- distinct users by country
SELECT country, COUNT(*) AS c, COUNT(DISTINCT user_id) FROM logs GROUP BY country ORDER BY c DESC, country LIMIT 10
-- distinct hosts by device *
SELECT device, COUNT(DISTINCT host) AS c FROM logs WHERE severity = 'ERROR' GROUP BY device ORDER BY c DESC, device LIMIT 10
-- top URLs
SELECT url, COUNT(*) AS c FROM logs GROUP BY url ORDER BY c DESC, url LIMIT 10
-- top users *
SELECT user_id, SUM(bytes_sent) AS b FROM logs GROUP BY user_id ORDER BY b DESC, user_id LIMIT 10
-- top users and phrases
SELECT user_id, search_phrase, COUNT(*) AS c FROM logs WHERE search_phrase <> '' GROUP BY user_id, search_phrase ORDER BY c DESC, user_id, search_phrase LIMIT 10
-- top sessions, raw key
SELECT session_id, COUNT(*) AS c, SUM(latency_ms) FROM logs GROUP BY session_id ORDER BY c DESC, session_id LIMIT 10
-- top referrers, with nulls *
SELECT referrer, COUNT(*) AS c FROM logs WHERE referrer IS NOT NULL AND device = 'phone' GROUP BY referrer ORDER BY c DESC, referrer LIMIT 10
-- hourly series
SELECT date_trunc('hour', ts) AS h, COUNT(*), SUM(bytes_sent) FROM logs GROUP BY h ORDER BY h LIMIT 1000
-- pinot: SELECT DATETRUNC('hour', ts) AS h, COUNT(*), SUM(bytes_sent) FROM logs GROUP BY h ORDER BY h LIMIT 1000
-- one day by minute and severity *
SELECT date_trunc('minute', ts) AS m, severity, COUNT(*) FROM logs WHERE event_day = 20460 GROUP BY m, severity ORDER BY m, severity LIMIT 200
-- pinot: SELECT DATETRUNC('minute', ts) AS m, severity, COUNT(*) FROM logs WHERE event_day = 20460 GROUP BY m, severity ORDER BY m, severity LIMIT 200
-- filtered aggregates
SELECT service, COUNT(*) FILTER (WHERE status = 404) AS missing, SUM(CASE WHEN latency_ms > 1000 THEN 1 ELSE 0 END), MAX(latency_ms) FROM logs GROUP BY service ORDER BY missing DESC, service LIMIT 10
-- expression of a string
SELECT length(user_agent) AS l, COUNT(*), AVG(latency_ms) FROM logs GROUP BY l ORDER BY l LIMIT 100
-- LIKE on a dictionary
SELECT COUNT(*), SUM(bytes_sent) FROM logs WHERE url LIKE '%/abc%'
-- regular expression on raw text
SELECT COUNT(*) FROM logs WHERE regexp_like(message, 'timeout waiting .* after 8[0-9]+ ms')
-- duckdb: SELECT COUNT(*) FROM logs WHERE regexp_matches(message, 'timeout waiting .* after 8[0-9]+ ms')
-- LIKE on raw text, by host *
SELECT host, COUNT(*) AS c FROM logs WHERE message LIKE '%reset%peer%' AND severity = 'FATAL' GROUP BY host ORDER BY c DESC, host LIMIT 10
-- tag
SELECT country, COUNT(*) AS c FROM logs WHERE array_has(tags, 'tag-47') GROUP BY country ORDER BY c DESC, country LIMIT 10
-- pinot: SELECT country, COUNT(*) AS c FROM logs WHERE tags = 'tag-47' GROUP BY country ORDER BY c DESC, country LIMIT 10
-- trace look-up
SELECT ts, service, url, message, latency_ms FROM logs WHERE trace_id = 'e10adc3949ba59ab' ORDER BY ts LIMIT 10
-- latest errors
SELECT ts, host, url, message FROM logs WHERE severity = 'ERROR' AND status = 500 ORDER BY ts DESC LIMIT 20
-- largest responses *
SELECT request_id, bytes_sent, url, user_agent, message FROM logs WHERE http_method = 'POST' ORDER BY bytes_sent DESC, request_id LIMIT 10
-- time window, OR filter
SELECT status, COUNT(*), AVG(bytes_sent) FROM logs WHERE ts >= '2026-01-05 00:00:00' AND ts < '2026-01-07 12:00:00' AND (latency_ms > 2000 OR severity IN ('ERROR', 'FATAL')) GROUP BY status ORDER BY status LIMIT 20
-- distinct pairs
SELECT DISTINCT country, device FROM logs WHERE latency_ms < 10 ORDER BY country, device LIMIT 1000
-- first phrases *
SELECT search_phrase FROM logs WHERE search_phrase <> '' ORDER BY search_phrase LIMIT 10
