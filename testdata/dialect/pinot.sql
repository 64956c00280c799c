SELECT DISTINCTCOUNT(i), DISTINCTCOUNT(s), DISTINCTCOUNT(d), DISTINCTCOUNTBITMAP(i), DISTINCTCOUNTBITMAP(l), DISTINCTCOUNTBITMAP(s), DISTINCTCOUNTHLL(grp) FROM t WHERE i = 99
SELECT PERCENTILE(d, 0), PERCENTILE(i, 50), PERCENTILE(l, 99.9), PERCENTILE(f, 100) FROM t WHERE i = 99
SELECT MODE(i), MODE(d, 'MAX'), MODE(l, 'AVG'), MINMAXRANGE(i), DISTINCTSUM(i), DISTINCTAVG(l) FROM t WHERE i = 99
SELECT SUMPRECISION(l), SUMPRECISION(price), SUMPRECISION(d, 4), SUMPRECISION(price, 2, 3) FROM t WHERE i = 99
SELECT FIRSTWITHTIME(s, ms, 'STRING'), LASTWITHTIME(i, ts, 'LONG'), LASTWITHTIME(d, i, 'DOUBLE'), FIRSTWITHTIME(b, l, 'BOOLEAN'), FIRSTWITHTIME(id, i, 'INT') FROM t WHERE i = 99
SELECT COUNTMV(tags), SUMMV(ints), MINMV(nums), MAXMV(ints), AVGMV(nums), MINMAXRANGEMV(nums) FROM t WHERE i = 99
SELECT DISTINCTCOUNTMV(tags), DISTINCTCOUNTBITMAPMV(tags), DISTINCTCOUNTHLLMV(ints), PERCENTILEMV(nums, 50) FROM t WHERE i = 99
SELECT PERCENTILETDIGEST(i - i + 3, 50), PERCENTILEEST(i - i + 3, 90) FROM t WHERE i = 99
SELECT COUNT(*), COUNT(n), SUM(i), MIN(l), MAX(ts), AVG(f), SUM(b), SUM(price), MAX(n), SUM(nm) FROM t
SELECT grp, COUNT(*), COUNT(n), SUM(i), MIN(l), MAX(ts), AVG(f), SUM(b), SUM(price), MAX(n), SUM(nm) FROM t GROUP BY grp
SELECT COUNT(*), COUNT(n), SUM(i), MIN(l), MAX(ts), AVG(f), SUM(b), SUM(price), MAX(n), SUM(nm) FROM t WHERE i = 99
SELECT COUNT(DISTINCT s), SUM(DISTINCT i), PERCENTILE50(d), DISTINCT_COUNT(ns), SUM(ints), COUNT(ints) FROM t
SELECT grp, COUNT(DISTINCT s), SUM(DISTINCT i), PERCENTILE50(d), DISTINCT_COUNT(ns), SUM(ints), COUNT(ints) FROM t GROUP BY grp
SELECT COUNT(DISTINCT s), SUM(DISTINCT i), PERCENTILE50(d), DISTINCT_COUNT(ns), SUM(ints), COUNT(ints) FROM t WHERE i = 99
SELECT SUM(i) / COUNT(*), COUNT(*) + 1, MAX(d) - MIN(d), SUM(i * d) FROM t
SELECT grp, SUM(i) / COUNT(*), COUNT(*) + 1, MAX(d) - MIN(d), SUM(i * d) FROM t GROUP BY grp
SELECT SUM(i) / COUNT(*), COUNT(*) + 1, MAX(d) - MIN(d), SUM(i * d) FROM t WHERE i = 99
SELECT SUM(i) FILTER (WHERE id > 10), MIN(d) FILTER (WHERE id > 10), COUNT(*) FILTER (WHERE tags = 'x') FROM t
SELECT grp, SUM(i) FILTER (WHERE id > 10), MIN(d) FILTER (WHERE id > 10), COUNT(*) FILTER (WHERE tags = 'x') FROM t GROUP BY grp
SELECT SUM(i) FILTER (WHERE id > 10), MIN(d) FILTER (WHERE id > 10), COUNT(*) FILTER (WHERE tags = 'x') FROM t WHERE i = 99
SELECT id, i / 2, i + 1, l * i, i % 4, d / 0, 7 / 2, 1 + 2, i - f FROM t LIMIT 99
SELECT id, price + 1, price * price, price - 0.125 FROM t LIMIT 99
SELECT id, round(l, 4), round(d, 2), log(d), ln(i), log2(l), log10(d), sqrt(d), sign(i), abs(i), ceil(d), floor(f), power(d, 2), exp(f) FROM t LIMIT 99
SELECT id, least(i, l), greatest(i, d), greatest(i, 3), least(s, grp), coalesce(n, i), coalesce(ns, s), coalesce(nm, n) FROM t LIMIT 99
SELECT id, substr(s, 1), substr(s, 1, 3), substr(s, -2), substr(s, 0, -2), substring(s, 2, 3), substring(s, 0) FROM t LIMIT 99
SELECT id, strpos(s, 'a'), strpos(s, 'a', 2), strpos(s, 'x'), length(s), concat(s, grp), concat(grp, i, '-'), concat(d, f, ' '), concat(b, ts) FROM t LIMIT 99
SELECT id, splitPart(s, ',', 0), split_part(s, ',', 2), splitPart(s, ',', -1), splitPart(s, ',', 2, 1) FROM t LIMIT 99
SELECT id, upper(s), lower(s), reverse(s), trim(s), ltrim(s), rtrim(s), lpad(s, 5, 'xy'), rpad(s, 5, '.'), replace(s, 'a', 'bb'), repeat(grp, 2), startsWith(s, 'a'), contains(s, 'b') FROM t LIMIT 99
SELECT id, "left"(s, 2), regexpReplace(s, '(a)(\w)', '$2$1x') FROM t LIMIT 99
SELECT id, date_trunc('hour', ts), DATETRUNC('day', ts), EXTRACT(YEAR FROM ms), EXTRACT(DOW FROM ts), toTimestamp(ms), to_epoch_days(ts) FROM t LIMIT 99
SELECT id, CAST(d AS LONG), CAST(l AS INT), CAST(f AS INT), CAST(i AS DOUBLE), CAST(d AS FLOAT), CAST(i AS BOOLEAN), CAST(ts AS LONG), CAST(ms AS TIMESTAMP), CAST(b AS INT) FROM t LIMIT 99
SELECT id, CAST(d AS STRING), CAST(f AS VARCHAR), CAST(b AS STRING), CAST(ts AS STRING), CAST(bin AS STRING), CAST(price AS DOUBLE), CAST(i AS BIG_DECIMAL), CAST(ints AS LONG_ARRAY) FROM t LIMIT 99
SELECT id, n, ns, nm, ints, tags, n + 1, n IS NULL FROM t LIMIT 99
SELECT id, id, s, s FROM t LIMIT 99
SELECT id, CASE WHEN i > 2.5 THEN 'big' WHEN s = '10' THEN 'ten' ELSE 'small' END, i = 2, d > f FROM t LIMIT 99
SELECT id FROM t WHERE tags = 'x' LIMIT 99
SELECT id FROM t WHERE tags <> 'x' LIMIT 99
SELECT id FROM t WHERE tags IN ('w', 'Zed') LIMIT 99
SELECT id FROM t WHERE tags NOT IN ('w', 'Zed') LIMIT 99
SELECT id FROM t WHERE NOT tags = 'x' LIMIT 99
SELECT id FROM t WHERE ints > 4 AND ints < 6 LIMIT 99
SELECT id FROM t WHERE ints BETWEEN 4 AND 6 LIMIT 99
SELECT id FROM t WHERE ints NOT BETWEEN 4 AND 6 LIMIT 99
SELECT id FROM t WHERE ints <= 1 LIMIT 99
SELECT id FROM t WHERE tags >= 'x' LIMIT 99
SELECT id FROM t WHERE tags LIKE 'z%' LIMIT 99
SELECT id FROM t WHERE REGEXP_LIKE(tags, '^[wy]') LIMIT 99
SELECT id FROM t WHERE nums < -10 LIMIT 99
SELECT id FROM t WHERE rawInts = 1 LIMIT 99
SELECT id FROM t WHERE rawInts < 1 LIMIT 99
SELECT id FROM t WHERE i = '2' LIMIT 99
SELECT id FROM t WHERE i = 2.0 LIMIT 99
SELECT id FROM t WHERE i = 1.5 OR id = 1 LIMIT 99
SELECT id FROM t WHERE i > 1.5 LIMIT 99
SELECT id FROM t WHERE i <= -0.5 LIMIT 99
SELECT id FROM t WHERE i < 3000000000 LIMIT 99
SELECT id FROM t WHERE i <> 3000000000 LIMIT 99
SELECT id FROM t WHERE 2 < i LIMIT 99
SELECT id FROM t WHERE i IN ('2', '7') LIMIT 99
SELECT id FROM t WHERE f = 0.1 LIMIT 99
SELECT id FROM t WHERE f > 0.1 LIMIT 99
SELECT id FROM t WHERE f IN (0.1, 2) LIMIT 99
SELECT id FROM t WHERE d IN (2.5, 3) LIMIT 99
SELECT id FROM t WHERE s = 10 LIMIT 99
SELECT id FROM t WHERE s = 2.50 LIMIT 99
SELECT id FROM t WHERE s > 2 LIMIT 99
SELECT id FROM t WHERE b LIMIT 99
SELECT id FROM t WHERE b = 'true' LIMIT 99
SELECT id FROM t WHERE b = 1 LIMIT 99
SELECT id FROM t WHERE b = 'no' LIMIT 99
SELECT id FROM t WHERE ts >= '2024-03-10 07:00:00' LIMIT 99
SELECT id FROM t WHERE ts < 0 LIMIT 99
SELECT id FROM t WHERE ts = '1709164800123' LIMIT 99
SELECT id FROM t WHERE ts > '2024-11-03' LIMIT 99
SELECT id FROM t WHERE ts > fromDateTime('2024-03-01', 'yyyy-MM-dd') LIMIT 99
SELECT id FROM t WHERE ts < now() - 1000 LIMIT 99
SELECT id FROM t WHERE bin = 'AB' LIMIT 99
SELECT id FROM t WHERE price = 1.5 LIMIT 99
SELECT id FROM t WHERE price > 3.1249 LIMIT 99
SELECT id FROM t WHERE price IN (100, -0.25) LIMIT 99
SELECT id FROM t WHERE i > l LIMIT 99
SELECT id FROM t WHERE s > grp LIMIT 99
SELECT id FROM t WHERE i * 2 > d LIMIT 99
SELECT id FROM t WHERE s LIKE 'apache%' LIMIT 99
SELECT id FROM t WHERE s LIKE '%PINOT' LIMIT 99
SELECT id FROM t WHERE s LIKE 'a_b%' LIMIT 99
SELECT id FROM t WHERE s LIKE 'line_one' LIMIT 99
SELECT id FROM t WHERE s LIKE '%one' LIMIT 99
SELECT id FROM t WHERE s LIKE '100\%\_x' LIMIT 99
SELECT id FROM t WHERE s LIKE 'É%' LIMIT 99
SELECT id FROM t WHERE s LIKE '%' LIMIT 99
SELECT id FROM t WHERE raw LIKE 'apache%' LIMIT 99
SELECT id FROM t WHERE raw LIKE '%PINOT' LIMIT 99
SELECT id FROM t WHERE raw LIKE 'a_b%' LIMIT 99
SELECT id FROM t WHERE raw LIKE 'line_one' LIMIT 99
SELECT id FROM t WHERE raw LIKE '%one' LIMIT 99
SELECT id FROM t WHERE raw LIKE '100\%\_x' LIMIT 99
SELECT id FROM t WHERE raw LIKE 'É%' LIMIT 99
SELECT id FROM t WHERE raw LIKE '%' LIMIT 99
SELECT id FROM t WHERE s NOT LIKE '%a%' LIMIT 99
SELECT id FROM t WHERE REGEXP_LIKE(s, '^\w+$') LIMIT 99
SELECT id FROM t WHERE REGEXP_LIKE(raw, 'abc', 'i') LIMIT 99
SELECT id FROM t WHERE n IS NULL LIMIT 99
SELECT id FROM t WHERE n IS NOT NULL AND n > 4 LIMIT 99
SELECT id FROM t WHERE n < 0 LIMIT 99
SELECT id FROM t WHERE ns = 'null' LIMIT 99
SELECT id FROM t WHERE ints IS NULL LIMIT 99
SELECT id FROM t WHERE ARRAYLENGTH(tags) > 1 LIMIT 99
SELECT id FROM t WHERE "id" = 3 OR "dayText" = '2020-1-2' LIMIT 99
SELECT tags, COUNT(*), SUM(i), DISTINCTCOUNT(grp) FROM t GROUP BY tags LIMIT 99
SELECT tags, ints, COUNT(*) FROM t WHERE tags = 'x' GROUP BY tags, ints LIMIT 99
SELECT grp, ints, SUMMV(ints), MAX(d), PERCENTILE(d, 50) FROM t GROUP BY grp, ints LIMIT 99
SELECT rawInts, COUNT(*) FROM t GROUP BY rawInts LIMIT 99
SELECT VALUEIN(tags, 'x', 'y') AS tag, COUNT(*) FROM t GROUP BY tag LIMIT 99
SELECT tags, COUNT(*) AS n FROM t GROUP BY tags HAVING n > 2 AND tags <> 'y' ORDER BY n DESC, tags LIMIT 99
SELECT DISTINCT tags FROM t LIMIT 99
SELECT tags FROM t GROUP BY tags LIMIT 99
SELECT DATETRUNC('year', ms) AS ms, COUNT(*) FROM t GROUP BY ms ORDER BY ms LIMIT 99
SELECT n, COUNT(*) FROM t GROUP BY 1 ORDER BY 1 LIMIT 99
SELECT grp FROM t GROUP BY grp ORDER BY SUM(i) DESC LIMIT 99
SELECT grp, DISTINCTCOUNT(i) FROM t GROUP BY grp HAVING SUM(l) > 0 ORDER BY DISTINCTCOUNT(i) DESC, grp LIMIT 99
SELECT ToDateTime(ms, 'yyyy-MM'), COUNT(*) FROM t GROUP BY ToDateTime(ms, 'yyyy-MM') LIMIT 99
SELECT ToDateTime(ms, 'HH'), COUNT(*) FROM t GROUP BY 1 LIMIT 99
SELECT SUM(i), SUM(i) FROM t LIMIT 99
SELECT id FROM t ORDER BY id DESC LIMIT 2, 3
SELECT id FROM t ORDER BY id LIMIT 3 OFFSET 10
SELECT grp, COUNT(*) FROM t GROUP BY grp ORDER BY grp LIMIT 1, 2
SET enableNullHandling=true; SELECT id, n, ns, nm, ints, n + 1, length(ns), coalesce(n, nm), least(n, 5) FROM t LIMIT 99
SET enableNullHandling=true; SELECT COUNT(n), SUM(n), MIN(n), AVG(nm), DISTINCTCOUNT(ns), PERCENTILE(n, 50), SUMMV(ints), COUNTMV(tags) FROM t
SET enableNullHandling=true; SELECT SUM(i), MIN(i), AVG(i), MODE(i), PERCENTILE(i, 5), SUMPRECISION(i), COUNT(*) FROM t WHERE i = 99
SET enableNullHandling=true; SELECT id FROM t WHERE NOT n > 4 LIMIT 99
SET enableNullHandling=true; SELECT id FROM t WHERE tags <> 'x' LIMIT 99
SET enableNullHandling=true; SELECT ns, COUNT(*) FROM t GROUP BY ns ORDER BY ns
SET enableNullHandling=true; SELECT id, n FROM t ORDER BY n DESC, id LIMIT 6
SELECT COUNT(n) FROM t OPTION(timeoutMs=5000, enableNullHandling=true)
SET enableNullHandling=false; SELECT COUNT(n) FROM t OPTION(enableNullHandling=true)
SELECT MIN(unlisted), COUNT(*) FROM t WHERE unlisted < 0
