-- tree: totals
SELECT COUNT(*), SUM(bytes_sent), MAX(latency_ms) FROM logs
-- tree: by country
SELECT country, SUM(bytes_sent) AS b FROM logs GROUP BY country ORDER BY b DESC, country LIMIT 10
-- tree: one country by device *
SELECT device, COUNT(*), SUM(latency_ms) FROM logs WHERE country = 'CA' GROUP BY device ORDER BY device LIMIT 10
-- tree: errors by service
SELECT service, COUNT(*) AS c, MAX(latency_ms) FROM logs WHERE status IN (500, 503) GROUP BY service ORDER BY c DESC, service LIMIT 10
-- tree: daily severities
SELECT event_day, severity, COUNT(*) FROM logs WHERE device <> 'bot' GROUP BY event_day, severity ORDER BY event_day, severity LIMIT 100
-- tree: three filters *
SELECT SUM(bytes_sent), COUNT(*) FROM logs WHERE country IN ('AA', 'BA') AND severity = 'WARN' AND event_day BETWEEN 20456 AND 20462
-- range on a dictionary column
SELECT COUNT(*), SUM(bytes_sent) FROM logs WHERE latency_ms BETWEEN 4000 AND 4100
-- range on a raw column
SELECT http_method, COUNT(*) FROM logs WHERE bytes_sent > 3900000 GROUP BY http_method ORDER BY http_method LIMIT 10
-- range on a compressed column *
SELECT COUNT(*), MAX(latency_ms) FROM logs WHERE session_id BETWEEN 500000000000 AND 501000000000
