//! Pinot's SQL, as a rewrite into ordinary DataFusion plans, so that every pushdown still applies.
//!
//! | File | Works on | Job |
//! |---|---|---|
//! | `options` | Tokens | Attaches `SET` and `OPTION(…)` to their query |
//! | `clauses`, `aliases`, `syntax` | The syntax tree | Output names, aliases and positions |
//! | `expressions`, `stages` | The syntax tree | Operators and calls become Pinot's `functions`, by where they stand |
//! | `plan`, `nulls` | The logical plan | `OFFSET`, groups of multi-value columns, and null handling |
//! | `quirks` | The logical plan | Refuses what Pinot answers by accident |

mod aliases;
mod clauses;
mod expressions;
mod nulls;
mod options;
mod plan;
mod quirks;
mod stages;
mod syntax;

use std::ops::ControlFlow;
use std::str::FromStr;

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;
use datafusion::sql::parser::Statement;
pub(crate) use expressions::call_as_spelt;
pub(crate) use options::Options;

use crate::PinotError;
use crate::session::names::{self, Matching};
use crate::workarounds::SettleCommonTables;
use crate::write::guard_casts;

/// Whose meanings SQL has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Dialect {
    /// DataFusion's, with those of Pinot's functions whose names are free.
    #[default]
    DataFusion,
    /// Those of Pinot's single-stage engine, less its implicit `LIMIT 10` and its trimming of groups.
    Pinot,
}

impl FromStr for Dialect {
    type Err = PinotError;

    fn from_str(name: &str) -> Result<Self, PinotError> {
        match name.to_lowercase().as_str() {
            "datafusion" => Ok(Self::DataFusion),
            "pinot" => Ok(Self::Pinot),
            _ => Err(PinotError::Invalid(format!("the dialect {name:?} is neither datafusion nor pinot"))),
        }
    }
}

impl Dialect {
    pub(crate) async fn plan(self, state: &SessionState, mut statement: Statement) -> Result<LogicalPlan> {
        if self == Self::DataFusion {
            names::match_case(state, &mut statement, Matching::UnquotedPinotNames).await?;
            return state.statement_to_plan(statement).await;
        }
        let (mut plan, mut facts) = Self::plan_clauses(state, statement.clone(), true).await?;
        if facts.is_single_stage && !plan::reads_only_a_pinot_table(&plan)? {
            (plan, facts) = Self::plan_clauses(state, statement, false).await?;
        }
        // The rewrite gives each use of a `WITH` query hidden columns of its own, after which no rule can pair them.
        let plan = SettleCommonTables.analyze(plan, state.config_options())?;
        plan::rewrite(guard_casts(plan, self)?, facts)
    }

    /// Plans a statement of Pinot's, as far as its syntax decides.
    async fn plan_clauses(
        state: &SessionState,
        mut statement: Statement,
        reads_pinot_table: bool,
    ) -> Result<(LogicalPlan, clauses::Facts)> {
        let mut rewriter = clauses::Rewriter::new(options::handles_nulls(&mut statement)?, reads_pinot_table);
        if let ControlFlow::Break(error) = names::visit(&mut statement, &mut rewriter) {
            return Err(error);
        }
        names::match_case(state, &mut statement, Matching::AllNames).await?;
        Ok((state.statement_to_plan(statement).await?, rewriter.facts))
    }
}

/// Adds to the error of a statement that the other dialect would take.
pub(crate) fn with_hint(error: DataFusionError) -> DataFusionError {
    DataFusionError::Plan(format!("{}\nThis is valid in Pinot's SQL: choose it with --dialect pinot", error.message()))
}
