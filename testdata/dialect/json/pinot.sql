SELECT id FROM t WHERE JSON_MATCH(doc, '"$.shown" = 1 OR "$.hidden" = 1')
SELECT COUNT(*) FILTER (WHERE JSON_MATCH(doc, '"$.hidden" = 1')), COUNT(*) FILTER (WHERE JSON_MATCH(doc, '"$.shown" = 1')) FROM t
SELECT COUNT(*) FROM t WHERE JSON_MATCH(doc, '"$.hidden" = 1')
SELECT id FROM t WHERE NOT (JSON_MATCH(doc, '"$.hidden" = 1') OR id > 5)
