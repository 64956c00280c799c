//! What DataFusion 55 gets wrong, and how each fault is kept from our users.
//!
//! Each file names its reports upstream. `tests/it/workarounds.rs` shows that DataFusion alone still has each fault, so
//! after an upgrade it says which of these can go.
//!
//! | File | Fault |
//! |---|---|
//! | `dynamic_filters` | Filters reach another column of the same name |
//! | `null_equality`, `join_order` | `IS NOT DISTINCT FROM` changes the `=` beside it; a key is lost |
//! | `merged_columns`, `dropped_syntax`, `precedence` | `USING` and `NATURAL`; clauses that are ignored; `IS DISTINCT FROM` |
//! | `table_factors` | Clauses of a table that are ignored; arguments of a table function that wrap |
//! | `relations` | Keys are added to a `GROUP BY`; a subquery's `LIMIT` loses its sort |
//! | `set_operations` | `INTERSECT` and `EXCEPT`, with `ALL` or between different types |
//! | `float_casts`, `mixed_types` | A float beside a decimal, or text beside a date, loses digits |
//! | `float_constants` | A FLOAT never equals `0.1` |
//! | `in_subqueries`, `subquery_forms`, `correlation` | `NOT IN` with nulls; `ANY` and `ALL`; correlated subqueries |
//! | `final_types`, `outer_references` | A union or a `CASE` is taken for the type of its first part |
//! | `integer_overflow`, `signed_zero`, `signed_nan` | Integers wrap around; `-0.0` differs from `0.0`; NaN sorts first |
//! | `simplifier`, `scalar_functions`, `aggregates`, `float_extremes`, `percentiles` | Single expressions |
//! | `intervals`, `operands` | Intervals compare field by field; a date drops the hours that are added; rows with nulls |
//! | `frames`, `moments` | Floats in a sliding frame; frames that are run backwards |
//! | `common_tables` | The uses of a `WITH` query see different rows |
//! | `sampling` | A random condition is moved |
//! | `cast_keys`, `cast_names` | A cast is taken for its operand |
//! | `dependencies`, `orderings` | Keys and sorts that are wrongly left out |
//! | `operators`, `spilling_joins` | Physical joins, windows and aggregates |
//! | `files`, `int96` | The statistics, schemas and folders of Parquet and CSV files; far dates in Spark's files |
//! | `row_changes` | `DELETE` and `UPDATE` lose their condition |
//! | `copy`, `failed_writes` | A failed `COPY` leaves part of a file; its path is taken for a glob |
//!
//! `rules`, `expressions`, `constants`, `opaque` and `planner` are the tools that these share, and this file puts each in its place.

mod aggregates;
mod cast_keys;
mod cast_names;
mod common_tables;
pub(crate) mod constants;
mod copy;
mod correlation;
mod dependencies;
mod dropped_syntax;
mod dynamic_filters;
mod expressions;
mod failed_writes;
mod files;
mod final_types;
mod float_casts;
mod float_constants;
mod float_extremes;
mod frames;
mod in_subqueries;
mod int96;
mod integer_overflow;
mod intervals;
mod join_order;
pub(crate) mod merged_columns;
mod mixed_types;
mod moments;
mod null_equality;
mod opaque;
mod operands;
mod operators;
mod orderings;
mod outer_references;
mod percentiles;
mod planner;
mod precedence;
mod relations;
mod row_changes;
pub(crate) mod rules;
mod sampling;
mod scalar_functions;
mod set_operations;
mod signed_nan;
mod signed_zero;
mod simplifier;
mod spilling_joins;
mod subquery_forms;
mod table_factors;

use std::sync::Arc;

pub(crate) use common_tables::SettleCommonTables;
pub(crate) use copy::choose_copy_format;
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::optimizer::common_subexpr_eliminate::CommonSubexprEliminate;
use datafusion::optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion::optimizer::eliminate_cross_join::EliminateCrossJoin;
use datafusion::optimizer::eliminate_group_by_constant::EliminateGroupByConstant;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::extract_leaf_expressions::{ExtractLeafExpressions, PushDownLeafProjections};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::push_down_limit::PushDownLimit;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::optimizer::single_distinct_to_groupby::SingleDistinctToGroupBy;
use datafusion::optimizer::{AnalyzerRule, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::limit_pushdown::LimitPushdown;
use datafusion::physical_optimizer::limit_pushdown_past_window::LimitPushPastWindows;
use datafusion::physical_optimizer::limited_distinct_aggregation::LimitedDistinctAggregation;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_optimizer::topk_aggregation::TopKAggregation;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::SortMergeJoinExec;
use datafusion::sql::parser::Statement;
pub(crate) use final_types::mixed_in_values;
pub(crate) use float_extremes::direction_of;
use opaque::Identity;
#[cfg(feature = "export")]
pub(crate) use opaque::hidden_by;
pub(crate) use operands::as_cast_for_hours;
#[cfg(feature = "distributed")]
pub use orderings::limit_below_projections;
pub(crate) use orderings::sort_by_columns;
pub(crate) use planner::writes;
pub(crate) use relations::check_setting;
use rules::{
    Analyses, Analysis, AnalysisRule, LogicalRule, Pass, PhysicalRule, Rewrite, after_mending, below, has_operator,
    replace_nodes, skipping, unless,
};
#[cfg(feature = "export")]
pub(crate) use signed_nan::with_any_nan;
pub(crate) use signed_zero::without_added_zero;

use crate::Dialect;

const COUNT_DUPLICATES: Rewrite = Rewrite { name: "count_duplicates", rewrite: set_operations::count_duplicates };
const MARK_OTHER_JOINS: Rewrite = Rewrite { name: "mark_other_joins", rewrite: set_operations::mark_other_joins };
const KEEP_KEYS_APART: Rewrite = Rewrite { name: "keep_keys_apart", rewrite: null_equality::keep_keys_apart };
const PREDICATE_SUBQUERIES: Rewrite =
    Rewrite { name: "plan_predicate_subqueries", rewrite: in_subqueries::plan_predicate_subqueries };
const MATCH_BOTH_ZEROS: Rewrite = Rewrite { name: "match_both_zeros", rewrite: signed_zero::match_both_zeros };

const DROP_REPEATED_KEYS: Rewrite = Rewrite { name: "drop_repeated_keys", rewrite: aggregates::drop_repeated_keys };
const PROJECTIONS_APART: Rewrite =
    Rewrite { name: "tell_projections_apart", rewrite: dependencies::tell_projections_apart };

/// The rules that a query with no join and no subquery can do without.
pub(crate) const RULES_FOR_JOINS: [&str; 4] =
    [COUNT_DUPLICATES.name, MARK_OTHER_JOINS.name, KEEP_KEYS_APART.name, PREDICATE_SUBQUERIES.name];

const RETYPE_OUTER_REFERENCES: Analysis = Analysis {
    name: "retype_outer_references",
    is_needed_for: outer_references::has_correlated_subquery,
    rewrite: outer_references::give_final_types,
};

/// It runs first, since any rewrite can bring back the dependencies that `relations` has concealed.
const REFUSE_DOUBTFUL_KEYS: Analysis = Analysis {
    name: "refuse_doubtful_keys",
    is_needed_for: |node| Ok(dependencies::doubtful_key(node).is_some()),
    rewrite: dependencies::refuse_doubtful_keys,
};

/// Pinot's functions expand to comparisons whose types they have chosen, which this must not see.
const BEFORE_EXPANSION: Analyses = Analyses {
    name: "mend_before_expansion",
    steps: &[
        Analysis {
            is_needed_for: |node| {
                Ok(outer_references::has_correlated_subquery(node)? && float_constants::has_floats(node)?)
            },
            ..RETYPE_OUTER_REFERENCES
        },
        Analysis {
            name: "round_constants",
            is_needed_for: float_constants::may_compare_floats,
            rewrite: float_constants::round_constants,
        },
    ],
};

const BEFORE_COERCION: Analyses = Analyses {
    name: "mend_before_coercion",
    steps: &[
        Analysis {
            name: "replace_nvl",
            is_needed_for: scalar_functions::has_nvl,
            rewrite: scalar_functions::replace_nvl,
        },
        Analysis {
            name: "allow_missing_columns",
            is_needed_for: |node| Ok(files::requires_a_column(node)),
            rewrite: files::allow_missing_columns,
        },
        Analysis {
            name: "rename_cast_keys",
            is_needed_for: cast_keys::needs_renaming,
            rewrite: cast_keys::rename_keys,
        },
        Analysis {
            name: "drop_false_dependencies",
            is_needed_for: |node| Ok(dependencies::has_false_dependency(node)),
            rewrite: dependencies::drop_false_dependencies,
        },
        Analysis {
            name: "refuse_wrong_merges",
            is_needed_for: |node| Ok(merged_columns::is_merging_join(node)),
            rewrite: merged_columns::refuse_wrong_merges,
        },
        // The next two steps read the types of outer columns, and change those of others.
        RETYPE_OUTER_REFERENCES,
        Analysis {
            name: "sign_differences",
            is_needed_for: integer_overflow::has_unsigned_difference,
            rewrite: integer_overflow::sign_differences,
        },
        Analysis {
            name: "settle_casts_for_hours",
            is_needed_for: operands::has_cast_for_hours,
            rewrite: operands::settle_casts_for_hours,
        },
        RETYPE_OUTER_REFERENCES,
        Analysis {
            name: "refuse_cut_values",
            is_needed_for: final_types::has_case_in_values,
            rewrite: final_types::refuse_cut_values,
        },
        Analysis {
            name: "mend_float_subqueries",
            is_needed_for: float_casts::has_subquery_of_fractions,
            rewrite: float_casts::mend_float_subqueries,
        },
        Analysis {
            name: "mend_subqueries",
            is_needed_for: correlation::has_subquery,
            rewrite: subquery_forms::mend_subqueries,
        },
        Analysis {
            name: "mend_written_casts",
            is_needed_for: float_casts::casts_to_decimal,
            rewrite: float_casts::mend_written_casts,
        },
        Analysis {
            name: "refuse_times_of_day",
            is_needed_for: |node| Ok(mixed_types::unites_text_and_dates(node)),
            rewrite: mixed_types::refuse_times_of_day,
        },
    ],
};

const MEND_ADDED_CASTS: Analysis = Analysis {
    name: "mend_added_casts",
    is_needed_for: float_casts::casts_to_decimal,
    rewrite: float_casts::mend_added_casts,
};

const AFTER_COERCION: Analyses = Analyses {
    name: "mend_after_coercion",
    steps: &[
        MEND_ADDED_CASTS,
        Analysis {
            name: "refuse_mixed_types",
            is_needed_for: |node| Ok(set_operations::is_set_operation(node)),
            rewrite: set_operations::refuse_mixed_types,
        },
        Analysis {
            name: "cast_inserted_rows",
            is_needed_for: |node| Ok(mixed_types::inserts_other_types(node)),
            rewrite: mixed_types::cast_inserted_rows,
        },
        Analysis {
            name: "name_subquery_values",
            is_needed_for: correlation::has_subquery,
            rewrite: subquery_forms::name_values,
        },
        Analysis {
            name: "tie_zeros_in_sort",
            is_needed_for: signed_zero::has_float_key_before_another,
            rewrite: signed_zero::tie_zeros_in_sort,
        },
        Analysis {
            name: "mend_interval_keys",
            is_needed_for: intervals::may_have_interval_key,
            rewrite: intervals::mend_keys,
        },
        Analysis {
            name: "check_subqueries",
            is_needed_for: correlation::has_subquery,
            rewrite: correlation::check_subqueries,
        },
        Analysis {
            name: "mend_expressions",
            is_needed_for: expressions::has_faulty_expression,
            rewrite: expressions::mend_expressions,
        },
    ],
};

/// Adds every workaround to `builder`, which was made from `state` and is to have the rules of `analyzer`.
pub(crate) fn install(
    state: &SessionState,
    analyzer: Vec<AnalysisRule>,
    mut builder: SessionStateBuilder,
) -> SessionStateBuilder {
    let options = builder.config().get_or_insert_default().options_mut();
    int96::read_as_microseconds(options);
    // It rejects its own plans where the logical and the physical `CASE` disagree on whether NULL can come out.
    options.execution.skip_physical_aggregate_schema_check = true;
    let plan_relations = relations::PlanRelations::taking_over(options);
    // Another machine finds a plan's functions by name.
    let identities =
        [Identity::Opaque, Identity::Nullable, Identity::Barrier].map(|function| Arc::new(function.into()));
    builder.scalar_functions().get_or_insert_default().extend(identities);
    // An alias may outlive a function that the user has replaced.
    for (_, function) in state.aggregate_functions().iter().filter(|(name, function)| *name == function.name()) {
        builder.aggregate_functions().get_or_insert_default().extend(aggregates::replacement(function));
    }
    builder.aggregate_functions().get_or_insert_default().extend(frames::functions());
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(operands::MendOperands));
    let relation_planners = builder.relation_planners().get_or_insert_default();
    relation_planners.push(Arc::new(table_factors::CheckTableFactors));
    relation_planners.push(Arc::new(plan_relations));
    builder
        .with_analyzer_rules(analyzer_rules(analyzer))
        .with_optimizer_rules(logical_rules(state.optimizers()))
        .with_physical_optimizer_rules(physical_rules(state.physical_optimizers()))
        .with_query_planner(Arc::new(planner::GuardedPlanner(Arc::clone(state.query_planner()))))
}

fn analyzer_rules(mut rules: Vec<AnalysisRule>) -> Vec<AnalysisRule> {
    let coercion = rules.iter().position(|rule| rule.name() == TypeCoercion::new().name()).unwrap_or(0);
    rules.insert(coercion, Arc::new(BEFORE_COERCION));
    rules.push(Arc::new(AFTER_COERCION));
    rules.insert(0, Arc::new(BEFORE_EXPANSION));
    rules.insert(0, Arc::new(SettleCommonTables));
    rules.insert(0, Arc::new(REFUSE_DOUBTFUL_KEYS));
    rules
}

fn logical_rules(given: &[LogicalRule]) -> Vec<LogicalRule> {
    let mut rules: Vec<LogicalRule> = vec![Arc::new(COUNT_DUPLICATES)];
    for rule in given {
        let is = |other: &dyn OptimizerRule| rule.name() == other.name();
        let rule = Arc::clone(rule);
        if is(&SimplifyExpressions::new()) {
            rules.extend([rule, Arc::new(MATCH_BOTH_ZEROS)]);
        } else if is(&DecorrelatePredicateSubquery::new()) {
            rules.extend([Arc::new(PREDICATE_SUBQUERIES), rule]);
        } else if is(&ExtractEquijoinPredicate::new()) {
            rules.extend([Arc::new(KEEP_KEYS_APART), rule]);
        } else if is(&EliminateCrossJoin::new()) {
            rules.push(unless(rule, join_order::would_change_rows));
        } else if is(&PushDownFilter::new()) {
            let rule = unless(rule, simplifier::must_stay_above_groups);
            let rule = unless(rule, cast_keys::filters_partitions_of_a_cast);
            rules.push(Arc::new(sampling::KeepSamples(rule)));
        } else if is(&CommonSubexprEliminate::new()) {
            rules.push(unless(rule, |plan, _| row_changes::is_row_change(plan)));
        } else if is(&EliminateGroupByConstant::new()) {
            rules.push(unless(rule, cast_keys::groups_by_a_cast));
        } else if is(&PushDownLimit::new()) {
            rules.push(unless(rule, orderings::limits_sort_of_lists));
        } else if is(&OptimizeProjections::new()) {
            rules.extend([Arc::new(PROJECTIONS_APART), rule]);
        } else if is(&ExtractLeafExpressions::new()) || is(&PushDownLeafProjections::new()) {
            // To read a struct's field early, these drop a computed column of the same name (apache/datafusion#25414).
            continue;
        } else if is(&SingleDistinctToGroupBy::new()) {
            rules.push(split_distinct_aggregates());
        } else {
            rules.push(rule);
        }
    }
    rules.push(Arc::new(DROP_REPEATED_KEYS));
    rules.push(Arc::new(MARK_OTHER_JOINS));
    // `PREPARE` optimizes a plan that no analyzer rule has seen, and it alone has no start time. `EXECUTE` does both.
    rules.into_iter().map(|rule| unless(rule, |_, config| config.query_execution_start_time().is_none())).collect()
}

/// For the faults that leave no trace in a plan.
pub(crate) fn mend_syntax(statement: &mut Statement, dialect: Dialect) -> Result<()> {
    precedence::mend(statement);
    dropped_syntax::honour_or_refuse(statement, dialect)
}

/// For a plan that was made from SQL and then rewritten, so that no key of its groups is refused as one that was added.
pub(crate) fn trust_keys(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    Analysis { rewrite: dependencies::drop_false_dependencies, ..REFUSE_DOUBTFUL_KEYS }.analyze(plan, options)
}

/// For the plan of a new view, whose types DataFusion coerces before any rule sees it.
pub(crate) fn before_coercion(plan: LogicalPlan) -> Result<LogicalPlan> {
    let options = ConfigOptions::default();
    let plan = BEFORE_COERCION.analyze(BEFORE_EXPANSION.analyze(plan, &options)?, &options)?;
    if !rules::has_node(&plan, float_casts::has_decimals)? {
        return Ok(plan);
    }
    // Later, the casts of coercion would pass for the user's own.
    MEND_ADDED_CASTS.analyze(TypeCoercion::new().analyze(plan, &options)?, &options)
}

/// DataFusion's rule, where it is right.
pub(crate) fn split_distinct_aggregates() -> LogicalRule {
    unless(Arc::new(SingleDistinctToGroupBy::new()), integer_overflow::has_plain_sum)
}

/// The rules that make an expression simple, and leave the nodes of its plan as they are.
#[cfg(feature = "export")]
pub(crate) fn expression_rules(state: &SessionState) -> Vec<LogicalRule> {
    let is_wanted = |name: &str| name == SimplifyExpressions::new().name() || name == MATCH_BOTH_ZEROS.name;
    state.optimizers().iter().filter(|rule| is_wanted(rule.name())).cloned().collect()
}

fn physical_rules(given: &[PhysicalRule]) -> Vec<PhysicalRule> {
    let first = Pass {
        name: "hide_false_properties",
        run: |plan| {
            let plan = replace_nodes(plan, files::distrust_statistics)?;
            let plan = replace_nodes(plan, signed_nan::clear_in_scan)?;
            let plan = replace_nodes(plan, operators::with_comparable_keys)?;
            let plan = replace_nodes(plan, orderings::limit_below_projections)?;
            let plan = orderings::shield_offsets(&plan, false)?;
            replace_nodes(plan, orderings::hide_false_properties)
        },
    };
    let mut rules: Vec<PhysicalRule> = vec![Arc::new(first)];
    for rule in given {
        let is = |other: &dyn PhysicalOptimizerRule| rule.name() == other.name();
        let rule = Arc::clone(rule);
        if is(&FilterPushdown::new_post_optimization()) {
            let operators = Pass {
                name: "mend_operators",
                run: |plan| replace_nodes(replace_nodes(plan, operators::mend_operator)?, signed_nan::clear_in_results),
            };
            rules.push(Arc::new(operators));
            rules.push(Arc::new(dynamic_filters::PushDynamicFilters));
        } else if is(&FilterPushdown::new()) {
            // Fixed filters go by name too, and only a join or a union brings two columns of one name together.
            let rule = below(rule, |node| node.children().len() > 1 || sampling::draws_values(node));
            rules.push(skipping(rule, |plan| !has_operator(plan, |node| node.is::<FilterExec>())));
        } else if is(&EnsureRequirements::new()) {
            rules.push(after_mending(rule, orderings::hide_in_joins_and_unions));
        } else if is(&ProjectionPushdown::new()) {
            // Below a sort-merge join, a projection leaves the columns of the join's filter or mark where they were
            // (apache/datafusion#24414).
            rules.push(below(rule, |node| node.is::<SortMergeJoinExec>()));
        } else if is(&AggregateStatistics::new()) {
            rules.push(below(rule, operators::counts_distinct));
        } else if is(&LimitedDistinctAggregation::new()) {
            // Groups that turn out to be in order take its limit for that of a sort (apache/datafusion#25350).
            rules.push(below(rule, orderings::may_give_an_order));
        } else if is(&TopKAggregation::new()) {
            rules.push(below(rule, operators::aggregates_floats));
        } else if is(&LimitPushPastWindows::new()) {
            rules.push(below(rule, operators::is_second_window));
        } else if is(&LimitPushdown::new()) {
            rules.push(below(rule, orderings::sorts_lists));
        } else {
            rules.push(rule);
        }
    }
    rules
}
