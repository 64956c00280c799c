"""Each of Pinot's functions on raw columns, with DuckDB's way to the same answer. Other spellings are left out."""

TIME = "epoch_ms(ms)"
LOCAL = "timezone('Europe/Paris', to_timestamp(ms / 1000))"
MILLIS = "'1:MILLISECONDS:EPOCH'"
UNITS = {"Seconds": 1000, "Minutes": 60_000, "Hours": 3_600_000, "Days": 86_400_000}
FIELDS = ["year", "quarter", "month", "week", "dayOfYear", "day", "hour", "minute", "second"]
SAME_MATH = ["abs", "ceil", "floor", "ln", "log2", "log10", "sqrt", "exp", "sign", "sin", "cos", "tan", "cot", "asin"]
SAME_MATH += ["acos", "atan", "sinh", "cosh", "tanh", "degrees", "radians"]
SAME_TEXT = ["length(note)", "lower(note)", "upper(note)", "reverse(note)", "ltrim(note)", "rtrim(note)"]
SAME_TEXT += ["left(note, 9)", "right(note, 9)", "substring(note, 7, 20)", "lpad(note, 50, '.')", "rpad(note, 50, '.')"]
SAME_TEXT += ["replace(note, 'day', 'night')", "repeat(note, 2)", "concat(note, stamp)", "contains(note, '99')"]

SCALARS = {
    "Time": {
        f"DATETIMECONVERT(ms, {MILLIS}, {MILLIS}, '15:MINUTES')": "ms // 900000 * 900000",
        f"DATETIMECONVERT(ms, {MILLIS}, '1:DAYS:SIMPLE_DATE_FORMAT:yyyy-MM-dd tz(Europe/Paris)', '1:DAYS')": (
            f"strftime({LOCAL}, '%Y-%m-%d')"
        ),
        "DATETRUNC('month', ms)": f"epoch_ms(date_trunc('month', {TIME}))",
        "TIMECONVERT(ms, 'MILLISECONDS', 'HOURS')": "ms // 3600000",
        **{f"ToEpoch{unit}(ms)": f"ms // {size}" for unit, size in UNITS.items()},
        "ToEpochMinutesRounded(ms, 5)": "ms // 300000 * 5",
        "ToEpochHoursBucket(ms, 6)": "ms // 21600000",
        "FromEpochSeconds(ms)": "ms * 1000",
        "ToDateTime(ms, 'yyyy-MM-dd HH:mm:ss')": f"strftime({TIME}, '%Y-%m-%d %H:%M:%S')",
        "FromDateTime(stamp, 'yyyy-MM-dd HH:mm:ss')": "epoch_ms(strptime(stamp, '%Y-%m-%d %H:%M:%S'))",
        **{f"{field}(ms)": f"{field}({TIME})" for field in FIELDS},
        "yearOfWeek(ms)": f"isoyear({TIME})",
        "dayOfWeek(ms)": f"isodow({TIME})",
        "millisecond(ms)": "ms % 1000",
        "hour(ms, 'Europe/Paris')": f"hour({LOCAL})",
        "dateAdd('MONTH', 1, ms)": f"epoch_ms({TIME} + INTERVAL 1 MONTH)",
        "dateDiff('DAY', 0, ms)": "ms // 86400000",
    },
    "JSON": {
        "JSON_EXTRACT_SCALAR(doc, '$.sku', 'STRING')": "doc ->> '$.sku'",
        "JSON_EXTRACT_SCALAR(doc, '$.size.w', 'INT')": "(doc ->> '$.size.w')::INT",
        "JSONPATHSTRING(doc, '$.colours[1]')": "doc ->> '$.colours[1]'",
        "JSONPATHLONG(doc, '$.size.w')": "(doc ->> '$.size.w')::BIGINT",
        "JSONPATHDOUBLE(doc, '$.size.kg')": "(doc ->> '$.size.kg')::DOUBLE",
        "JSONPATHEXISTS(doc, '$.gift')": "json_exists(doc, '$.gift')",
        "ARRAYLENGTH(JSONPATHARRAY(doc, '$.colours'))": "len(doc ->> '$.colours[*]')",
        """JSON_MATCH(doc, '"$.sku" = ''s7''')""": "(doc ->> '$.sku') = 's7'",
        """JSON_MATCH(doc, '"$.size.w" > 80')""": "(doc ->> '$.size.w')::INT > 80",
    },
    "Text": {
        **{call: call for call in SAME_TEXT},
        "substr(note, 6, 20)": "note[7:20]",
        "strpos(note, 'day')": "strpos(note, 'day') - 1",
        "splitPart(note, ' ', 3)": "split_part(note, ' ', 4)",
        "ARRAYLENGTH(split(note, ' '))": "len(split(note, ' '))",
        "startsWith(note, 'order 1')": "starts_with(note, 'order 1')",
        "endsWith(note, '7')": "ends_with(note, '7')",
        "regexpExtract(note, 'Shop-([0-9]+)', 1)": "regexp_extract(note, 'Shop-([0-9]+)', 1)",
        "regexpReplace(note, '[0-9]+', 'N')": "regexp_replace(note, '[0-9]+', 'N', 'g')",
        "REGEXP_LIKE(note, 'p-9[0-9] ')": "regexp_matches(note, 'p-9[0-9] ')",
    },
    "Number and list": {
        **{f"{name}(x)": f"{name}(x)" for name in SAME_MATH},
        **{
            f"{name}(x, ms)": f"x {sign} ms" for name, sign in {"add": "+", "sub": "-", "mult": "*", "div": "/"}.items()
        },
        "mod(ms, 7)": "ms % 7",
        "power(x, 1.5)": "power(x, 1.5)",
        "round(ms, 1000)": "ms // 1000 * 1000",
        "roundDecimal(x, 2)": "round(x, 2)",
        "truncate(x, 2)": "trunc(x, 2)",
        "least(id, ms)": "least(id, ms)",
        "greatest(id, ms)": "greatest(id, ms)",
        "coalesce(x, 1)": "coalesce(x, 1)",
        "ARRAYLENGTH(ns)": "len(ns)",
        "ARRAYLENGTH(VALUEIN(ns, 1, 2))": "len(list_filter(ns, lambda v: v IN (1, 2)))",
    },
}

AGGREGATES = {
    **{f"{name}(x)": f"{name}(x)" for name in ["SUM", "MIN", "MAX", "AVG"]},
    "MINMAXRANGE(x)": "max(x) - min(x)",
    **{f"DISTINCTCOUNT{kind}(note)": "count(DISTINCT note)" for kind in ["", "HLL"]},
    "DISTINCTCOUNTBITMAP(n)": "count(DISTINCT n)",
    "DISTINCTSUM(x)": "sum(DISTINCT x)",
    "DISTINCTAVG(x)": "avg(DISTINCT x)",
    "SUMPRECISION(price)": "sum(price)",
    "PERCENTILE(x, 90)": "quantile_disc(x, 0.9)",
    "PERCENTILETDIGEST(x, 90)": "approx_quantile(x, 0.9)",
    "MODE(least(x, 0.5))": "mode(least(x, 0.5))",
    "FIRSTWITHTIME(note, id, 'STRING')": "arg_min(note, id)",
    "LASTWITHTIME(x, id, 'DOUBLE')": "arg_max(x, id)",
    "COUNTMV(ns)": "sum(len(ns))",
    "SUMMV(ns)": "sum(list_sum(ns))",
    "MINMV(ns)": "min(list_min(ns))",
    "MAXMV(ns)": "max(list_max(ns))",
    "AVGMV(ns)": "sum(list_sum(ns)) / sum(len(ns))",
    "DISTINCTCOUNTMV(tags)": "(SELECT count(DISTINCT tag) FROM (SELECT unnest(tags) AS tag FROM things)), count(*)",
}
