//! What [`install`] adds to a context.

use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::optimizer::single_distinct_to_groupby::SingleDistinctToGroupBy;
use datafusion::optimizer::{AnalyzerRule, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::prelude::SessionContext;

use super::rules::{self, PinotPushdown, YieldInJoins};
use super::{PinotSession, sql_setup};
use crate::functions::{self, ExpandFunctions};
use crate::workarounds;
use crate::workarounds::rules::{AnalysisRule, skipping, unless};
use crate::write::{GUARD_INSERTS, GUARD_PREPARED_INSERTS};

/// Installs on `context` the rules that keep answers right, aggregate and top-rows pushdown, Pinot's functions,
/// `STORED AS PINOT` and the table functions. It returns a session whose SQL also ignores the case of Pinot's column names.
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
    let session = PinotSession::new(context.clone());
    let shared = context.state_ref();
    let mut state = shared.write();
    if !has_pushdown(&state) {
        rebuild(&mut state, add_pushdown);
        state.table_factories_mut().insert("PINOT".into(), Arc::new(sql_setup::PinotTableFactory));
        state.register_udtf(sql_setup::READ_PINOT, Arc::new(sql_setup::ReadPinot::default()));
        #[cfg(feature = "controller")]
        state.register_udtf(sql_setup::PINOT_QUERY, Arc::new(crate::remote::BrokerQuery::default()));
        crate::inspect::register_functions(&mut state);
    }
    session
}

/// A live state has no way to change its rules. `change` gets the state, and a builder that was made from it.
pub(crate) fn rebuild(
    state: &mut SessionState,
    change: impl FnOnce(&SessionState, SessionStateBuilder) -> SessionStateBuilder,
) {
    let builder = SessionStateBuilder::new_from_existing(state.clone()).with_session_id(state.session_id().to_owned());
    *state = change(state, builder).build();
}

fn add_pushdown(state: &SessionState, builder: SessionStateBuilder) -> SessionStateBuilder {
    let mut physical = state.physical_optimizers().to_vec();
    let exchanges = physical.iter().position(|rule| rule.name() == EnsureRequirements::new().name()).unwrap_or(0);
    if let Some(rule) = physical.get_mut(exchanges).filter(|rule| rule.name() == EnsureRequirements::new().name()) {
        *rule = skipping(Arc::clone(rule), rules::is_one_stream);
    }
    physical.insert(exchanges, Arc::new(PinotPushdown { moves_aggregates: true }));
    physical.push(Arc::new(YieldInJoins));
    let mut logical = state.optimizers().to_vec();
    for rule in logical.iter_mut().filter(|rule| rule.name() == SingleDistinctToGroupBy::new().name()) {
        *rule = unless(Arc::clone(rule), rules::counts_distinct_ids);
    }
    builder.with_optimizer_rules(logical).with_physical_optimizer_rules(physical)
}

/// Adds Pinot's functions, and every rule without which an answer could be wrong.
pub(super) fn add_guards(context: &SessionContext) {
    let shared = context.state_ref();
    let mut state = shared.write();
    if crate::write::guards_inserts(&state) {
        return;
    }
    rebuild(&mut state, |state, mut builder| {
        functions::register(state, &mut builder);
        // These run in this order, before types are coerced.
        let own: [AnalysisRule; _] = [Arc::new(GUARD_INSERTS), Arc::new(ExpandFunctions)];
        let mut rules = state.analyzer().rules.clone();
        let coercion = rules.iter().position(|rule| rule.name() == TypeCoercion::new().name()).unwrap_or(0);
        rules.splice(coercion..coercion, own);
        crate::times::register(state, &mut builder, &mut rules);
        workarounds::install(state, rules, builder).with_optimizer_rule(Arc::new(GUARD_PREPARED_INSERTS))
    });
}

pub(super) fn has_pushdown(state: &SessionState) -> bool {
    state.physical_optimizers().iter().any(|rule| rule.name() == rules::PUSHDOWN_NAME)
}
