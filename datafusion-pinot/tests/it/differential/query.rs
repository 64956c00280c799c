//! A generated query, and its SQL for the product and for the judge.

#[derive(Default)]
pub struct Output {
    pub call: String,
    pub filter: String,
    /// For a SUM of integers, the same in decimals, since DataFusion's own wraps around.
    pub exact_sum: Option<String>,
    pub aggregates_floats: bool,
}

/// A clause that it lacks is empty.
#[derive(Default)]
pub struct Query {
    pub outputs: Vec<Output>,
    /// How many of the first outputs it is grouped by.
    pub group_keys: usize,
    pub join: String,
    pub filter: String,
    pub order: Vec<String>,
    pub sorts_floats: bool,
    pub limit: String,
    pub offset: String,
}

impl Output {
    pub fn new(call: String) -> Self {
        Self { call, ..Self::default() }
    }

    fn sql(&self) -> String {
        format!("{} {}", self.call, self.filter)
    }

    fn exact_sql(&self) -> Option<String> {
        self.exact_sum.as_ref().map(|sum| format!("{sum} {}", self.filter))
    }
}

impl Query {
    pub fn sql(&self, table: &str) -> String {
        self.sorted(&self.select(table, Output::sql))
    }

    /// A sum that does not fit a LONG is NULL here, so that no wrapped sum can match it.
    pub fn judges_sql(&self, table: &str) -> String {
        self.sorted(&self.select(table, |output| match output.exact_sql() {
            Some(sum) => format!("TRY_CAST({sum} AS BIGINT)"),
            None => output.sql(),
        }))
    }

    /// The groups that have a sum which does not fit a LONG, whether or not the limit keeps them. `None` with no sums.
    pub fn overflows_sql(&self, table: &str) -> Option<String> {
        let mut tests = Vec::new();
        for (index, output) in self.outputs.iter().enumerate() {
            if output.exact_sum.is_some() {
                tests.push(format!("(c{index} IS NOT NULL AND TRY_CAST(c{index} AS BIGINT) IS NULL)"));
            }
        }
        let groups = self.select(table, |output| output.exact_sql().unwrap_or_else(|| output.sql()));
        (!tests.is_empty()).then(|| format!("SELECT 1 FROM ({groups}) WHERE {}", tests.join(" OR ")))
    }

    fn select(&self, table: &str, spell: impl Fn(&Output) -> String) -> String {
        let outputs: Vec<String> =
            self.outputs.iter().enumerate().map(|(index, output)| format!("{} AS c{index}", spell(output))).collect();
        let mut sql = format!("SELECT {} FROM {table} {} {}", outputs.join(", "), self.join, self.filter);
        if self.group_keys > 0 {
            let positions: Vec<String> = (1..=self.group_keys).map(|position| position.to_string()).collect();
            sql += &format!(" GROUP BY {}", positions.join(", "));
        }
        sql
    }

    fn sorted(&self, select: &str) -> String {
        if self.order.is_empty() {
            return select.to_owned();
        }
        format!("{select} ORDER BY {} {} {}", self.order.join(", "), self.limit, self.offset)
    }
}
