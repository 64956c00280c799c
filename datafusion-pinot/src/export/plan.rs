//! From the user's column names and expressions to a scan.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, plan_datafusion_err, plan_err};
use datafusion::datasource::ViewTable;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{Optimizer, OptimizerContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, SelectItem, SetExpr};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::FileFormat;
use super::decimals::DecimalTypes;
use super::manifest::{Request, digest};
use crate::Dialect;
use crate::expr::{is_subquery, unchecked};
use crate::scan::PinotScan;
use crate::session::statement;
use crate::snapshot::{Snapshot, TableSegment};
use crate::workarounds::{expression_rules, hidden_by, with_any_nan};

pub(super) struct Plan {
    /// The table's columns, with no rows.
    table: Snapshot,
    filters: Vec<PhysicalExprRef>,
    /// The columns of the files, then those that name folders.
    outputs: ProjectionExprs,
    pub(super) schema: SchemaRef,
    pub(super) file_columns: usize,
    pub(super) digest: String,
    /// What `now()` means throughout the run.
    #[cfg(feature = "distributed")]
    pub(super) now: DateTime<Utc>,
    #[cfg(feature = "distributed")]
    pub(super) decimal_types: DecimalTypes,
}

/// Parses all of `text`, so that it cannot spill into the rest of a statement.
fn parse<T>(text: &str, flag: &str, part: impl FnOnce(&mut Parser<'_>) -> Result<T, ParserError>) -> Result<T> {
    let parsed = Parser::new(&GenericDialect).try_with_sql(text).and_then(|mut parser| {
        let parsed = part(&mut parser)?;
        parser.expect_token(&Token::EOF).map(|_| parsed)
    });
    parsed.map_err(|error| plan_datafusion_err!("{flag}: {error}"))
}

fn find_column(schema: &Schema, name: &str) -> Result<usize> {
    let mut alike = (0..schema.fields().len()).filter(|&column| schema.field(column).name().eq_ignore_ascii_case(name));
    let only = alike.next().filter(|_| alike.next().is_none());
    schema
        .index_of(name)
        .ok()
        .or(only)
        .ok_or_else(|| plan_datafusion_err!("--columns: the table has no column {name:?}"))
}

/// A folder's key for an expression with no alias: its words, as in `date_trunc_day_ts`.
fn key_of(item: &SelectItem) -> String {
    let text = item.to_string().to_lowercase();
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

/// The type with text for the decimals that readers of `format` would round.
fn with_exact_decimals(data_type: &DataType, format: FileFormat) -> DataType {
    match data_type {
        DataType::Decimal256(..) => DataType::Utf8View,
        DataType::Decimal128(..) if format == FileFormat::Ndjson => DataType::Utf8View,
        // CSV holds lists as JSON.
        DataType::List(item) => {
            let format = if format == FileFormat::Csv { FileFormat::Ndjson } else { format };
            DataType::new_list(with_exact_decimals(item.data_type(), format), true)
        }
        other => other.clone(),
    }
}

/// The conjuncts of the filter, and the named partition expressions.
type Expressions = (Vec<PhysicalExprRef>, Vec<ProjectionExpr>);

fn expressions(request: &Request, table: &Snapshot, now: DateTime<Utc>) -> Result<Expressions> {
    let keys =
        request.partition_by.iter().map(|text| parse(text, "--partition-by", |parser| parser.parse_projection()));
    let keys: Vec<SelectItem> = keys.collect::<Result<Vec<_>>>()?.concat();
    let mut query = parse("SELECT 1 FROM t", "", |parser| parser.parse_query())?;
    if let SetExpr::Select(select) = &mut *query.body {
        select.selection =
            request.filter.as_ref().map(|text| parse(text, "--where", |parser| parser.parse_expr())).transpose()?;
        select.projection.splice(..usize::from(!keys.is_empty()), keys.iter().cloned());
    }
    let context = SessionContext::new();
    // As a view, the table has names that ignore case.
    let schema = Arc::new(DFSchema::try_from(Arc::clone(&table.schema))?);
    let no_rows = crate::times::without_rows(table)?;
    context.register_table("t", Arc::new(ViewTable::new(no_rows, None)))?;
    crate::install(&context);
    let state = context.state();
    let statement = Statement::Statement(Box::new(ast::Statement::Query(query)));
    let planned = futures::executor::block_on(statement::plan(&state, statement, Dialect::DataFusion, None))?;
    let names = row_expressions(&planned)?.0.iter().map(own_name).collect::<Vec<_>>();
    // Only the expressions are optimized, since each segment gets a scan of its own.
    let analyzed = state.analyzer().execute_and_check(planned, state.config_options(), |_, _| {})?;
    let config = OptimizerContext::new().with_query_execution_start_time(now).with_max_passes(1);
    let simplified = Optimizer::with_rules(expression_rules(&state)).optimize(analyzed, &config, |_, _| {})?;
    let (outputs, filter) = row_expressions(&simplified)?;

    let compile = |expr: &Expr| state.create_physical_expr(unnormalize_col(expr.clone().unalias()), &schema);
    let conjuncts = filter.map(split_conjunction).unwrap_or_default().into_iter().map(compile);
    let keys =
        keys.iter().zip(names).zip(outputs).map(|((item, name), output)| {
            Ok(ProjectionExpr::new(compile(output)?, name.unwrap_or_else(|| key_of(item))))
        });
    Ok((conjuncts.collect::<Result<_>>()?, keys.collect::<Result<_>>()?))
}

fn own_name(output: &Expr) -> Option<String> {
    match output {
        Expr::Alias(alias) => Some(alias.name.clone()),
        Expr::Column(column) => Some(column.name.clone()),
        _ => None,
    }
}

/// The outputs and the filter of a plan that takes one row at a time.
fn row_expressions(plan: &LogicalPlan) -> Result<(&[Expr], Option<&Expr>)> {
    let (outputs, filter) = match (plan, plan.inputs().as_slice()) {
        (LogicalPlan::Projection(projection), [LogicalPlan::SubqueryAlias(_)]) => (&projection.expr, None),
        (LogicalPlan::Projection(projection), [LogicalPlan::Filter(filter)]) => {
            (&projection.expr, Some(&filter.predicate))
        }
        _ => return plan_err!("--partition-by must depend on one row alone"),
    };
    for expr in outputs.iter().chain(filter) {
        if expr.is_volatile() || expr.exists(|node| Ok(is_subquery(node)))? {
            return plan_err!("--partition-by and --where must depend on one row alone, which {expr} does not");
        }
    }
    Ok((outputs, filter))
}

/// `expr` as the digest has it. A check for overflow, or a function that only hides its argument or clears the sign of
/// a NaN, is no part of what was asked for.
fn without_checks(expr: PhysicalExprRef) -> Result<PhysicalExprRef> {
    expr.transform_up(|node| {
        let plain = unchecked(&node).or_else(|| hidden_by(&node)).or_else(|| with_any_nan(&node));
        Ok(plain.map_or(Transformed::no(node), Transformed::yes))
    })
    .data()
}

impl Plan {
    /// `now` is what `now()` means throughout the run.
    pub(super) fn new(
        request: &Request,
        table: &Snapshot,
        decimal_types: DecimalTypes,
        now: DateTime<Utc>,
    ) -> Result<Self> {
        let (filters, keys) = expressions(request, table, now)?;
        let columns = match request.columns.as_slice() {
            [] => (0..table.columns.len()).collect(),
            names => names.iter().map(|name| find_column(&table.schema, name)).collect::<Result<Vec<_>>>()?,
        };
        let (mut table, mut outputs) = (table.with_segments(Vec::new()), Vec::new());
        for column in columns {
            let field = table.schema.field(column).clone();
            // Readers take such a column from the folder's name, and some reject files that also have it.
            if keys.iter().any(|key| key.alias == *field.name() && crate::expr::as_column(&key.expr) == Some(column)) {
                continue;
            }
            let exact = match decimal_types.get(field.name()) {
                Some(chosen) => chosen.parse()?,
                None => with_exact_decimals(field.data_type(), request.format),
            };
            // The name is part of the digest, so it stays the same for every type.
            let twin = format!("{} as text", field.name());
            let read = match exact == *field.data_type() {
                true => column,
                false => table.add_reading(column, Field::new(twin, exact, true))?,
            };
            outputs
                .push(ProjectionExpr::new(Arc::new(Column::new(table.schema.field(read).name(), read)), field.name()));
        }
        let file_columns = outputs.len();
        outputs.extend(keys);
        let outputs = ProjectionExprs::from(outputs);
        let schema = Arc::new(outputs.project_schema(&table.schema)?);
        check_outputs(&schema, file_columns)?;

        let plain_outputs = outputs.clone().try_map_exprs(without_checks)?;
        let mut meaning = format!("{:?} {file_columns} {plain_outputs}", request.format);
        for expr in filters.iter().cloned().chain(outputs.expr_iter()) {
            let expr = without_checks(expr)?;
            let mut read: Vec<usize> = collect_columns(&expr).iter().map(Column::index).collect();
            read.sort_unstable();
            meaning.extend(read.into_iter().map(|column| table.describe_column(column)).chain([expr.to_string()]));
        }
        Ok(Self {
            table,
            filters,
            outputs,
            schema,
            file_columns,
            digest: digest(meaning.as_bytes()),
            #[cfg(feature = "distributed")]
            now,
            #[cfg(feature = "distributed")]
            decimal_types,
        })
    }

    pub(super) fn is_filtered(&self) -> bool {
        !self.filters.is_empty()
    }

    pub(super) fn scan(&self, segment: TableSegment) -> Result<PinotScan> {
        let all: Vec<usize> = (0..self.table.columns.len()).collect();
        let scan =
            PinotScan::new(Arc::new(self.table.with_segments(vec![Arc::new(segment)])), &all, self.filters.clone(), 1)?;
        scan.projected(&self.outputs)?
            .ok_or_else(|| plan_datafusion_err!("--partition-by must depend on one row alone"))
    }
}

fn check_outputs(schema: &Schema, file_columns: usize) -> Result<()> {
    let mut names = foldhash::HashSet::default();
    if let Some(field) = schema.fields().iter().find(|field| !names.insert(field.name())) {
        return plan_err!("the export would have two columns called {:?}", field.name());
    }
    // Readers that ignore case would show the folder's value in place of the column's.
    let (columns, keys) = schema.fields().split_at(file_columns);
    if let Some(key) =
        keys.iter().find(|key| columns.iter().any(|column| column.name().eq_ignore_ascii_case(key.name())))
    {
        return plan_err!("--partition-by: {:?} is also the name of a column: give it another with AS", key.name());
    }
    match keys.iter().find(|field| field.data_type().is_nested()) {
        Some(field) => plan_err!("--partition-by: {:?} is a list or a map", field.name()),
        None if file_columns == 0 => plan_err!("the files would have no columns"),
        None => Ok(()),
    }
}
