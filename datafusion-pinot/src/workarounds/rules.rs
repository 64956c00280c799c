//! Ways to add an optimizer rule, and to keep one of DataFusion's from the plans that it gets wrong.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{AnalyzerRule, ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;

pub(crate) type AnalysisRule = Arc<dyn AnalyzerRule + Send + Sync>;
pub(crate) type LogicalRule = Arc<dyn OptimizerRule + Send + Sync>;
pub(crate) type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;
pub(crate) type Plan = Arc<dyn ExecutionPlan>;

/// Whether `test` holds for any node of `plan` or of its subqueries.
pub(crate) fn has_node(plan: &LogicalPlan, mut test: impl FnMut(&LogicalPlan) -> Result<bool>) -> Result<bool> {
    find_node(plan, &mut test)
}

/// All callers share its code, which is then in the processor's cache.
fn find_node(plan: &LogicalPlan, test: &mut dyn FnMut(&LogicalPlan) -> Result<bool>) -> Result<bool> {
    let mut is_found = false;
    plan.apply_with_subqueries(|node| {
        is_found |= test(node)?;
        Ok(if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(is_found)
}

/// A function of one node, as an analyzer rule that visits every node from the bottom.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Analysis {
    pub(crate) name: &'static str,
    /// A plan with no such node is not visited, since that takes it apart and small queries would notice.
    pub(crate) is_needed_for: fn(&LogicalPlan) -> Result<bool>,
    pub(crate) rewrite: fn(LogicalPlan) -> Result<Transformed<LogicalPlan>>,
}

impl AnalyzerRule for Analysis {
    fn name(&self) -> &str {
        self.name
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        if has_node(&plan, self.is_needed_for)? {
            plan.transform_up_with_subqueries(self.rewrite).data()
        } else {
            Ok(plan)
        }
    }
}

/// Several analyses in their order. Most plans need none, which one visit then shows.
#[derive(Debug)]
pub(super) struct Analyses {
    pub(super) name: &'static str,
    pub(super) steps: &'static [Analysis],
}

impl AnalyzerRule for Analyses {
    fn name(&self) -> &str {
        self.name
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        // A step reports its own failure, in its turn.
        let needs_any =
            |node: &LogicalPlan| Ok(self.steps.iter().any(|step| (step.is_needed_for)(node).unwrap_or(true)));
        if !has_node(&plan, needs_any)? {
            return Ok(plan);
        }
        self.steps.iter().try_fold(plan, |plan, step| step.analyze(plan, options))
    }
}

/// A function of one node, as an optimizer rule that visits every node from the top.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rewrite {
    pub(crate) name: &'static str,
    pub(crate) rewrite: fn(LogicalPlan, &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>>,
}

impl OptimizerRule for Rewrite {
    fn name(&self) -> &str {
        self.name
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        (self.rewrite)(plan, config)
    }
}

type Condition = fn(&LogicalPlan, &dyn OptimizerConfig) -> bool;

/// A logical rule that leaves some plans as they are.
#[derive(Debug)]
struct Unless {
    rule: LogicalRule,
    skips: Condition,
}

/// `rule`, except where `skips` holds. That sees what the rule would: each node, or the root if the rule recurses itself.
pub(crate) fn unless(rule: LogicalRule, skips: Condition) -> LogicalRule {
    Arc::new(Unless { rule, skips })
}

impl OptimizerRule for Unless {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.rule.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if (self.skips)(&plan, config) { Ok(Transformed::no(plan)) } else { self.rule.rewrite(plan, config) }
    }
}

/// A physical rule that never sees some nodes, nor anything above them.
#[derive(Debug)]
struct Below {
    rule: PhysicalRule,
    is_hidden: fn(&Plan) -> bool,
}

/// `rule`, applied to each of the largest parts of a plan that have no node for which `is_hidden` holds.
pub(super) fn below(rule: PhysicalRule, is_hidden: fn(&Plan) -> bool) -> PhysicalRule {
    Arc::new(Below { rule, is_hidden })
}

impl PhysicalOptimizerRule for Below {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if !has_operator(&plan, self.is_hidden) {
            return self.rule.optimize(plan, config);
        }
        let children = plan.children().into_iter().map(|child| self.optimize(Arc::clone(child), config));
        let children = children.collect::<Result<_>>()?;
        replace_children_if_necessary(plan, children)
    }

    fn name(&self) -> &str {
        self.rule.name()
    }

    fn schema_check(&self) -> bool {
        self.rule.schema_check()
    }
}

/// A physical rule that is not run where it would have nothing to do.
#[derive(Debug)]
struct Skipping {
    rule: PhysicalRule,
    is_needless_for: fn(&Plan) -> bool,
}

/// `rule`, unless `is_needless_for` the root. Some rules take longer to find that out than a small query takes to run.
pub(crate) fn skipping(rule: PhysicalRule, is_needless_for: fn(&Plan) -> bool) -> PhysicalRule {
    Arc::new(Skipping { rule, is_needless_for })
}

impl PhysicalOptimizerRule for Skipping {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if (self.is_needless_for)(&plan) { Ok(plan) } else { self.rule.optimize(plan, config) }
    }

    fn name(&self) -> &str {
        self.rule.name()
    }

    fn schema_check(&self) -> bool {
        self.rule.schema_check()
    }
}

/// Whether `test` holds for any node of a physical plan.
pub(super) fn has_operator(plan: &Plan, test: fn(&Plan) -> bool) -> bool {
    plan.exists(|node| Ok(test(node))).unwrap_or(true)
}

/// A physical rule that is given a mended plan.
#[derive(Debug)]
struct AfterMending {
    rule: PhysicalRule,
    mend: fn(Plan) -> Result<Plan>,
}

/// `mend`, then `rule`. They are one rule, so no other can be inserted between them.
pub(super) fn after_mending(rule: PhysicalRule, mend: fn(Plan) -> Result<Plan>) -> PhysicalRule {
    Arc::new(AfterMending { rule, mend })
}

impl PhysicalOptimizerRule for AfterMending {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        self.rule.optimize((self.mend)(plan)?, config)
    }

    fn name(&self) -> &str {
        self.rule.name()
    }

    fn schema_check(&self) -> bool {
        self.rule.schema_check()
    }
}

/// A function of the root, as a physical rule.
#[derive(Debug)]
pub(super) struct Pass {
    pub(super) name: &'static str,
    pub(super) run: fn(Plan) -> Result<Plan>,
}

impl PhysicalOptimizerRule for Pass {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        (self.run)(plan)
    }

    fn name(&self) -> &str {
        self.name
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Offers each node to `replacement`, from the bottom.
pub(super) fn replace_nodes(plan: Plan, replacement: fn(&Plan) -> Result<Option<Plan>>) -> Result<Plan> {
    plan.transform_up(|node| Ok(replacement(&node)?.map_or(Transformed::no(node), Transformed::yes))).data()
}
