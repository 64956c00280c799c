//! The statements that DataFusion carries out with no analyzer.

use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, Statement as PlannedStatement};
use datafusion::sql::parser::{ResetStatement, Statement};
use datafusion::sql::sqlparser::ast::{self, Ident, ObjectName, Set};

use super::misreading::refuse_misreading;
use super::rule::mark_view;
use super::scope::formats_as_defaults;
use super::{is_utc, known_zone, session_zone};
use crate::Dialect;

const SETTING: &str = "datafusion.execution.time_zone";

/// Whether `SET name = …` means the session's zone, and not one of Pinot's query options.
pub(crate) fn is_zone_setting(name: &str) -> bool {
    name.eq_ignore_ascii_case("timezone") || name.eq_ignore_ascii_case("time_zone")
}

/// Turns each way to set the zone into the one that DataFusion knows.
pub(crate) fn as_assignment(statement: Statement) -> Statement {
    let Statement::Statement(inner) = &statement else { return statement };
    let value = match &**inner {
        ast::Statement::Set(Set::SetTimeZone { local: false, value }) => value,
        ast::Statement::Set(Set::SingleAssignment { scope: None, variable, values, .. })
            if is_zone_setting(&variable.to_string()) && values.len() == 1 =>
        {
            &values[0]
        }
        _ => return statement,
    };
    let variable = ObjectName::from(SETTING.split('.').map(Ident::new).collect::<Vec<_>>());
    let text = value.to_string();
    if text.eq_ignore_ascii_case("DEFAULT") || text.eq_ignore_ascii_case("LOCAL") {
        return Statement::Reset(ResetStatement::Variable(variable));
    }
    let values = vec![ast::Expr::value(ast::Value::SingleQuotedString(text.trim_matches(['\'', '"']).to_owned()))];
    let assignment = ast::Statement::Set(Set::SingleAssignment { scope: None, hivevar: false, variable, values });
    Statement::Statement(Box::new(assignment))
}

/// Refuses a zone that would not hold, and keeps DataFusion from misreading the times in a statement that it stores.
pub(crate) fn check_statement(plan: LogicalPlan, dialect: Dialect, options: &ConfigOptions) -> Result<LogicalPlan> {
    let zone = match &plan {
        LogicalPlan::Statement(PlannedStatement::SetVariable(set)) if set.variable == SETTING => {
            known_zone(&set.value)?
        }
        LogicalPlan::Statement(PlannedStatement::SetVariable(_) | PlannedStatement::ResetVariable(_)) => {
            return Ok(plan);
        }
        _ => session_zone(options)?,
    };
    if dialect == Dialect::Pinot && !is_utc(zone) {
        return plan_err!(
            "Pinot's SQL has no session time zone: pass {zone} to each function, or use DataFusion's dialect"
        );
    }
    if dialect == Dialect::DataFusion {
        refuse_misreading(&plan)?;
    }
    match plan {
        LogicalPlan::Ddl(DdlStatement::CreateView(mut view)) => {
            view.input = Arc::new(mark_view(Arc::unwrap_or_clone(view.input), options)?);
            Ok(LogicalPlan::Ddl(DdlStatement::CreateView(view)))
        }
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(mut table)) => {
            table.column_defaults.extend(formats_as_defaults(&table.input));
            Ok(LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)))
        }
        other => Ok(other),
    }
}
