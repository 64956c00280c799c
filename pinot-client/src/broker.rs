use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::connection::Connection;
use crate::error::{Error, Result};

/// A cluster's brokers. A query goes to the first that can be reached.
#[derive(Debug, Clone)]
pub struct Broker {
    connections: Vec<Connection>,
}

/// A complete result. Cells stay JSON text, so that no long or decimal is rounded.
#[derive(Debug, Default, Deserialize)]
pub struct QueryResult {
    /// The cells of each row.
    pub rows: Vec<Vec<Box<RawValue>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    result_table: Option<QueryResult>,
    exceptions: Vec<Exception>,
    #[serde(default)]
    partial_result: bool,
    #[serde(default)]
    num_groups_limit_reached: bool,
    #[serde(default)]
    groups_trimmed: bool,
    #[serde(default)]
    num_servers_queried: u32,
    #[serde(default)]
    num_servers_responded: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Exception {
    error_code: i32,
    message: String,
}

impl Reply {
    fn into_result(self) -> Result<QueryResult> {
        if let Some(Exception { error_code, message }) = self.exceptions.first() {
            return Err(Error::Query(format!(
                "code {error_code}: {}",
                message.lines().take(2).collect::<Vec<_>>().join(" ")
            )));
        }
        if self.partial_result
            || self.num_groups_limit_reached
            || self.groups_trimmed
            || self.num_servers_responded < self.num_servers_queried
        {
            return Err(Error::Query("the result is incomplete".into()));
        }
        Ok(self.result_table.unwrap_or_default())
    }
}

impl Broker {
    /// No call is made until one is needed.
    pub fn new(connections: Vec<Connection>) -> Self {
        Self { connections }
    }

    /// Runs `sql` on the single-stage engine, with `options` such as `skipUpsert=true`.
    ///
    /// A failed, partial or trimmed result is an error. A query needs its own LIMIT to get more than 10 rows.
    pub async fn query(&self, sql: &str, options: &[&str]) -> Result<QueryResult> {
        let mut failure = Error::Invalid("no broker is online".into());
        for connection in &self.connections {
            let options = format!("{};timeoutMs={}", options.join(";"), connection.timeout().as_millis());
            let body = json!({"sql": sql, "queryOptions": options.trim_start_matches(';')});
            match connection.call::<Reply>("/query/sql", Some(&body)).await {
                Err(error) if error.is_passing() => failure = error,
                reply => return reply?.into_result(),
            }
        }
        Err(failure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_or_incomplete_result_is_an_error_despite_its_rows() {
        let result = |rest: &str| {
            serde_json::from_str::<Reply>(&format!(r#"{{"resultTable": {{"rows": [[1.10]]}}, {rest}}}"#))
                .unwrap()
                .into_result()
        };
        assert_eq!(result(r#""exceptions": []"#).unwrap().rows[0][0].get(), "1.10");
        for rest in [
            r#""exceptions": [{"errorCode": 235, "message": "segment missing"}]"#,
            r#""exceptions": [], "partialResult": true"#,
            r#""exceptions": [], "numServersQueried": 2, "numServersResponded": 1"#,
        ] {
            assert!(result(rest).is_err(), "{rest}");
        }
    }
}
