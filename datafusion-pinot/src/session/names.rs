//! Rewrites a statement's unquoted names into the spelling of the Pinot columns that they mean.

use std::ops::ControlFlow;

use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{
    self, ExcludeSelectItem, Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, ObjectNamePart, OrderByKind, Query,
    Select, SelectItem, TableAlias, TableFactor, VisitMut, VisitorMut,
};

use super::scope::{Column, Scope, Tables};
use super::sql_setup::{PINOT_QUERY, READ_PINOT};
use crate::PinotTable;
use crate::workarounds::merged_columns::{self, MergedPlace};

/// Their columns are Pinot's.
const TABLE_FUNCTIONS: [&str; 2] = [READ_PINOT, PINOT_QUERY];

/// The names whose case is ignored.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Matching {
    UnquotedPinotNames,
    AllNames,
}

pub(crate) async fn match_case(state: &SessionState, statement: &mut Statement, matching: Matching) -> Result<()> {
    if !state.config_options().sql_parser.enable_ident_normalization {
        return Ok(());
    }
    let (mut speller, mut calls_function) = (Speller::default(), false);
    for reference in state.resolve_table_references(statement)? {
        if TABLE_FUNCTIONS.contains(&reference.table()) {
            calls_function = true;
            continue;
        }
        // Planning reports a table that is missing, and the reference may be to one that the statement creates.
        let Ok(schema) = state.schema_for_ref(reference.clone()) else { continue };
        let Some(table) = schema.table(reference.table()).await? else { continue };
        // A view keeps the spelling of the columns that it was made from.
        let ignores_case =
            matching == Matching::AllNames || table.is::<PinotTable>() || table.get_logical_plan().is_some();
        speller.add(reference.table(), &table, ignores_case);
    }
    for name in TABLE_FUNCTIONS.into_iter().filter(|_| calls_function) {
        let (mut calls, Some(function)) = (Calls(name, Vec::new()), state.table_functions().get(name)) else {
            continue;
        };
        let _ = visit(statement, &mut calls);
        for arguments in calls.1 {
            speller.add(
                name,
                &function.create_table_provider_with_args(TableFunctionArgs::new(&arguments, state))?,
                true,
            );
        }
    }
    let place = if matching == Matching::AllNames { MergedPlace::First } else { MergedPlace::Left };
    merged_columns::join_with_on(statement, &speller.tables, place)?;
    if speller.has_mixed_case
        && let ControlFlow::Break(error) = visit(statement, &mut speller)
    {
        return Err(error);
    }
    Ok(())
}

#[derive(Default)]
struct Speller {
    tables: Tables,
    has_mixed_case: bool,
    /// One for each enclosing query and SELECT, the innermost last.
    scopes: Vec<Scope>,
}

fn last_part(name: &mut ObjectName) -> Option<&mut Ident> {
    match name.0.last_mut()? {
        ObjectNamePart::Identifier(ident) => Some(ident),
        ObjectNamePart::Function(_) => None,
    }
}

pub(crate) fn visit<V: VisitorMut>(statement: &mut Statement, visitor: &mut V) -> ControlFlow<V::Break> {
    match statement {
        Statement::Statement(statement) => statement.visit(visitor),
        Statement::Explain(explain) => visit(&mut explain.statement, visitor),
        Statement::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => query.visit(visitor),
            CopyToSource::Relation(_) => ControlFlow::Continue(()),
        },
        _ => ControlFlow::Continue(()),
    }
}

/// A table function, and the arguments of each call of it.
struct Calls(&'static str, Vec<Vec<datafusion::prelude::Expr>>);

impl VisitorMut for Calls {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        let text = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(value))) => {
                value.clone().into_string().map(datafusion::prelude::lit)
            }
            _ => None,
        };
        if let TableFactor::Table { name, args: Some(arguments), .. } = factor
            && name.to_string().eq_ignore_ascii_case(self.0)
        {
            self.1.extend(arguments.args.iter().map(text).collect::<Option<Vec<_>>>());
        }
        ControlFlow::Continue(())
    }
}

fn spell_as(ident: &mut Ident, column: Option<&Column>) {
    if let Some(column) = column.filter(|_| ident.quote_style.is_none()) {
        (ident.value, ident.quote_style) = (column.name.clone(), Some('"'));
    }
}

impl Speller {
    fn add(&mut self, name: &str, table: &std::sync::Arc<dyn TableProvider>, ignores_case: bool) {
        let schema = table.schema();
        let names = schema.fields().iter().map(|field| field.name());
        self.has_mixed_case |= ignores_case && names.clone().any(|name| name.chars().any(char::is_uppercase));
        self.tables.add(name, names.map(|name| Column { name: name.clone(), ignores_case }));
    }

    fn respell(&self, ident: &mut Ident) {
        spell_as(ident, self.scopes.iter().rev().find_map(|scope| scope.column(ident)).flatten());
    }

    /// The column follows the first part that names a relation, or else comes first. Later parts are its fields.
    fn respell_path(&self, parts: &mut [Ident]) {
        for at in 1..parts.len() {
            if let Some(column) = self.scopes.iter().rev().find_map(|scope| scope.column_of(&parts[at - 1], &parts[at]))
            {
                return spell_as(&mut parts[at], column);
            }
        }
        parts.iter_mut().take(1).for_each(|first| self.respell(first));
    }

    fn respell_alias(&self, alias: &mut Ident, scope: &Scope) {
        spell_as(alias, Some(&self.tables.alias(alias, scope)));
    }

    fn respell_columns(&self, alias: &mut TableAlias) {
        alias.columns.iter_mut().for_each(|column| self.respell_alias(&mut column.name, &Scope::default()));
    }
}

impl VisitorMut for Speller {
    type Break = DataFusionError;

    /// An INSERT lists columns of its table.
    fn pre_visit_statement(&mut self, statement: &mut ast::Statement) -> ControlFlow<Self::Break> {
        if let ast::Statement::Insert(ast::Insert { table: ast::TableObject::TableName(table), columns, .. }) =
            statement
        {
            let table = last_part(table).map(|name| name.value.to_lowercase()).unwrap_or_default();
            columns
                .iter_mut()
                .filter_map(last_part)
                .for_each(|name| spell_as(name, self.tables.column_of(&table, name)));
        }
        ControlFlow::Continue(())
    }

    /// ORDER BY belongs to the query, but names the columns of its SELECT, and first of all the outputs.
    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        self.tables.add_common_tables(query);
        let scope = self.tables.scope_of_query(query);
        for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            self.respell_columns(&mut cte.alias);
        }
        if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_mut().map(|order| &mut order.kind) {
            for key in keys {
                if let Expr::Identifier(ident) = &mut key.expr
                    && let Some(Some(output)) = scope.output(ident)
                {
                    *ident = Ident::with_quote('"', &output.name);
                }
            }
        }
        self.scopes.push(scope);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.scopes.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        let scope = self.tables.scope_of_select(select);
        let respell = |name: &mut Ident| spell_as(name, scope.column(name).flatten());
        for item in &mut select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => self.respell_alias(alias, &scope),
                SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
                    let excluded = match &mut options.opt_exclude {
                        Some(ExcludeSelectItem::Single(name)) => std::slice::from_mut(name),
                        Some(ExcludeSelectItem::Multiple(names)) => names,
                        None => &mut [],
                    };
                    let excepted = options.opt_except.iter_mut().flat_map(|except| {
                        std::iter::once(&mut except.first_element).chain(&mut except.additional_elements)
                    });
                    let replaced = options.opt_replace.iter_mut().flat_map(|replace| &mut replace.items);
                    let replaced = replaced.map(|item| &mut item.column_name);
                    excluded.iter_mut().filter_map(last_part).chain(excepted).chain(replaced).for_each(respell);
                }
                _ => {}
            }
        }
        self.scopes.push(scope);
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, _: &mut Select) -> ControlFlow<Self::Break> {
        self.scopes.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Self::Break> {
        if let TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::UNNEST { alias: Some(alias), .. }
        | TableFactor::NestedJoin { alias: Some(alias), .. } = factor
        {
            self.respell_columns(alias);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        match expr {
            Expr::Identifier(ident) => self.respell(ident),
            Expr::CompoundIdentifier(parts) => self.respell_path(parts),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
