//! Rewrites a statement's unquoted names into the spelling of the Pinot columns that they mean.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, FunctionArg, FunctionArgExpr, Ident, JoinConstraint, JoinOperator, ObjectName,
    ObjectNamePart, Query, Select, SelectItem, TableAlias, TableFactor, VisitMut, VisitorMut,
};

use super::sql_setup::READ_PINOT;
use crate::PinotTable;

pub(super) async fn match_case(state: &SessionState, statement: &mut Statement) -> Result<()> {
    if !state.config_options().sql_parser.enable_ident_normalization {
        return Ok(());
    }
    let (mut speller, mut calls_function) = (Speller::default(), false);
    for reference in state.resolve_table_references(statement)? {
        if reference.table() == READ_PINOT {
            calls_function = true;
            continue;
        }
        // Planning reports a table that is missing, and the reference may be to one that the statement creates.
        let Ok(schema) = state.schema_for_ref(reference.clone()) else { continue };
        let Some(table) = schema.table(reference.table()).await? else { continue };
        // A view keeps the spelling of the columns that it was made from.
        let ignores_case = table.is::<PinotTable>() || table.get_logical_plan().is_some();
        speller.add(reference.table(), &table, ignores_case);
    }
    if let (Some(function), true) = (state.table_functions().get(READ_PINOT), calls_function) {
        let mut calls = ReadPinotCalls::default();
        visit(statement, &mut calls);
        // Planning reports a call that fails.
        let tables = calls.0.iter().filter_map(|arguments| {
            function.create_table_provider_with_args(TableFunctionArgs::new(arguments, state)).ok()
        });
        tables.for_each(|table| speller.add(READ_PINOT, &table, true));
    }
    if speller.has_mixed_case {
        visit(statement, &mut speller);
    }
    Ok(())
}

#[derive(Default)]
struct Speller {
    /// Each table's lower-cased name, its columns, and whether they ignore case.
    schemas: Vec<(String, datafusion::arrow::datatypes::SchemaRef, bool)>,
    has_mixed_case: bool,
    /// From an alias to its table, both lower-cased.
    aliases: HashMap<String, String>,
    /// For each enclosing SELECT, the tables that it reads directly, or `None` if it also reads a subquery.
    scopes: Vec<Option<HashSet<String>>>,
}

fn last_part(name: &mut ObjectName) -> Option<&mut Ident> {
    match name.0.last_mut()? {
        ObjectNamePart::Identifier(ident) => Some(ident),
        ObjectNamePart::Function(_) => None,
    }
}

fn visit(statement: &mut Statement, visitor: &mut impl VisitorMut) {
    match statement {
        Statement::Statement(statement) => _ = statement.visit(visitor),
        Statement::Explain(explain) => visit(&mut explain.statement, visitor),
        Statement::CopyTo(copy) => {
            if let CopyToSource::Query(query) = &mut copy.source {
                let _ = query.visit(visitor);
            }
        }
        _ => {}
    }
}

/// The arguments of each call of the table function.
#[derive(Default)]
struct ReadPinotCalls(Vec<Vec<datafusion::prelude::Expr>>);

impl VisitorMut for ReadPinotCalls {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        let text = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(value))) => {
                value.clone().into_string().map(datafusion::prelude::lit)
            }
            _ => None,
        };
        if let TableFactor::Table { name, args: Some(arguments), .. } = factor
            && name.to_string().eq_ignore_ascii_case(READ_PINOT)
        {
            self.0.extend(arguments.args.iter().map(text).collect::<Option<Vec<_>>>());
        }
        ControlFlow::Continue(())
    }
}

impl Speller {
    fn add(&mut self, name: &str, table: &std::sync::Arc<dyn TableProvider>, ignores_case: bool) {
        self.has_mixed_case |=
            ignores_case && table.schema().fields().iter().any(|field| field.name().chars().any(char::is_uppercase));
        self.schemas.push((name.to_lowercase(), table.schema(), ignores_case));
    }

    /// The one spelling that `name` has among the columns of the tables that `reads` accepts.
    fn spelling(&self, name: &str, reads: impl Fn(&str) -> bool) -> Option<String> {
        let lower = name.to_lowercase();
        let mut spellings: Vec<&String> = Vec::new();
        for (_, schema, ignores_case) in self.schemas.iter().filter(|(table, ..)| reads(table)) {
            let names = schema.fields().iter().map(|field| field.name());
            spellings.extend(names.filter(|column| {
                **column == lower || (*ignores_case && column.len() == lower.len() && column.to_lowercase() == lower)
            }));
        }
        let as_typed = spellings.iter().find(|spelling| **spelling == name);
        as_typed
            .or(spellings.first().filter(|first| spellings.iter().all(|other| other == *first)))
            .map(|spelling| (*spelling).clone())
    }

    fn respell(&self, ident: &mut Ident, qualifier: Option<&Ident>) {
        if ident.quote_style.is_some() {
            return;
        }
        let table = qualifier
            .map(|qualifier| qualifier.value.to_lowercase())
            .map(|name| self.aliases.get(&name).cloned().unwrap_or(name));
        let nearest = match (&table, self.scopes.last()) {
            (Some(table), _) => self.spelling(&ident.value, |other| other == table),
            (None, Some(Some(tables))) => self.spelling(&ident.value, |other| tables.contains(other)),
            _ => None,
        };
        if let Some(spelling) = nearest.or_else(|| self.spelling(&ident.value, |_| true)) {
            (ident.value, ident.quote_style) = (spelling, Some('"'));
        }
    }

    fn respell_columns(&self, alias: &mut TableAlias) {
        alias.columns.iter_mut().for_each(|column| self.respell(&mut column.name, None));
    }

    fn enter(&mut self, select: &mut Select) {
        let mut tables = Some(HashSet::new());
        for factor in select.from.iter_mut().flat_map(|from| {
            std::iter::once(&mut from.relation).chain(from.joins.iter_mut().map(|join| &mut join.relation))
        }) {
            let table = match factor {
                TableFactor::Table { name, alias, .. } => {
                    last_part(name).map(|table| (table.value.to_lowercase(), alias))
                }
                _ => None,
            };
            let table = table.filter(|(table, _)| self.schemas.iter().any(|(known, ..)| known == table));
            if let Some((table, Some(alias))) = &table {
                self.aliases.insert(alias.name.value.to_lowercase(), table.clone());
            }
            tables = tables.zip(table).map(|(mut tables, (table, _))| {
                tables.insert(table);
                tables
            });
        }
        self.scopes.push(tables);
    }
}

impl VisitorMut for Speller {
    type Break = ();

    /// ORDER BY belongs to the query, but names the columns of its SELECT.
    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        query
            .with
            .iter_mut()
            .flat_map(|with| &mut with.cte_tables)
            .for_each(|cte| self.respell_columns(&mut cte.alias));
        match query.body.as_mut() {
            datafusion::sql::sqlparser::ast::SetExpr::Select(select) => self.enter(select),
            _ => self.scopes.push(None),
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.scopes.pop();
        ControlFlow::Continue(())
    }

    /// An alias that is spelt like a column is respelt too, so that the references to it still find it.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        self.enter(select);
        for item in &mut select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => self.respell(alias, None),
                SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
                    let excluded = match &mut options.opt_exclude {
                        Some(ExcludeSelectItem::Single(name)) => std::slice::from_mut(name),
                        Some(ExcludeSelectItem::Multiple(names)) => names,
                        None => &mut [],
                    };
                    let excepted = options.opt_except.iter_mut().flat_map(|except| {
                        std::iter::once(&mut except.first_element).chain(&mut except.additional_elements)
                    });
                    excluded.iter_mut().filter_map(last_part).chain(excepted).for_each(|name| self.respell(name, None));
                }
                _ => {}
            }
        }
        for join in select.from.iter_mut().flat_map(|from| &mut from.joins) {
            use JoinOperator::*;
            if let Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on)
            | LeftSemi(on) | RightSemi(on) | LeftAnti(on) | RightAnti(on) = &mut join.join_operator
                && let JoinConstraint::Using(names) = on
            {
                names.iter_mut().filter_map(last_part).for_each(|name| self.respell(name, None));
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, _: &mut Select) -> ControlFlow<()> {
        self.scopes.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } = factor
        {
            self.respell_columns(alias);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        match expr {
            Expr::Identifier(ident) => self.respell(ident, None),
            Expr::CompoundIdentifier(parts) => {
                if let [.., qualifier, column] = parts.as_mut_slice() {
                    self.respell(column, Some(qualifier));
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
