//! What DataFusion ignores or miscomputes in an item of `FROM`. Its planner shows each to an extension, by every route.

use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::planner::{RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, TableFactor};

use super::constants::refuse_overflow;

#[derive(Debug)]
pub(super) struct CheckTableFactors;

fn ignored_clause(factor: &TableFactor) -> Option<&'static str> {
    match factor {
        TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } => {
            Some("TABLESAMPLE")
        }
        TableFactor::Table { version: Some(_), .. } => Some("A table as of some time"),
        TableFactor::Table { with_ordinality: true, .. } => Some("WITH ORDINALITY"),
        TableFactor::Table { partitions, .. } if !partitions.is_empty() => Some("PARTITION after a table"),
        _ => None,
    }
}

fn arguments(factor: &TableFactor) -> &[FunctionArg] {
    match factor {
        TableFactor::Table { args: Some(given), .. } => &given.args,
        TableFactor::Function { args, .. } => args,
        _ => &[],
    }
}

impl RelationPlanner for CheckTableFactors {
    fn plan_relation(&self, factor: TableFactor, context: &mut dyn RelationPlannerContext) -> Result<RelationPlanning> {
        if let Some(clause) = ignored_clause(&factor) {
            return plan_err!("{clause} is not supported");
        }
        for argument in arguments(&factor) {
            // DataFusion reports an argument that cannot be planned.
            if let FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) = argument
                && !matches!(argument, Expr::Value(_))
                && let Ok(argument) = context.sql_to_expr(argument.clone(), &DFSchema::empty())
            {
                refuse_overflow(argument)?;
            }
        }
        Ok(RelationPlanning::Original(Box::new(factor)))
    }
}
