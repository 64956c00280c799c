SELECT id, DATETIMECONVERT(ms, '1:MILLISECONDS:EPOCH', '1:MILLISECONDS:EPOCH', '15:MINUTES') FROM t LIMIT 99
SELECT id, DATETIMECONVERT(ms, '1:MILLISECONDS:EPOCH', '1:DAYS:EPOCH', '1:DAYS') FROM t LIMIT 99
SELECT id, DATETIMECONVERT(ms, '1:MILLISECONDS:EPOCH', '5:MINUTES:EPOCH', '1:HOURS') FROM t LIMIT 99
SELECT id, DATETIMECONVERT(ms, '1:MILLISECONDS:EPOCH', '1:WEEKS:EPOCH', '1:DAYS') FROM t LIMIT 99
SELECT id, DATETIMECONVERT(ms, '1:MILLISECONDS:EPOCH', '1:MONTHS:EPOCH', '1:HOURS') FROM t LIMIT 99
SELECT id, DATETIMECONVERT(ms, '1:MILLISECONDS:EPOCH', '1:YEARS:EPOCH', '1:DAYS') FROM t LIMIT 99
SELECT id, DATETIMECONVERT(ms, '1:MILLISECONDS:EPOCH', 'EPOCH|SECONDS', 'HOURS|6') FROM t LIMIT 99
SELECT id, DATETIMECONVERT(ms, '1:MILLISECONDS:EPOCH', '1:MILLISECONDS:TIMESTAMP', '1:HOURS') FROM t LIMIT 99
SELECT id, DATETIMECONVERT(ms, '1:MILLISECONDS:EPOCH', '1:DAYS:SIMPLE_DATE_FORMAT:yyyyMMdd', '7:DAYS') FROM t LIMIT 99
SELECT id, DATETIMECONVERT(ms, '1:MILLISECONDS:EPOCH', '1:HOURS:SIMPLE_DATE_FORMAT:yyyy-MM-dd HH:mm Z tz(America/New_York)', '1:HOURS') FROM t LIMIT 99
SELECT id, DATETIMECONVERT(ms, '1:MILLISECONDS:EPOCH', 'SIMPLE_DATE_FORMAT|yyyy-MM-dd HH:mm|PST', '90:MINUTES') FROM t LIMIT 99
SELECT id, DATETIMECONVERT(ms, '1:MILLISECONDS:EPOCH', 'SIMPLE_DATE_FORMAT|yyyy-MM-dd HH|GMT+05:30', '5:HOURS') FROM t LIMIT 99
SELECT id, DATETIMECONVERT(ms, '1:MILLISECONDS:EPOCH', '1:MILLISECONDS:EPOCH', '1:DAYS', 'America/New_York'), DATETIMECONVERT(ms, '1:MILLISECONDS:EPOCH', '1:HOURS:EPOCH', '1:HOURS', 'America/New_York') FROM t LIMIT 99
SELECT id, DATETIMECONVERT(ms, '1:MILLISECONDS:EPOCH', '1:MILLISECONDS:EPOCH', '1:DAYS', 'America/Sao_Paulo') FROM t LIMIT 99
SELECT id, DATETIMECONVERT(dayText, '1:DAYS:SIMPLE_DATE_FORMAT:yyyy-MM-dd', '1:SECONDS:EPOCH', '1:DAYS'), DATETIMECONVERT(dayText, 'SIMPLE_DATE_FORMAT', 'SIMPLE_DATE_FORMAT|dd/MM/yy', 'DAYS') FROM t LIMIT 99
SELECT id, DATETIMECONVERT(id, '5:HOURS:EPOCH', '1:MINUTES:EPOCH', '1:DAYS'), DATETIMECONVERT(ts, 'TIMESTAMP', 'EPOCH|HOURS', 'HOURS') FROM t LIMIT 99
SELECT id, DATETRUNC('millisecond', ms), DATETRUNC('second', ms), DATETRUNC('minute', ms), DATETRUNC('hour', ms), DATETRUNC('day', ms), DATETRUNC('week', ms), DATETRUNC('month', ms), DATETRUNC('quarter', ms), DATETRUNC('year', ms) FROM t LIMIT 99
SELECT id, DATETRUNC('millisecond', ms, 'MILLISECONDS', 'America/New_York'), DATETRUNC('second', ms, 'MILLISECONDS', 'America/New_York'), DATETRUNC('minute', ms, 'MILLISECONDS', 'America/New_York'), DATETRUNC('hour', ms, 'MILLISECONDS', 'America/New_York'), DATETRUNC('day', ms, 'MILLISECONDS', 'America/New_York'), DATETRUNC('week', ms, 'MILLISECONDS', 'America/New_York'), DATETRUNC('month', ms, 'MILLISECONDS', 'America/New_York'), DATETRUNC('quarter', ms, 'MILLISECONDS', 'America/New_York'), DATETRUNC('year', ms, 'MILLISECONDS', 'America/New_York') FROM t LIMIT 99
SELECT id, DATETRUNC('millisecond', ms, 'MILLISECONDS', 'America/Sao_Paulo', 'SECONDS'), DATETRUNC('second', ms, 'MILLISECONDS', 'America/Sao_Paulo', 'SECONDS'), DATETRUNC('minute', ms, 'MILLISECONDS', 'America/Sao_Paulo', 'SECONDS'), DATETRUNC('hour', ms, 'MILLISECONDS', 'America/Sao_Paulo', 'SECONDS'), DATETRUNC('day', ms, 'MILLISECONDS', 'America/Sao_Paulo', 'SECONDS'), DATETRUNC('week', ms, 'MILLISECONDS', 'America/Sao_Paulo', 'SECONDS'), DATETRUNC('month', ms, 'MILLISECONDS', 'America/Sao_Paulo', 'SECONDS'), DATETRUNC('quarter', ms, 'MILLISECONDS', 'America/Sao_Paulo', 'SECONDS'), DATETRUNC('year', ms, 'MILLISECONDS', 'America/Sao_Paulo', 'SECONDS') FROM t LIMIT 99
SELECT id, DATETRUNC('millisecond', ms, 'MILLISECONDS', '+05:30'), DATETRUNC('second', ms, 'MILLISECONDS', '+05:30'), DATETRUNC('minute', ms, 'MILLISECONDS', '+05:30'), DATETRUNC('hour', ms, 'MILLISECONDS', '+05:30'), DATETRUNC('day', ms, 'MILLISECONDS', '+05:30'), DATETRUNC('week', ms, 'MILLISECONDS', '+05:30'), DATETRUNC('month', ms, 'MILLISECONDS', '+05:30'), DATETRUNC('quarter', ms, 'MILLISECONDS', '+05:30'), DATETRUNC('year', ms, 'MILLISECONDS', '+05:30') FROM t LIMIT 99
SELECT id, DATETRUNC('DAY', l, 'SECONDS') FROM t LIMIT 99
SELECT id, TIMECONVERT(ms, 'MILLISECONDS', 'NANOSECONDS'), TIMECONVERT(ms, 'MILLISECONDS', 'SECONDS'), TIMECONVERT(ms, 'MILLISECONDS', 'HOURS'), TIMECONVERT(ms, 'MILLISECONDS', 'DAYS'), TIMECONVERT(ms, 'MILLISECONDS', 'WEEKS'), TIMECONVERT(ms, 'MILLISECONDS', 'MONTHS'), TIMECONVERT(ms, 'MILLISECONDS', 'YEARS') FROM t LIMIT 99
SELECT id, ToEpochSeconds(ms), ToEpochSecondsRounded(ms, 10), ToEpochSecondsBucket(ms, 10), FromEpochSeconds(l), FromEpochSecondsBucket(i, 3) FROM t LIMIT 99
SELECT id, ToEpochMinutes(ms), ToEpochMinutesRounded(ms, 10), ToEpochMinutesBucket(ms, 10), FromEpochMinutes(l), FromEpochMinutesBucket(i, 3) FROM t LIMIT 99
SELECT id, ToEpochHours(ms), ToEpochHoursRounded(ms, 10), ToEpochHoursBucket(ms, 10), FromEpochHours(l), FromEpochHoursBucket(i, 3) FROM t LIMIT 99
SELECT id, ToEpochDays(ms), ToEpochDaysRounded(ms, 10), ToEpochDaysBucket(ms, 10), FromEpochDays(l), FromEpochDaysBucket(i, 3) FROM t LIMIT 99
SELECT id, ToDateTime(ms, 'yyyy-MM-dd''T''HH:mm:ss.SSS') FROM t LIMIT 99
SELECT id, ToDateTime(ms, 'yyyy-MM-dd HH:mm ZZ ZZZ', 'America/New_York') FROM t LIMIT 99
SELECT id, ToDateTime(ms, 'EEE EEEE MMM MMMM yy xxxx-ww-e DDD h K k a S SSSSSS') FROM t LIMIT 99
SELECT id, FromDateTime(dayText, 'yyyy-MM-dd'), FromDateTime(dayText, 'yyyy-MM-dd', 'America/New_York'), FromDateTime(s, 'yyyy-MM-dd', 'UTC', -1) FROM t LIMIT 99
SELECT id, FromDateTime('2024-11-03 01:30', 'yyyy-MM-dd HH:mm', 'America/New_York') FROM t LIMIT 99
SELECT id, FromDateTime('20240229', 'yyyyMMdd', 'America/New_York') FROM t LIMIT 99
SELECT id, FromDateTime('02-29', 'MM-dd', 'America/New_York') FROM t LIMIT 99
SELECT id, FromDateTime('12:05 pm', 'hh:mm a', 'America/New_York') FROM t LIMIT 99
SELECT id, FromDateTime('2024-01-02 03:04:05.6+05:30', 'yyyy-MM-dd HH:mm:ss.SSSZ', 'America/New_York') FROM t LIMIT 99
SELECT id, FromDateTime('2 Mar 1961', 'd MMM yyyy', 'America/New_York') FROM t LIMIT 99
SELECT id, FromDateTime('2021-060', 'yyyy-DDD', 'America/New_York') FROM t LIMIT 99
SELECT id, year(ms), yearOfWeek(ms), quarter(ms), month(ms), week(ms), dayOfYear(ms), day(ms), dayOfWeek(ms), hour(ms), minute(ms), second(ms), millisecond(ms) FROM t LIMIT 99
SELECT id, year(ms, 'America/New_York'), yearOfWeek(ms, 'America/New_York'), quarter(ms, 'America/New_York'), month(ms, 'America/New_York'), week(ms, 'America/New_York'), dayOfYear(ms, 'America/New_York'), day(ms, 'America/New_York'), dayOfWeek(ms, 'America/New_York'), hour(ms, 'America/New_York'), minute(ms, 'America/New_York'), second(ms, 'America/New_York'), millisecond(ms, 'America/New_York') FROM t LIMIT 99
SELECT id, dateAdd('month', i % 20, ms), dateAdd('hour', 3, ms), dateDiff('month', 1706659200000, ms), dateDiff('day', 0, ms), fromTimestamp(ts) FROM t LIMIT 99
SELECT id, JSON_EXTRACT_SCALAR(doc, '$.a', 'INT', -1), JSON_EXTRACT_SCALAR(doc, '$.a', 'LONG', 0), JSON_EXTRACT_SCALAR(doc, '$.a', 'DOUBLE', 0.5), JSON_EXTRACT_SCALAR(doc, '$.a', 'STRING', 'none') FROM t LIMIT 99
SELECT id, JSON_EXTRACT_SCALAR(doc, '$.s', 'STRING', 'none') FROM t LIMIT 99
SELECT id, JSON_EXTRACT_SCALAR(doc, '$.o', 'STRING', 'none') FROM t LIMIT 99
SELECT id, JSON_EXTRACT_SCALAR(doc, '$.o.x', 'STRING', 'none') FROM t LIMIT 99
SELECT id, JSON_EXTRACT_SCALAR(doc, '$.o.y[1]', 'STRING', 'none') FROM t LIMIT 99
SELECT id, JSON_EXTRACT_SCALAR(doc, '$.r[-1].k', 'STRING', 'none') FROM t LIMIT 99
SELECT id, JSON_EXTRACT_SCALAR(doc, '$.r[*].v', 'STRING', 'none') FROM t LIMIT 99
SELECT id, JSON_EXTRACT_SCALAR(doc, '$[0].a', 'STRING', 'none') FROM t LIMIT 99
SELECT id, JSON_EXTRACT_SCALAR(doc, '$.t', 'STRING', 'none') FROM t LIMIT 99
SELECT id, JSON_EXTRACT_SCALAR(doc, '$[''a.b'']', 'STRING', 'none') FROM t LIMIT 99
SELECT id, JSON_EXTRACT_SCALAR(doc, '$.missing.deeper', 'STRING', 'none') FROM t LIMIT 99
SELECT id, JSON_EXTRACT_SCALAR(s, '$.a', 'FLOAT', 1), JSON_EXTRACT_SCALAR(doc, '$.w', 'STRING_ARRAY'), JSON_EXTRACT_SCALAR(doc, '$.r[*].v', 'INT_ARRAY') FROM t LIMIT 99
SELECT id, JSONPATHSTRING('{"a": {"b": 1.50}}', '$.a'), JSONPATHSTRING('{"a": 1}', '$.z', 'd'), JSONPATHSTRING('{"a": "x"}', '$.a') FROM t LIMIT 99
SELECT id, JSONPATHLONG('{"a": 2.7}', '$.a'), JSONPATHLONG('{"a": "x"}', '$.a', 4), JSONPATHLONG('{}', '$.a'), JSONPATHDOUBLE('{"a": "2.5"}', '$.a'), JSONPATHDOUBLE('{}', '$.a', 1.5) FROM t LIMIT 99
SELECT id, JSONPATHEXISTS('{"a": 1}', '$.a'), JSONPATHEXISTS('{"a": null}', '$.a') FROM t LIMIT 99
SELECT id, ARRAYLENGTH(tags), VALUEIN(tags, 'x', 'w'), VALUEIN(ints, 2, 10) FROM t LIMIT 99
SELECT id, add(i, l, 0.1), sub(i, d), mult(i, f, 3), div(i, l), mod(l, 4), ceiling(d) FROM t LIMIT 99
SELECT id, roundDecimal(d), roundDecimal(d, 2), roundDecimal(d, 0), roundDecimal(d, -1), truncate(d), truncate(d, 2) FROM t LIMIT 99
SELECT id, split(s, ','), regexpExtract(s, '([a-z])(\w)', 2, 'no') FROM t LIMIT 99
SELECT id FROM t WHERE JSON_MATCH(doc, '"$.a" = 1') LIMIT 99
SELECT id FROM t WHERE JSON_MATCH(doc, '"$.a" = 12') LIMIT 99
SELECT id FROM t WHERE JSON_MATCH(doc, '"$.a" <> 1') LIMIT 99
SELECT id FROM t WHERE JSON_MATCH(doc, '"$.a" IN (2.75, -7)') LIMIT 99
SELECT id FROM t WHERE JSON_MATCH(doc, '"$.a" NOT IN (1)') LIMIT 99
SELECT id FROM t WHERE JSON_MATCH(doc, '"$.a" > 1.5') LIMIT 99
SELECT id FROM t WHERE JSON_MATCH(doc, '"$.a" BETWEEN -7 AND 1') LIMIT 99
SELECT id FROM t WHERE JSON_MATCH(doc, '"$.s" IS NULL') LIMIT 99
SELECT id FROM t WHERE JSON_MATCH(doc, '"$.s" IS NOT NULL') LIMIT 99
SELECT id FROM t WHERE JSON_MATCH(doc, '"$.o" IS NOT NULL') LIMIT 99
SELECT id FROM t WHERE JSON_MATCH(doc, '"$.o.x" = 100.0') LIMIT 99
SELECT id FROM t WHERE JSON_MATCH(doc, '"$.t"') LIMIT 99
SELECT id FROM t WHERE JSON_MATCH(doc, '"$.r[*].k" = ''a'' AND "$.r[*].v" = 2') LIMIT 99
SELECT id FROM t WHERE JSON_MATCH(doc, '"$.r[0].k" = ''a'' AND "$.o.y[*]" = 2') LIMIT 99
SELECT id FROM t WHERE JSON_MATCH(doc, '"$.r[1].v" = 2 OR "$.w[*]" = ''z''') LIMIT 99
SELECT id FROM t WHERE JSON_MATCH(doc, '"$[*].a" = 4') LIMIT 99
SELECT id FROM t WHERE JSON_MATCH(doc, '"$.a.b" = 5') LIMIT 99
SELECT id FROM t WHERE JSON_MATCH(doc, 'REGEXP_LIKE("$.s", ''H.l+o'')') LIMIT 99
SELECT id FROM t WHERE JSON_MATCH(doc, '"$.s" > ''I''') LIMIT 99
SELECT id FROM t WHERE ms < ago('P1DT2H') AND ms > ago('P20000D') LIMIT 99
SELECT DISTINCTCOUNT(i), DISTINCTCOUNT(s), DISTINCTCOUNT(d), DISTINCTCOUNTBITMAP(i), DISTINCTCOUNTBITMAP(l), DISTINCTCOUNTBITMAP(s), DISTINCTCOUNTHLL(grp) FROM t
SELECT grp, DISTINCTCOUNT(i), DISTINCTCOUNT(s), DISTINCTCOUNT(d), DISTINCTCOUNTBITMAP(i), DISTINCTCOUNTBITMAP(l), DISTINCTCOUNTBITMAP(s), DISTINCTCOUNTHLL(grp) FROM t GROUP BY grp
SELECT PERCENTILE(d, 0), PERCENTILE(i, 50), PERCENTILE(l, 99.9), PERCENTILE(f, 100) FROM t
SELECT grp, PERCENTILE(d, 0), PERCENTILE(i, 50), PERCENTILE(l, 99.9), PERCENTILE(f, 100) FROM t GROUP BY grp
SELECT MODE(i), MODE(d, 'MAX'), MODE(l, 'AVG'), MINMAXRANGE(i), DISTINCTSUM(i), DISTINCTAVG(l) FROM t
SELECT grp, MODE(i), MODE(d, 'MAX'), MODE(l, 'AVG'), MINMAXRANGE(i), DISTINCTSUM(i), DISTINCTAVG(l) FROM t GROUP BY grp
SELECT SUMPRECISION(l), SUMPRECISION(price), SUMPRECISION(d, 4), SUMPRECISION(price, 2, 3) FROM t
SELECT grp, SUMPRECISION(l), SUMPRECISION(price), SUMPRECISION(d, 4), SUMPRECISION(price, 2, 3) FROM t GROUP BY grp
SELECT FIRSTWITHTIME(s, ms, 'STRING'), LASTWITHTIME(i, ts, 'LONG'), LASTWITHTIME(d, i, 'DOUBLE'), FIRSTWITHTIME(b, l, 'BOOLEAN'), FIRSTWITHTIME(id, i, 'INT') FROM t
SELECT grp, FIRSTWITHTIME(s, ms, 'STRING'), LASTWITHTIME(i, ts, 'LONG'), LASTWITHTIME(d, i, 'DOUBLE'), FIRSTWITHTIME(b, l, 'BOOLEAN'), FIRSTWITHTIME(id, i, 'INT') FROM t GROUP BY grp
SELECT COUNTMV(tags), SUMMV(ints), MINMV(nums), MAXMV(ints), AVGMV(nums), MINMAXRANGEMV(nums) FROM t
SELECT grp, COUNTMV(tags), SUMMV(ints), MINMV(nums), MAXMV(ints), AVGMV(nums), MINMAXRANGEMV(nums) FROM t GROUP BY grp
SELECT DISTINCTCOUNTMV(tags), DISTINCTCOUNTBITMAPMV(tags), DISTINCTCOUNTHLLMV(ints), PERCENTILEMV(nums, 50) FROM t
SELECT grp, DISTINCTCOUNTMV(tags), DISTINCTCOUNTBITMAPMV(tags), DISTINCTCOUNTHLLMV(ints), PERCENTILEMV(nums, 50) FROM t GROUP BY grp
SELECT PERCENTILETDIGEST(i - i + 3, 50), PERCENTILEEST(i - i + 3, 90) FROM t
SELECT grp, PERCENTILETDIGEST(i - i + 3, 50), PERCENTILEEST(i - i + 3, 90) FROM t GROUP BY grp
