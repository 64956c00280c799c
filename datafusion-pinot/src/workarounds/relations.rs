//! Plans the tables and subqueries of `FROM`, since DataFusion's SQL planner does two things to them that change rows.
//!
//! - It adds to a `GROUP BY` each column that it believes the keys decide, and the optimizer takes out those that nothing
//!   reads, written or not. Where the belief is false, as `dependencies` lists, a written key must stay and an added one
//!   must go. No rule can tell the two apart, so the planner is shown no dependencies and adds none.
//! - It drops a subquery's sort, and with it the sort of a `LIMIT` that stands right below.
//!
//! No report of either is known upstream.

use std::cell::Cell;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, FunctionalDependencies, Result, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, Projection, SubqueryAlias};
use datafusion::sql::sqlparser::ast::TableFactor;

thread_local! {
    /// Set while an item is handed back to DataFusion, which offers it to each extension again before it plans it.
    static IS_HANDED_BACK: Cell<bool> = const { Cell::new(false) };
}

#[derive(Debug)]
pub(super) struct PlanRelations {
    drops_sorts: bool,
}

impl PlanRelations {
    /// Takes over the dropping of sorts, if `options` ask for that.
    pub(super) fn taking_over(options: &mut ConfigOptions) -> Self {
        Self { drops_sorts: std::mem::take(&mut options.sql_parser.enable_subquery_sort_elimination) }
    }
}

const SORT_OPTION: &str = "datafusion.sql_parser.enable_subquery_sort_elimination";

/// Refuses a change of the option that [`PlanRelations`] has taken over.
pub(crate) fn check_setting(variable: &str) -> Result<()> {
    if variable.eq_ignore_ascii_case(SORT_OPTION) {
        return plan_err!("{SORT_OPTION} cannot be changed in a session: put ORDER BY in the outermost query");
    }
    Ok(())
}

impl RelationPlanner for PlanRelations {
    fn plan_relation(
        &self,
        mut factor: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let is_handed_back = IS_HANDED_BACK.replace(false);
        let alias = match &mut factor {
            TableFactor::Table { alias, .. } | TableFactor::Derived { alias, .. } if !is_handed_back => alias.take(),
            _ => return Ok(RelationPlanning::Original(Box::new(factor))),
        };
        if context.context_provider().options().sql_parser.enable_subquery_sort_elimination {
            return plan_err!("{SORT_OPTION} can change the rows of a LIMIT: set it to false again");
        }
        IS_HANDED_BACK.set(true);
        let planned = context.plan(factor);
        IS_HANDED_BACK.set(false);
        let plan = if self.drops_sorts { without_idle_sorts(planned?)? } else { planned? };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(conceal_dependencies(plan)?, alias))))
    }
}

/// Drops the sorts that no limit stands above.
fn without_idle_sorts(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_down(|mut node| {
        loop {
            match node {
                LogicalPlan::Sort(sort) if sort.fetch.is_none() => node = Arc::unwrap_or_clone(sort.input),
                LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => {
                    return Ok(Transformed::new(node, true, TreeNodeRecursion::Jump));
                }
                _ => return Ok(Transformed::yes(node)),
            }
        }
    })
    .data()
}

/// Changes only the schema at the top. Type coercion works that out again, so the optimizer still has the dependencies.
fn conceal_dependencies(plan: LogicalPlan) -> Result<LogicalPlan> {
    if plan.schema().functional_dependencies().is_empty() {
        return Ok(plan);
    }
    let bare = DFSchema::clone(plan.schema()).with_functional_dependencies(FunctionalDependencies::empty())?;
    let bare = DFSchemaRef::new(bare);
    Ok(match plan {
        LogicalPlan::Projection(mut projection) => {
            projection.schema = bare;
            LogicalPlan::Projection(projection)
        }
        LogicalPlan::SubqueryAlias(mut alias) => {
            alias.schema = bare;
            LogicalPlan::SubqueryAlias(alias)
        }
        // These have the schema of their input.
        LogicalPlan::Sort(_) | LogicalPlan::Limit(_) | LogicalPlan::Distinct(Distinct::All(_)) => {
            plan.map_children(|input| conceal_dependencies(input).map(Transformed::yes))?.data
        }
        // A scan's schema is not worked out again, and `UPDATE` would take a projection for its assignments.
        LogicalPlan::TableScan(ref scan) => {
            let name = scan.table_name.clone();
            conceal_dependencies(LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(Arc::new(plan), name)?))?
        }
        other => {
            let columns = bare.columns().into_iter().map(Expr::Column).collect();
            LogicalPlan::Projection(Projection::try_new_with_schema(columns, Arc::new(other), bare)?)
        }
    })
}
