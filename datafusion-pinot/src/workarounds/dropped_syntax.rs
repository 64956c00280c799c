//! Syntax that DataFusion parses and then ignores. Nothing of it is left in a plan, so this works on the statement.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result, plan_datafusion_err};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    self, ColumnOption, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
    GroupByExpr, Ident, NamedWindowDefinition, NamedWindowExpr, Query, Select, SetExpr, TableConstraint, VisitorMut,
    WindowFrame, WindowSpec, WindowType,
};

use super::cast_names;
use crate::Dialect;
use crate::session::names::visit;

pub(super) fn honour_or_refuse(statement: &mut Statement, dialect: Dialect) -> Result<()> {
    visit(statement, &mut Clauses { dialect, ..Clauses::default() }).break_value().map_or(Ok(()), Err)
}

#[derive(Default)]
struct Clauses {
    dialect: Dialect,
    has_unnest: bool,
    /// The `WINDOW` clause of each enclosing query and `SELECT`, the innermost last.
    windows: Vec<Vec<NamedWindowDefinition>>,
}

fn refuse(syntax: &str) -> ControlFlow<DataFusionError> {
    ControlFlow::Break(plan_datafusion_err!("{syntax} is not supported"))
}

/// The window called `name`. A definition can build only on those before it.
fn named_window(name: &Ident, defined: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let folded = |name: &Ident| if name.quote_style.is_some() { name.value.clone() } else { name.value.to_lowercase() };
    let at = defined.iter().position(|definition| folded(&definition.0) == folded(name));
    let at = at.ok_or_else(|| plan_datafusion_err!("the window {name} is not defined"))?;
    match &defined[at].1 {
        NamedWindowExpr::NamedWindow(other) => named_window(other, &defined[..at]),
        NamedWindowExpr::WindowSpec(window) => with_base(window.clone(), &defined[..at]),
    }
}

/// DataFusion reads `OVER (w ORDER BY x)` without its `w` (apache/datafusion#26400).
fn with_base(mut window: WindowSpec, defined: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let Some(name) = window.window_name.take() else { return Ok(window) };
    let base = named_window(&name, defined)?;
    if !window.partition_by.is_empty() || !window.order_by.is_empty() && !base.order_by.is_empty() {
        return Err(plan_datafusion_err!("a window cannot replace the PARTITION BY or ORDER BY of {name}"));
    }
    window.order_by.extend(base.order_by);
    Ok(WindowSpec {
        partition_by: base.partition_by,
        window_frame: window.window_frame.or(base.window_frame),
        ..window
    })
}

/// In `quantile_cont(x, 0.5 ORDER BY y)`, DataFusion puts `y` in the place of `x`.
fn orders_percentile_by_another(function: &Function) -> bool {
    let FunctionArguments::List(list) = &function.args else { return false };
    let ([FunctionArg::Unnamed(FunctionArgExpr::Expr(value)), _, ..], [FunctionArgumentClause::OrderBy(keys), ..]) =
        (list.args.as_slice(), list.clauses.as_slice())
    else {
        return false;
    };
    let name = function.name.to_string().to_lowercase();
    let spelling = |expr: &Expr| match expr {
        Expr::Identifier(name) if name.quote_style.is_none() => name.value.to_lowercase(),
        other => other.to_string(),
    };
    let is_fraction = matches!(value, Expr::Value(_));
    (name.contains("percentile_cont") || name == "quantile_cont")
        && !is_fraction
        && keys.iter().any(|key| spelling(&key.expr) != spelling(value))
}

impl Clauses {
    fn spell_out_window(&self, function: &mut Function) -> Result<()> {
        let defined = self.windows.last().map_or(&[][..], Vec::as_slice);
        let mut window = match function.over.take() {
            Some(WindowType::NamedWindow(name)) => named_window(&name, defined)?,
            Some(WindowType::WindowSpec(window)) => with_base(window, defined)?,
            None => return Ok(()),
        };
        // DataFusion would choose ROWS where it believes, not always rightly, that no two rows tie.
        if !window.order_by.is_empty() {
            window.window_frame.get_or_insert_with(WindowFrame::default);
        }
        function.over = Some(WindowType::WindowSpec(window));

        // It panics on these (apache/datafusion#24595).
        let name = function.name.to_string().to_lowercase();
        let has_no_arguments = matches!(&function.args, FunctionArguments::List(list) if list.args.is_empty());
        if has_no_arguments && ["first_value", "last_value", "nth_value", "lag", "lead"].contains(&name.as_str()) {
            return Err(plan_datafusion_err!("{name} needs an argument"));
        }
        Ok(())
    }
}

impl VisitorMut for Clauses {
    type Break = DataFusionError;

    /// Nothing enforces `UNIQUE` or `PRIMARY KEY`, but the optimizer would trust them (apache/datafusion#23820).
    fn pre_visit_statement(&mut self, statement: &mut ast::Statement) -> ControlFlow<Self::Break> {
        if let ast::Statement::CreateTable(table) = statement {
            table
                .constraints
                .retain(|rule| !matches!(rule, TableConstraint::Unique(_) | TableConstraint::PrimaryKey(_)));
            for column in &mut table.columns {
                column
                    .options
                    .retain(|rule| !matches!(rule.option, ColumnOption::Unique(_) | ColumnOption::PrimaryKey(_)));
            }
        }
        ControlFlow::Continue(())
    }

    /// `ORDER BY` belongs to the query, but can name the windows of its `SELECT`.
    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        self.windows.push(if let SetExpr::Select(select) = &*query.body {
            select.named_window.clone()
        } else {
            Vec::new()
        });
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        // Pinot's dialect names each output itself.
        if self.dialect == Dialect::DataFusion {
            cast_names::mend_order(query);
        }
        self.windows.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
        if let Some(modifier) = modifiers.first() {
            return refuse(&format!("GROUP BY … {modifier}"));
        }
        if select.prewhere.is_some() {
            return refuse("PREWHERE");
        }
        if !select.connect_by.is_empty() {
            return refuse("CONNECT BY");
        }
        if select.exclude.is_some() {
            return refuse("EXCLUDE after the list of outputs");
        }
        self.windows.push(std::mem::take(&mut select.named_window));
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        if self.has_unnest && !cast_names::mend_unnests(select) {
            return refuse("in one SELECT, unnest of a list beside unnest of its cast");
        }
        self.windows.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        self.has_unnest |= cast_names::is_unnest(expr);
        let Expr::Function(function) = expr else { return ControlFlow::Continue(()) };
        if orders_percentile_by_another(function) {
            return refuse("a percentile of one value in the order of another");
        }
        self.spell_out_window(function).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}
