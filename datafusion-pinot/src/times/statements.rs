//! The statements that DataFusion carries out with no analyzer.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{DdlStatement, Expr, LogicalPlan, Statement as PlannedStatement, cast};
use datafusion::sql::parser::{ResetStatement, Statement};
use datafusion::sql::sqlparser::ast::{self, Ident, ObjectName, Set};

use super::misreading::refuse_misreading;
use super::rule::mark_view;
use super::scope::Scope;
use super::{is_time, is_utc, known_zone, session_zone};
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
    let zone = session_zone(options)?;
    match plan {
        LogicalPlan::Statement(PlannedStatement::Prepare(mut prepare)) if !is_utc(zone) => {
            // A parameter is cast to its field's type before any rule runs.
            for field in &mut prepare.fields {
                if let DataType::Timestamp(unit, Some(_)) = *field.data_type() {
                    Arc::make_mut(field).set_data_type(DataType::Timestamp(unit, Some(zone.into())));
                }
            }
            Ok(LogicalPlan::Statement(PlannedStatement::Prepare(prepare)))
        }
        LogicalPlan::Ddl(DdlStatement::CreateView(mut view)) => {
            view.input = Arc::new(mark_view(Arc::unwrap_or_clone(view.input), options)?);
            Ok(LogicalPlan::Ddl(DdlStatement::CreateView(view)))
        }
        LogicalPlan::Statement(PlannedStatement::Execute(mut execute)) => {
            execute.parameters = execute.parameters.into_iter().map(time_as_text).collect();
            Ok(LogicalPlan::Statement(PlannedStatement::Execute(execute)))
        }
        other => Ok(other),
    }
}

/// A parameter is cast to the type of its placeholder. If that is a number, a date would become its count of days,
/// whereas its text is an error.
fn time_as_text(parameter: Expr) -> Expr {
    if is_time(&Scope::default().type_of(&parameter)) { cast(parameter, DataType::Utf8) } else { parameter }
}
