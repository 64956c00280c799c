//! What [`install`] adds to a context.

use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;

use super::rules::{self, KeepDistinctCounts, PinotPushdown, YieldInJoins};
use super::sink::AbandonFailedWrites;
use super::{PinotSession, sql_setup};
use crate::functions::{self, ExpandFunctions};

/// Installs aggregate and top-rows pushdown, Pinot's functions, `STORED AS PINOT` and the table functions on `context`, and returns a session
/// whose SQL also ignores the case of Pinot's column names.
///
/// ```
/// use std::sync::Arc;
///
/// use datafusion::prelude::SessionContext;
/// use datafusion_pinot::PinotCatalog;
///
/// #[tokio::main]
/// async fn main() -> datafusion::error::Result<()> {
/// #   std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))?;
///     let context = SessionContext::new();
///     context.register_catalog("pinot", Arc::new(PinotCatalog::new("testdata")?));
///     let session = datafusion_pinot::install(&context);
///     session.sql("SELECT teamID, SUM(hits) FROM pinot.default.baseballStats GROUP BY teamID").await?.show().await
/// }
/// ```
pub fn install(context: &SessionContext) -> PinotSession {
    let shared = context.state_ref();
    let mut state = shared.write();
    if !is_installed(&state) {
        let mut physical = state.physical_optimizers().to_vec();
        let before_exchanges = physical.iter().position(|rule| rule.name() == "EnsureRequirements").unwrap_or(0);
        physical.insert(before_exchanges, Arc::new(PinotPushdown { moves_aggregates: true }));
        physical.push(Arc::new(YieldInJoins));
        physical.push(Arc::new(AbandonFailedWrites));
        let logical = state.optimizers().iter().cloned().map(|rule| match rule.name() {
            "single_distinct_aggregation_to_group_by" => Arc::new(KeepDistinctCounts(rule)),
            _ => rule,
        });
        let builder =
            SessionStateBuilder::new_from_existing(state.clone()).with_session_id(state.session_id().to_owned());
        *state = builder.with_optimizer_rules(logical.collect()).with_physical_optimizer_rules(physical).build();
        // With it on, a scan cannot tell that unsound filter from a sort's, and must ignore both.
        state.config_mut().options_mut().optimizer.enable_aggregate_dynamic_filter_pushdown = false;
        state.table_factories_mut().insert("PINOT".into(), Arc::new(sql_setup::PinotTableFactory));
        state.register_udtf(sql_setup::READ_PINOT, Arc::new(sql_setup::ReadPinot::default()));
        #[cfg(feature = "controller")]
        state.register_udtf(sql_setup::PINOT_QUERY, Arc::new(crate::remote::BrokerQuery::default()));
        crate::inspect::register_functions(&mut state);
        add_functions(&mut state);
    }
    PinotSession::new(context.clone())
}

pub(super) fn add_functions(state: &mut SessionState) {
    let mut rules = state.analyzer().rules.clone();
    if !rules.iter().any(|rule| rule.name() == ExpandFunctions::NAME) {
        rules.insert(
            rules.iter().position(|rule| rule.name() == "type_coercion").unwrap_or(0),
            Arc::new(ExpandFunctions),
        );
        let mut builder =
            SessionStateBuilder::new_from_existing(state.clone()).with_session_id(state.session_id().to_owned());
        functions::register(state, &mut builder);
        crate::times::register(state, &mut builder, &mut rules);
        *state = builder.with_analyzer_rules(rules).build();
    }
}

pub(super) fn is_installed(state: &SessionState) -> bool {
    state.physical_optimizers().iter().any(|rule| rule.name() == rules::PUSHDOWN_NAME)
}
