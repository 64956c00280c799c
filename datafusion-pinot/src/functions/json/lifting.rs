//! Moves each `JSON_MATCH` on a column with a JSON index into the column's scan, where the index can answer it.
//!
//! An index holds only what its settings keep, and a segment does not record them. So no parsing of documents, further
//! up in the plan, could be trusted to agree with it.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, Result, internal_datafusion_err, plan_err};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::functions::core::coalesce;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableScan, TableType, when,
};
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_plan::ExecutionPlan;

use crate::PinotTable;
use crate::expr::is_subquery;
use crate::expr::lineage::{Carried, Inputs, Reading, map_with_readings, new_column_name};
use crate::functions::time::own_name;

pub(in crate::functions) fn as_match(expr: &Expr) -> Option<&ScalarFunction> {
    let Expr::ScalarFunction(call) = expr else { return None };
    (own_name(&call.func) == Some("json_match") && call.args.len() == 2).then_some(call)
}

fn as_coalesce(expr: &Expr) -> Option<&ScalarFunction> {
    let Expr::ScalarFunction(call) = expr else { return None };
    (call.name() == "coalesce").then_some(call)
}

/// Lifts the calls in one node.
pub(in crate::functions) fn lift_matches(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if is_filter_of_scan(&plan)? {
        return Ok(Transformed::no(plan));
    }
    let lift = |expr: Expr, inputs: &mut Inputs| {
        expr.transform_up(|node| {
            let Some(call) = as_match(&node).filter(|call| !call.args[1].any_column_refs()) else {
                return Ok(Transformed::no(node));
            };
            Ok(Matches(call).of_expr(&call.args[0], inputs)?.map_or(Transformed::no(node), Transformed::yes))
        })
    };
    map_with_readings(plan, |expr| as_match(expr).is_some(), lift)
}

/// The optimizer hands such a filter to the scan whole.
fn is_filter_of_scan(plan: &LogicalPlan) -> Result<bool> {
    let LogicalPlan::Filter(filter) = plan else { return Ok(false) };
    let stays_above = |node: &Expr| {
        let is_async = matches!(node, Expr::ScalarFunction(call) if call.func.as_async().is_some());
        let is_unsupported = matches!(node, Expr::HigherOrderFunction(_) | Expr::OuterReferenceColumn(..));
        let chooses_document = as_match(node).is_some_and(|call| as_coalesce(&call.args[0]).is_some());
        Ok(is_async || is_unsupported || chooses_document || is_subquery(node) || node.is_volatile_node())
    };
    Ok(matches!(*filter.input, LogicalPlan::TableScan(_)) && !filter.predicate.exists(stays_above)?)
}

/// Whether each document meets the filter of this call.
struct Matches<'a>(&'a ScalarFunction);

impl Matches<'_> {
    /// The reading of the first choice that is not NULL, if any choice has a reading.
    fn of_first_present(&self, choices: &[Expr], inputs: &mut Inputs) -> Result<Option<Expr>> {
        let [first, rest @ ..] = choices else { return Ok(None) };
        let of_first = self.of_expr(first, inputs)?;
        if rest.is_empty() {
            return Ok(of_first);
        }
        let of_rest = self.of_first_present(rest, inputs)?;
        if of_first.is_none() && of_rest.is_none() {
            return Ok(None);
        }
        let of_first = of_first.unwrap_or_else(|| self.of_value(first.clone()));
        let of_rest = of_rest.unwrap_or_else(|| self.of_value(coalesce().call(rest.to_vec())));
        when(first.clone().is_not_null(), of_first).otherwise(of_rest).map(Some)
    }
}

impl Reading for Matches<'_> {
    fn at_source(&self, plan: &LogicalPlan, column: &Column) -> Result<Option<Carried>> {
        let LogicalPlan::TableScan(scan) = plan else { return Ok(None) };
        let Some(mut table) = TableWithMatches::of(scan).filter(|table| table.may_index(&column.name)) else {
            return Ok(None);
        };
        let name = new_column_name();
        let position = table.add(&name, self.of_value(Expr::Column(Column::new_unqualified(&column.name))));
        let projection = scan.projection.as_ref().map(|columns| [columns.as_slice(), &[position]].concat());
        let source = provider_as_source(Arc::new(table));
        let filters = scan.filters.clone();
        let table_name = scan.table_name.clone();
        let plan = LogicalPlanBuilder::scan_with_filters_fetch(table_name, source, projection, filters, scan.fetch)?;
        Ok(Some(Carried { plan: plan.build()?, column: Column::new(Some(scan.table_name.clone()), name) }))
    }

    fn of_expr(&self, expr: &Expr, inputs: &mut Inputs) -> Result<Option<Expr>> {
        match expr {
            // The optimizer may drop such a cast, which must not change the answer.
            Expr::Cast(cast) if cast.field.data_type().is_string() => self.of_expr(&cast.expr, inputs),
            // A full join's USING column is a call of `coalesce`, too.
            other => match as_coalesce(other) {
                Some(call) => self.of_first_present(&call.args, inputs),
                None => inputs.read(other, self),
            },
        }
    }

    fn of_value(&self, value: Expr) -> Expr {
        self.0.func.call(vec![value, self.0.args[1].clone()])
    }

    fn passes_groups(&self) -> bool {
        true
    }

    fn stopped_by(&self, plan: &LogicalPlan) -> Result<()> {
        let has_index = |node: &LogicalPlan| {
            let LogicalPlan::TableScan(scan) = node else { return Ok(false) };
            let Some(table) = TableWithMatches::of(scan) else { return Ok(false) };
            Ok(table.schema.fields().iter().any(|field| table.may_index(field.name())))
        };
        if !matches!(plan, LogicalPlan::TableScan(_)) && plan.exists(has_index)? {
            return plan_err!(
                "JSON_MATCH cannot reach the JSON index through grouping sets or a recursive query: call it below them"
            );
        }
        Ok(())
    }

    fn stopped_by_call(&self, value: &Expr, inputs: &mut Inputs) -> Result<()> {
        // `LASTWITHTIME` casts its value to the type that it is given.
        let value = match value {
            Expr::ScalarFunction(call) if own_name(&call.func) == Some("cast") => &call.args[0],
            other => other,
        };
        if self.of_expr(value, inputs)?.is_some() {
            return plan_err!(
                "JSON_MATCH cannot reach the JSON index of {} through an aggregate or a window function: call it below \
                 them, or add || '' to the document to parse it",
                value.human_display()
            );
        }
        Ok(())
    }
}

/// A table, with a column for each call of `JSON_MATCH` after its own.
#[derive(Debug, Clone)]
struct TableWithMatches {
    table: PinotTable,
    calls: Vec<Expr>,
    schema: SchemaRef,
}

impl TableWithMatches {
    fn of(scan: &TableScan) -> Option<Self> {
        let provider = source_as_provider(&scan.source).ok()?;
        match provider.downcast_ref::<PinotTable>() {
            Some(table) => Some(Self { table: table.clone(), calls: Vec::new(), schema: table.schema() }),
            None => provider.downcast_ref::<Self>().cloned(),
        }
    }

    fn may_index(&self, column: &str) -> bool {
        let snapshot = &self.table.snapshot;
        snapshot.schema.index_of(column).is_ok_and(|column| snapshot.may_have_json_index(column))
    }

    /// Gives the new column's position.
    fn add(&mut self, name: &str, call: Expr) -> usize {
        let mut fields = self.schema.fields().to_vec();
        fields.push(Arc::new(Field::new(name, DataType::Boolean, true)));
        self.schema = Arc::new(Schema::new(fields));
        self.calls.push(call);
        self.schema.fields().len() - 1
    }

    /// A column, in terms of the table's own.
    fn definition(&self, position: usize) -> Expr {
        match position.checked_sub(self.schema.fields().len() - self.calls.len()) {
            Some(call) => self.calls[call].clone(),
            None => Expr::Column(Column::new_unqualified(self.schema.field(position).name())),
        }
    }

    fn over_table(&self, expr: &Expr) -> Result<Expr> {
        let replace = |node: Expr| match node.try_as_col() {
            Some(column) => Ok(Transformed::yes(self.definition(self.schema.index_of(&column.name)?))),
            None => Ok(Transformed::no(node)),
        };
        expr.clone().transform_up(replace).data()
    }
}

#[async_trait]
impl TableProvider for TableWithMatches {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        self.table.table_type()
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        self.table.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let positions = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let outputs: Vec<Expr> = positions.iter().map(|&position| self.definition(position)).collect();
        let mut needed = Vec::new();
        for column in outputs.iter().flat_map(Expr::column_refs) {
            needed.push(self.schema.index_of(&column.name)?);
        }
        needed.sort_unstable();
        needed.dedup();
        let filters = filters.iter().map(|filter| self.over_table(filter)).collect::<Result<Vec<_>>>()?;
        let scan = self.table.scan(session, Some(&needed), &filters, limit).await?;

        let schema = DFSchema::try_from(scan.schema())?;
        let mut exprs = Vec::new();
        for (output, &position) in outputs.iter().zip(&positions) {
            let expr = create_physical_expr(output, &schema, session.execution_props(), &Default::default())?;
            exprs.push(ProjectionExpr::new(expr, self.schema.field(position).name()));
        }
        let refused = || internal_datafusion_err!("the scan of {} cannot compute JSON_MATCH", self.table.name());
        let source = scan.downcast_ref::<DataSourceExec>().ok_or_else(refused)?.data_source();
        let source = source.try_swapping_with_projection(&ProjectionExprs::new(exprs))?.ok_or_else(refused)?;
        Ok(Arc::new(DataSourceExec::new(source)))
    }
}
