//! Statements that create or drop a table. DataFusion carries them out on the session's list of tables alone, and
//! reports success even where that leaves everything as it was.

use datafusion::common::{Result, TableReference, plan_err};
use datafusion::logical_expr::{DdlStatement, LogicalPlan, ResetVariable, SetVariable, Statement};
use datafusion::prelude::{DataFrame, SessionContext};

use crate::catalog::{is_pinot_table, read_only};
use crate::workarounds::check_setting;

/// As [`SessionContext::execute_logical_plan`], but it fails where that would only seem to succeed.
pub(super) async fn execute(context: &SessionContext, plan: LogicalPlan) -> Result<DataFrame> {
    let (name, is_drop) = match &plan {
        LogicalPlan::Ddl(DdlStatement::DropTable(drop)) => (drop.name.clone(), true),
        LogicalPlan::Ddl(DdlStatement::DropView(drop)) => (drop.name.clone(), true),
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(new)) if !new.if_not_exists => (new.name.clone(), false),
        LogicalPlan::Ddl(DdlStatement::CreateExternalTable(new)) if !new.if_not_exists => (new.name.clone(), false),
        LogicalPlan::Ddl(DdlStatement::CreateView(new)) => (new.name.clone(), false),
        LogicalPlan::Statement(
            Statement::SetVariable(SetVariable { variable, .. }) | Statement::ResetVariable(ResetVariable { variable }),
        ) => {
            check_setting(variable)?;
            return context.execute_logical_plan(plan).await;
        }
        _ => return context.execute_logical_plan(plan).await,
    };
    refuse_pinot_table(context, &name)?;
    let result = context.execute_logical_plan(plan).await?;
    if is_drop && context.table_provider(name.clone()).await.is_ok() {
        return plan_err!(
            "{name} was not dropped: DROP TABLE is for the session's tables, and DROP VIEW for its views"
        );
    }
    Ok(result)
}

fn refuse_pinot_table(context: &SessionContext, name: &TableReference) -> Result<()> {
    // The statement itself reports a schema that is missing.
    let Ok(schema) = context.state().schema_for_ref(name.clone()) else { return Ok(()) };
    if is_pinot_table(&*schema, name.table()) { Err(read_only(name.table()).into()) } else { Ok(()) }
}
