//! The columns that an expression can see, and where their values come from.

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Column, ExprSchema, Result, plan_datafusion_err, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan, Operator, TableScan, lit};

use super::mixing;
use crate::PinotTable;
use crate::functions::own_call;
use crate::functions::time::{TimeFormat, own_name};

/// The aggregate and window functions whose result is one of the values of their first argument.
const PICKERS: [&str; 8] = ["min", "max", "any_value", "first_value", "last_value", "nth_value", "lag", "lead"];

/// The patterns whose text means the same without a format. The empty one is ISO 8601.
const SQL_PATTERNS: [&str; 8] = [
    "",
    "yyyy-MM-dd",
    "yyyy-MM-dd HH:mm:ss",
    "yyyy-MM-dd HH:mm:ss.SSS",
    "yyyy-MM-dd'T'HH:mm:ss",
    "yyyy-MM-dd'T'HH:mm:ss.SSS",
    "yyyy-MM-dd'T'HH:mm:ss'Z'",
    "yyyy-MM-dd'T'HH:mm:ss.SSS'Z'",
];

/// Where the field of a plan with no rows has its formats, one on each line.
const FORMATS_KEY: &str = "pinot.time_formats";

/// The format of a time column.
#[derive(Debug)]
pub(super) struct Format {
    pub(super) text: String,
    pub(super) parsed: TimeFormat,
    /// Whether the values were changed on their way, as by `+`, so that the format may no longer fit them.
    is_lost: bool,
}

impl Format {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let parsed = TimeFormat::parse(text).map_err(|cause| plan_datafusion_err!("{cause}"))?;
        Ok(Self { text: text.to_owned(), parsed, is_lost: false })
    }

    fn lost(self) -> Self {
        Self { is_lost: true, ..self }
    }

    fn is(&self, text: &str) -> bool {
        TimeFormat::parse(text).is_ok_and(|other| other == self.parsed)
    }

    /// Whether it is an `EPOCH` of single steps of `unit`.
    pub(super) fn counts(&self, unit: &str) -> bool {
        self.is(&format!("EPOCH|{unit}"))
    }

    /// Whether it spells a date as SQL does, so that DataFusion's own cast reads it.
    pub(super) fn is_sql_date(&self) -> bool {
        self.is("SIMPLE_DATE_FORMAT|yyyy-MM-dd")
    }

    /// Whether it spells a date, or a time in UTC, as SQL does.
    pub(super) fn is_sql_text(&self) -> bool {
        SQL_PATTERNS.iter().any(|pattern| self.is(&format!("SIMPLE_DATE_FORMAT|{pattern}")))
    }

    /// Calls `readtime`, `readdate` or one of their kin on a value of this format.
    pub(super) fn read(&self, function: &str, value: Expr, zone: &str) -> Result<Expr> {
        own_call(function, vec![value, lit(&self.text), lit(zone)])
    }

    /// The format of a value that comes from any of several places.
    fn shared(formats: impl Iterator<Item = Result<Option<Self>>>) -> Result<Option<Self>> {
        let formats = formats.collect::<Result<Vec<_>>>()?;
        let Some(first) = formats.iter().flatten().find(|format| !format.is_lost) else {
            return Ok(formats.into_iter().flatten().next());
        };
        for format in &formats {
            let format = format.as_ref().filter(|format| !format.is_lost);
            if format.is_none_or(|format| format.parsed != first.parsed) {
                if formats.iter().flatten().all(Self::is_sql_text) {
                    return Ok(None);
                }
                let other = format.map_or("none", |format| &format.text);
                return plan_err!(
                    "some values of a time have the format {}, and others have {other}: convert each before they meet",
                    first.text
                );
            }
        }
        Ok(formats.into_iter().flatten().next())
    }
}

#[derive(Debug, Default)]
pub(super) struct Scope<'a> {
    pub(super) inputs: Vec<&'a LogicalPlan>,
    /// What a correlated subquery can see besides, from the nearest outwards.
    pub(super) outer: Vec<&'a LogicalPlan>,
}

fn find<'a>(plans: &[&'a LogicalPlan], column: &Column) -> Option<(&'a LogicalPlan, usize)> {
    plans.iter().find_map(|plan| Some((*plan, plan.schema().maybe_index_of_column(column)?)))
}

impl ExprSchema for Scope<'_> {
    fn field_from_column(&self, column: &Column) -> Result<&FieldRef> {
        let (plan, at) = find(&self.inputs, column).ok_or_else(|| plan_datafusion_err!("there is no {column}"))?;
        Ok(plan.schema().field(at))
    }
}

impl<'a> Scope<'a> {
    pub(super) fn of(input: &'a LogicalPlan) -> Self {
        Self { inputs: vec![input], outer: Vec::new() }
    }

    /// It is `Null` for an invalid expression, which DataFusion's own analysis reports.
    pub(super) fn type_of(&self, expr: &Expr) -> DataType {
        expr.get_type(self).unwrap_or(DataType::Null)
    }

    pub(super) fn outer_field(&self, column: &Column) -> Option<&FieldRef> {
        find(&self.outer, column).map(|(plan, at)| plan.schema().field(at))
    }

    /// The format of the time column whose values `expr` gives unchanged.
    pub(super) fn format_of(&self, expr: &Expr) -> Result<Option<Format>> {
        let data_type = self.type_of(expr);
        let format = if data_type.is_numeric() || data_type.is_string() { self.trace(expr)? } else { None };
        Ok(format.filter(|format| !format.is_lost))
    }

    /// The same for a place that needs no format, where one that is unclear is no error.
    pub(super) fn known_format_of(&self, expr: &Expr) -> Option<Format> {
        self.format_of(expr).ok().flatten()
    }

    /// The format of the time column that the number `expr` is computed from, with no change of unit.
    pub(super) fn lost_format_of(&self, expr: &Expr) -> Option<Format> {
        let format = if self.type_of(expr).is_numeric() { self.trace(expr).ok()? } else { None };
        format.filter(|format| format.is_lost)
    }

    fn trace(&self, expr: &Expr) -> Result<Option<Format>> {
        let of_column = |plans, column| find(plans, column).map_or(Ok(None), |(plan, at)| format_of_output(plan, at));
        match expr {
            Expr::Column(column) => of_column(&self.inputs, column),
            Expr::OuterReferenceColumn(_, column) => of_column(&self.outer, column),
            Expr::Alias(alias) => self.trace(&alias.expr),
            Expr::ScalarSubquery(subquery) => format_of_output(&subquery.subquery, 0),
            Expr::Cast(cast) => self.trace_cast(&cast.expr, cast.field.data_type()),
            Expr::ScalarFunction(call) if own_name(&call.func) == Some("cast") => {
                call.args.first().map_or(Ok(None), |value| self.trace_cast(value, &self.type_of(expr)))
            }
            Expr::BinaryExpr(sum) if matches!(sum.op, Operator::Plus | Operator::Minus) => {
                let [left, right] = [&sum.left, &sum.right].map(|operand| self.trace(operand).ok().flatten());
                // The difference of two times is no time.
                Ok(left.xor(right).map(Format::lost))
            }
            Expr::AggregateFunction(call) if is_picker(call.func.name()) => {
                chosen_by(call.func.name(), self.trace_any(call.params.args.iter().take(1))?)
            }
            Expr::WindowFunction(call) if is_picker(call.fun.name()) => {
                chosen_by(call.fun.name(), self.trace_any(call.params.args.iter().take(1))?)
            }
            Expr::ScalarFunction(call) if call.name() == "nullif" => self.trace_any(call.args.iter().take(1)),
            Expr::ScalarFunction(call) if call.name() == "nvl2" => self.trace_any(call.args.iter().skip(1)),
            Expr::ScalarFunction(call) if mixing::CHOOSERS.contains(&call.name()) => {
                chosen_by(call.name(), self.trace_any(call.args.iter())?)
            }
            Expr::Case(case) => {
                let results = case.when_then_expr.iter().map(|(_, result)| result).chain(&case.else_expr);
                self.trace_any(results.map(AsRef::as_ref))
            }
            _ => Ok(None),
        }
    }

    fn trace_cast(&self, value: &Expr, to: &DataType) -> Result<Option<Format>> {
        let from = self.type_of(value);
        let keeps_value = from.is_integer() && to.is_integer() || from.is_string() && to.is_string();
        if keeps_value { self.trace(value) } else { Ok(None) }
    }

    /// A literal among the choices, as in `COALESCE(ts, 0)`, is taken to have the format of the others.
    fn trace_any<'e>(&self, choices: impl Iterator<Item = &'e Expr>) -> Result<Option<Format>> {
        let choices = choices.filter(|choice| choice.as_literal().is_none() && !is_null(choice));
        Format::shared(choices.map(|choice| self.trace(choice)))
    }
}

/// Refuses the extreme of values that do not sort as their times, as `12/31/2023` and `02/01/2024` do not.
fn chosen_by(function: &str, format: Option<Format>) -> Result<Option<Format>> {
    let compares = ["min", "max", "least", "greatest"].contains(&function);
    match format {
        Some(format) if compares && !format.parsed.is_in_order() && !format.is_sql_text() => {
            plan_err!("{function} compares values of the format {} as they are stored: cast them first", format.text)
        }
        other => Ok(other),
    }
}

fn is_picker(name: &str) -> bool {
    PICKERS.contains(&name) || name.ends_with("withtime")
}

fn is_null(expr: &Expr) -> bool {
    match expr {
        Expr::Alias(alias) => is_null(&alias.expr),
        Expr::Cast(cast) => is_null(&cast.expr),
        other => other.as_literal().is_some_and(|value| value.is_null()),
    }
}

fn is_null_output(plan: &LogicalPlan, at: usize) -> bool {
    matches!(plan, LogicalPlan::Projection(projection) if projection.expr.get(at).is_some_and(is_null))
}

fn format_of_output(plan: &LogicalPlan, at: usize) -> Result<Option<Format>> {
    let scope = Scope { inputs: plan.inputs(), outer: Vec::new() };
    let trace = |expr: Option<&Expr>| expr.map_or(Ok(None), |expr| scope.trace(expr));
    match plan {
        LogicalPlan::TableScan(scan) => format_of_scanned(scan, at),
        LogicalPlan::EmptyRelation(empty) => {
            let field = empty.schema.field(at);
            only_format(field.name(), field.metadata().get(FORMATS_KEY).into_iter().flat_map(|texts| texts.lines()))
        }
        LogicalPlan::Projection(projection) => trace(projection.expr.get(at)),
        LogicalPlan::Distinct(Distinct::On(distinct)) => trace(distinct.select_expr.get(at)),
        LogicalPlan::SubqueryAlias(alias) => format_of_output(&alias.input, at),
        LogicalPlan::Union(union) => {
            let inputs = union.inputs.iter().filter(|input| !is_null_output(input, at));
            Format::shared(inputs.map(|input| format_of_output(input, at)))
        }
        LogicalPlan::RecursiveQuery(query) => Ok(format_of_output(&query.static_term, at)?.map(Format::lost)),
        LogicalPlan::Aggregate(aggregate) => {
            // Grouping sets put a column of their own between the keys and the aggregates.
            let first_aggregate = aggregate.schema.fields().len() - aggregate.aggr_expr.len();
            match at.checked_sub(first_aggregate) {
                Some(at) => trace(aggregate.aggr_expr.get(at)),
                None => {
                    let keys = datafusion::logical_expr::utils::grouping_set_to_exprlist(&aggregate.group_expr)?;
                    trace(keys.get(at).copied())
                }
            }
        }
        LogicalPlan::Window(window) => match at.checked_sub(window.input.schema().fields().len()) {
            Some(at) => trace(window.window_expr.get(at)),
            None => format_of_output(&window.input, at),
        },
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Unnest(_)
        | LogicalPlan::Subquery(_)
        | LogicalPlan::Repartition(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => {
            scope.trace(&Column::from(plan.schema().qualified_field(at)).into())
        }
        _ => Ok(None),
    }
}

fn format_of_scanned(scan: &TableScan, at: usize) -> Result<Option<Format>> {
    let at = scan.projection.as_ref().map_or(at, |projection| projection[at]);
    if let Some(view) = scan.source.get_logical_plan() {
        return format_of_output(&view, at);
    }
    if let Some(format) = scan.source.get_column_default(&format_key(scan.source.schema().field(at).name())) {
        return format.as_literal().and_then(|text| text.try_as_str()?).map(Format::parse).transpose();
    }
    let Ok(provider) = source_as_provider(&scan.source) else { return Ok(None) };
    let Some(table) = provider.downcast_ref::<PinotTable>() else { return Ok(None) };
    let column = &table.snapshot.columns[at];
    only_format(&column.name, column.time_formats.iter().map(String::as_str))
}

fn format_key(column: &str) -> String {
    format!("{FORMATS_KEY} {column}")
}

/// The formats of a table that is made from `rows`, as the defaults of columns that it does not have. A table in memory
/// keeps nothing else but its fields, whose metadata would spread into casts, unions and exported files.
pub(super) fn formats_as_defaults(rows: &LogicalPlan) -> Vec<(String, Expr)> {
    let scope = Scope::of(rows);
    let as_default = |column: Column| {
        let key = format_key(&column.name);
        Some((key, lit(scope.known_format_of(&Expr::Column(column))?.text)))
    };
    rows.schema().columns().into_iter().filter_map(as_default).collect()
}

fn only_format<'a>(column: &str, texts: impl Iterator<Item = &'a str>) -> Result<Option<Format>> {
    // DataFusion's own cast reads the name of a zone after a time, which a pattern cannot.
    let formats =
        texts.filter(|text| !text.ends_with("yyyy-MM-dd HH:mm:ss z")).map(Format::parse).collect::<Result<Vec<_>>>()?;
    if let Some(other) = formats.iter().find(|format| format.parsed != formats[0].parsed) {
        return plan_err!(
            "segments have both {} and {} as the format of {column:?}: pass the table's schema with --config",
            formats[0].text,
            other.text
        );
    }
    Ok(formats.into_iter().next())
}

/// A plan with no rows and the columns of `table`, which keep their formats.
#[cfg(feature = "export")]
pub(crate) fn without_rows(table: &crate::snapshot::Snapshot) -> Result<LogicalPlan> {
    use datafusion::common::DFSchema;
    use datafusion::logical_expr::EmptyRelation;

    let fields = table.schema.fields().iter().zip(&table.columns).map(|(field, column)| {
        let mut field = field.as_ref().clone();
        if !column.time_formats.is_empty() {
            field.metadata_mut().insert(FORMATS_KEY.to_owned(), column.time_formats.join("\n"));
        }
        field
    });
    let schema = DFSchema::from_unqualified_fields(fields.collect(), Default::default())?;
    Ok(LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema: schema.into() }))
}
