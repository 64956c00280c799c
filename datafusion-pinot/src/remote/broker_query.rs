//! `pinot_query(sql [, 'option=value'…])`: a broker's answer as a table.

use std::sync::{Arc, Mutex, PoisonError};

use chrono::{DateTime, Utc};
use datafusion::catalog::{MemTable, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::execution::SessionState;
use futures::TryStreamExt;
use pinot_client::{Broker, Query};

use super::wait;
use crate::PinotError;
use crate::session::{PINOT_QUERY, catalogs, text_arguments};

type Answers = Vec<(Vec<String>, Arc<dyn TableProvider>)>;

#[derive(Default)]
pub(crate) struct BrokerQuery {
    /// A statement is planned in several passes, which share the answers that were fetched for it.
    current: Mutex<(Option<DateTime<Utc>>, Answers)>,
}

/// The arguments can hold credentials.
impl std::fmt::Debug for BrokerQuery {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(PINOT_QUERY)
    }
}

fn fetch(sql: &str, options: &[(&str, &str)], mut broker: Option<Broker>) -> Result<MemTable, PinotError> {
    let (mut query, mut zone) = (Query::new(sql)?, None);
    for &(name, value) in options {
        let invalid = || PinotError::Invalid(format!("the option {name} of {PINOT_QUERY} does not take {value:?}"));
        match name {
            "url" => broker = Some(Broker::from_url(value)?),
            "time_zone" => zone = Some(value),
            "cursor_rows" => query = query.with_cursor(value.parse().map_err(|_| invalid())?),
            "allow_incomplete" if value.parse().map_err(|_| invalid())? => query = query.allowing_incomplete_results(),
            "allow_incomplete" => {}
            _ => query = query.with_option(name, value)?,
        }
    }
    let broker = match broker {
        None if std::env::var_os("PINOT_URL").is_none() => {
            return Err(PinotError::Invalid(format!(
                "{PINOT_QUERY} needs --broker, --controller, a 'url=…' option or PINOT_URL"
            )));
        }
        other => other.map_or_else(Broker::from_env, Ok)?,
    };
    let broker = zone.into_iter().fold(broker, Broker::with_time_zone);
    wait(async move {
        let rows = broker.execute(&query).await?;
        Ok(MemTable::try_new(rows.schema(), vec![rows.into_stream().try_collect().await?])?)
    })
}

impl TableFunctionImpl for BrokerQuery {
    fn call_with_args(&self, arguments: TableFunctionArgs<'_, '_>) -> Result<Arc<dyn TableProvider>> {
        let usage = || {
            plan_datafusion_err!("{PINOT_QUERY} takes SQL, then options such as 'enableNullHandling=true', all as text")
        };
        let texts = text_arguments(arguments.exprs()).ok_or_else(usage)?;
        let (sql, options) = texts.split_first().ok_or_else(usage)?;
        let options =
            options.iter().map(|option| option.split_once('=')).collect::<Option<Vec<_>>>().ok_or_else(usage)?;
        let started = arguments.session().execution_props().query_execution_start_time;
        let current = || {
            let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
            if started.is_none() || current.0 != started {
                *current = (started, Vec::new());
            }
            current
        };
        if let Some((_, table)) = current().1.iter().find(|(known, _)| *known == texts) {
            return Ok(Arc::clone(table));
        }
        let state = arguments.session().as_any().downcast_ref::<SessionState>();
        let broker = state.and_then(|state| {
            catalogs(&**state.catalog_list()).find_map(|catalog| catalog.discovery().network.broker.clone())
        });
        let table: Arc<dyn TableProvider> = Arc::new(fetch(sql, &options, broker)?);
        current().1.push((texts.clone(), Arc::clone(&table)));
        Ok(table)
    }
}
