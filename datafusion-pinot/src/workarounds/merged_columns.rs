//! `USING` and `NATURAL` merge two columns into one. DataFusion keeps one of the two instead: for `*` the one whose table
//! sorts first, and for a bare name the left one, even where an outer join has made that null
//! (apache/datafusion#22881).
//!
//! A plan no longer shows which columns were written without their table. So a statement's joins are rewritten with `ON`
//! before it is planned, and a plan that comes by another way is refused if it may be wrong.

use std::ops::ControlFlow;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DataFusionError, JoinType, Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{self as logical, LogicalPlan};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, ExcludeSelectItem, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, OrderBy, OrderByExpr,
    OrderByKind, Query, ReplaceSelectElement, ReplaceSelectItem, Select, SelectItem, SelectItemQualifiedWildcardKind,
    SetExpr, TableAlias, TableFactor, TableWithJoins, Value, VisitMut, VisitorMut, WildcardAdditionalOptions, With,
};

use crate::dialect::call_as_spelt;
use crate::session::names::visit;
use crate::session::scope::{Column, Scope, Tables, excluded_names, pick};

/// Where `*` puts a merged column.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MergedPlace {
    /// In the left column's place, as DuckDB does.
    Left,
    /// Before all others, as Pinot does.
    First,
}

/// One table of a `FROM` clause.
struct Relation {
    name: ObjectName,
    columns: Vec<Column>,
    /// The columns that have been merged into another table's.
    hidden: Vec<Column>,
    merged: Vec<Merged>,
}

#[derive(Clone)]
struct Merged {
    column: Column,
    value: Expr,
    /// Lower for those that come earlier in [`MergedPlace::First`].
    rank: (isize, usize),
}

fn quoted(column: &Column) -> Ident {
    Ident::with_quote('"', &column.name)
}

impl Relation {
    fn has_unknown_columns(&self) -> bool {
        self.columns.iter().any(Column::is_unknown)
    }

    fn visible(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| !self.hidden.contains(column))
    }

    fn qualified(&self, column: &Column) -> Expr {
        let table = self.name.0.iter().filter_map(|part| part.as_ident()).cloned();
        Expr::CompoundIdentifier(table.chain([quoted(column)]).collect())
    }

    fn value_of(&self, column: &Column) -> Expr {
        let merged = self.merged.iter().find(|merged| merged.column == *column);
        merged.map_or_else(|| self.qualified(column), |merged| merged.value.clone())
    }
}

/// The relations that have a column called `name`, each with that column.
fn having(relations: &[Relation], name: &Ident) -> Vec<(usize, Column)> {
    let found = |(at, relation): (usize, &Relation)| Some((at, pick(name, relation.visible())??.clone()));
    relations.iter().enumerate().filter_map(found).collect()
}

/// The one column that `name` means on one side of a join.
fn key_of(side: &mut [Relation], name: &Ident) -> Result<(usize, Column)> {
    match (having(side, name).as_slice(), side) {
        ([only], _) => Ok(only.clone()),
        // The columns of a table function are not known here, and planning reports one that is missing.
        ([], [relation]) if relation.has_unknown_columns() => {
            let name = if name.quote_style.is_some() { name.value.clone() } else { name.value.to_lowercase() };
            Ok((0, Column { name, ignores_case: false }))
        }
        ([], _) => plan_err!("the join is USING {name}, which one of its sides does not have"),
        _ => plan_err!("the join merges {name}, which one of its sides has twice"),
    }
}

fn common_names(left: &[Relation], right: &[Relation]) -> Result<Vec<Ident>> {
    if let Some(unknown) = left.iter().chain(right).find(|relation| relation.has_unknown_columns()) {
        return plan_err!("a NATURAL join needs to know the columns of {}: list them after its alias", unknown.name);
    }
    let as_name = |column: &Column| if column.is_found_unquoted() { Ident::new(&column.name) } else { quoted(column) };
    let names = left.iter().flat_map(Relation::visible).map(as_name);
    Ok(names.filter(|name| !having(right, name).is_empty()).collect())
}

fn constraint_of(operator: &mut JoinOperator) -> Option<(JoinType, &mut JoinConstraint)> {
    Some(match operator {
        JoinOperator::Join(on) | JoinOperator::Inner(on) => (JoinType::Inner, on),
        JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (JoinType::Left, on),
        JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (JoinType::Right, on),
        JoinOperator::FullOuter(on) => (JoinType::Full, on),
        JoinOperator::LeftSemi(on) | JoinOperator::LeftAnti(on) => (JoinType::LeftSemi, on),
        JoinOperator::RightSemi(on) | JoinOperator::RightAnti(on) => (JoinType::RightSemi, on),
        _ => return None,
    })
}

fn merges_columns(from: &mut TableWithJoins) -> bool {
    let is_nested_merge = |factor: &mut TableFactor| match factor {
        TableFactor::NestedJoin { table_with_joins, .. } => merges_columns(table_with_joins),
        _ => false,
    };
    let is_merge = |operator: &mut JoinOperator| {
        matches!(constraint_of(operator), Some((_, JoinConstraint::Using(_) | JoinConstraint::Natural)))
    };
    is_nested_merge(&mut from.relation)
        || from.joins.iter_mut().any(|join| is_merge(&mut join.join_operator) || is_nested_merge(&mut join.relation))
}

/// What the bare names of one `SELECT` mean.
struct Frame {
    scope: Scope,
    merged: Vec<Merged>,
}

/// Rewrites each join of `statement` that merges columns. `tables` are those that it reads.
pub(crate) fn join_with_on(statement: &mut Statement, tables: &Tables, place: MergedPlace) -> Result<()> {
    if visit(statement, &mut FindMerge).is_continue() {
        return Ok(());
    }
    let mut merging = MergeColumns {
        tables: tables.clone(),
        place,
        frames: Vec::new(),
        queries: Vec::new(),
        parameters: Vec::new(),
        count: 0,
    };
    checked(visit(statement, &mut merging))
}

struct FindMerge;

impl VisitorMut for FindMerge {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        if select.from.iter_mut().any(merges_columns) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

/// The clauses of a query that are visited by hand, since each sees other names than the visitor's order would give it.
struct Visited {
    with: Option<With>,
    order_by: Option<OrderBy>,
    /// How many common table expressions the query itself found in scope.
    outer_tables: usize,
}

struct MergeColumns {
    tables: Tables,
    place: MergedPlace,
    /// One for each enclosing `SELECT`, the innermost last.
    frames: Vec<Frame>,
    /// One for each enclosing query.
    queries: Vec<Visited>,
    /// Those of each enclosing lambda, which hide columns.
    parameters: Vec<Vec<String>>,
    /// Counts the merging joins so far.
    count: isize,
}

impl MergeColumns {
    /// `place` tells it from the other tables of its `FROM`, in case it needs an alias.
    fn relations_of_factor(&mut self, factor: &mut TableFactor, place: &str) -> Result<Vec<Relation>> {
        let columns = self.tables.columns_of_factor(factor);
        let name = match factor {
            TableFactor::NestedJoin { table_with_joins, alias: None } => return self.join(table_with_joins, place),
            // Its own joins are left to DataFusion, and refused if they may be wrong.
            TableFactor::NestedJoin { alias: Some(alias), .. } => Some(alias.name.clone().into()),
            TableFactor::Table { name, alias: None, args: None, .. } => Some(name.clone()),
            TableFactor::Table { alias, .. }
            | TableFactor::Derived { alias, .. }
            | TableFactor::UNNEST { alias, .. }
            | TableFactor::Function { alias, .. } => {
                let name = Ident::new(format!("subquery_{place}"));
                let made = TableAlias { explicit: true, name, columns: Vec::new(), at: None };
                Some(alias.get_or_insert(made).name.clone().into())
            }
            _ => None,
        };
        let name = name.ok_or_else(|| plan_datafusion_err!("{factor} cannot be joined with USING or NATURAL"))?;
        Ok(vec![Relation { name, columns, hidden: Vec::new(), merged: Vec::new() }])
    }

    /// Gives each join an `ON`, and returns the relations whose columns come out.
    fn join(&mut self, from: &mut TableWithJoins, place: &str) -> Result<Vec<Relation>> {
        let mut left = self.relations_of_factor(&mut from.relation, &format!("{place}_1"))?;
        for (join, number) in from.joins.iter_mut().zip(2..) {
            let mut right = self.relations_of_factor(&mut join.relation, &format!("{place}_{number}"))?;
            let Some((join_type, constraint)) = constraint_of(&mut join.join_operator) else {
                left.extend(right);
                continue;
            };
            let names = match &*constraint {
                JoinConstraint::Using(names) => Some(names.iter().map(only_part).collect::<Result<_>>()?),
                JoinConstraint::Natural => Some(common_names(&left, &right)?),
                _ => None,
            };
            if let Some(names) = names {
                *constraint = JoinConstraint::On(self.merge(&mut left, &mut right, join_type, names)?);
            } else if let JoinConstraint::On(condition) = constraint {
                // It sees the columns as they are merged so far.
                let merged = left.iter().chain(&right).flat_map(|relation| relation.merged.clone()).collect();
                self.frames.push(Frame { scope: Scope::default(), merged });
                let visited = condition.visit(self);
                self.frames.pop();
                checked(visited)?;
            }
            match join_type {
                JoinType::LeftSemi => {}
                JoinType::RightSemi => left = right,
                _ => left.extend(right),
            }
        }
        Ok(left)
    }

    /// Returns the join's condition.
    fn merge(
        &mut self,
        left: &mut [Relation],
        right: &mut [Relation],
        join_type: JoinType,
        names: Vec<Ident>,
    ) -> Result<Expr> {
        self.count += 1;
        let mut equalities = Vec::new();
        for (position, name) in names.iter().enumerate() {
            // A name that one side knows in any case finds the same spelling in a file.
            let spelling_in =
                |side: &[Relation]| having(side, name).first().map_or(name.clone(), |(_, own)| quoted(own));
            let (left_spelling, right_spelling) = (spelling_in(left), spelling_in(right));
            let (left_at, left_column) = key_of(left, name).or_else(|_| key_of(left, &right_spelling))?;
            let (right_at, right_column) = key_of(right, name).or_else(|_| key_of(right, &left_spelling))?;
            let left_value = left[left_at].value_of(&left_column);
            let right_value = right[right_at].value_of(&right_column);
            equalities.push(binary(left_value.clone(), BinaryOperator::Eq, right_value.clone()));
            let value = match join_type {
                JoinType::LeftSemi | JoinType::RightSemi => continue,
                JoinType::Right => right_value,
                JoinType::Full => call_as_spelt("coalesce", [left_value, right_value]),
                _ => left_value,
            };
            right[right_at].merged.retain(|merged| merged.column != right_column);
            right[right_at].hidden.push(right_column);
            left[left_at].merged.retain(|merged| merged.column != left_column);
            left[left_at].merged.push(Merged { column: left_column, value, rank: (-self.count, position) });
        }
        let all = equalities.into_iter().reduce(|all, next| binary(all, BinaryOperator::And, next));
        Ok(all.unwrap_or(Expr::value(Value::Boolean(true))))
    }

    /// Rewrites the joins and the `*` of a `SELECT`.
    fn frame_of(&mut self, select: &mut Select) -> Result<Frame> {
        let scope = self.tables.scope_of_select(select);
        if !select.from.iter_mut().any(merges_columns) {
            return Ok(Frame { scope, merged: Vec::new() });
        }
        let mut relations = Vec::new();
        for (from, number) in select.from.iter_mut().zip(1..) {
            relations.extend(self.join(from, &number.to_string())?);
        }
        // A name that a third table has too stays ambiguous.
        let is_only = |merged: &&Merged| having(&relations, &quoted(&merged.column)).len() <= 1;
        let merged = relations.iter().flat_map(|relation| &relation.merged).filter(is_only).cloned().collect();
        let frame = Frame { scope, merged };

        if select.projection.is_empty() {
            select.projection.push(SelectItem::Wildcard(WildcardAdditionalOptions::default()));
        }
        for item in std::mem::take(&mut select.projection) {
            match item {
                SelectItem::Wildcard(options) => select.projection.extend(self.wildcard(&relations, options)?),
                SelectItem::UnnamedExpr(Expr::Identifier(name)) if let Some(merged) = frame.find(&name) => {
                    select.projection.push(merged.as_item());
                }
                other => select.projection.push(other),
            }
        }
        Ok(frame)
    }

    /// The items that stand for a `*`.
    fn wildcard(&self, relations: &[Relation], mut options: WildcardAdditionalOptions) -> Result<Vec<SelectItem>> {
        let excluded: Vec<Ident> = excluded_names(&options).into_iter().cloned().collect();
        match options.opt_exclude.take() {
            Some(ExcludeSelectItem::Single(name)) => drop(only_part(&name)?),
            Some(ExcludeSelectItem::Multiple(names)) => names.iter().try_for_each(|name| only_part(name).map(drop))?,
            None => {}
        }
        options.opt_except = None;
        let replaced = options.opt_replace.take().map(|replace| replace.items).unwrap_or_default();
        let mut named = excluded.iter().chain(replaced.iter().map(|item| &item.column_name));
        if let Some(name) = named.find(|name| having(relations, name).is_empty()) {
            return plan_err!("* has no column {name}");
        }

        let mut in_front: Vec<Merged> = Vec::new();
        let mut items = Vec::new();
        for relation in relations {
            let column_called = |name: &Ident| pick(name, relation.visible()).flatten().cloned();
            let mut left_out = relation.hidden.clone();
            left_out.extend(excluded.iter().filter_map(column_called));
            let mut values: Vec<(Column, Expr)> = replaced
                .iter()
                .filter_map(|item| Some((column_called(&item.column_name)?, item.expr.clone())))
                .collect();
            for merged in &relation.merged {
                if left_out.contains(&merged.column) || values.iter().any(|(column, _)| *column == merged.column) {
                    continue;
                }
                if self.place == MergedPlace::First {
                    in_front.push(merged.clone());
                    left_out.push(merged.column.clone());
                } else if merged.value != relation.qualified(&merged.column) {
                    values.push((merged.column.clone(), merged.value.clone()));
                }
            }
            items.push(qualified_wildcard(relation, &left_out, values, options.clone()));
        }
        in_front.sort_by_key(|merged| merged.rank);
        Ok(in_front.iter().map(Merged::as_item).chain(items).collect())
    }
}

fn qualified_wildcard(
    relation: &Relation,
    left_out: &[Column],
    values: Vec<(Column, Expr)>,
    mut options: WildcardAdditionalOptions,
) -> SelectItem {
    if !left_out.is_empty() {
        let names = left_out.iter().map(|column| ObjectName::from(vec![quoted(column)]));
        options.opt_exclude = Some(ExcludeSelectItem::Multiple(names.collect()));
    }
    if !values.is_empty() {
        let item =
            |(column, expr)| Box::new(ReplaceSelectElement { expr, column_name: quoted(&column), as_keyword: true });
        options.opt_replace = Some(ReplaceSelectItem { items: values.into_iter().map(item).collect() });
    }
    SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(relation.name.clone()), options)
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

fn only_part(name: &ObjectName) -> Result<Ident> {
    match name.0.as_slice() {
        [part] if let Some(ident) = part.as_ident() => Ok(ident.clone()),
        _ => plan_err!("{name} must be a column's name alone"),
    }
}

impl Merged {
    fn as_item(&self) -> SelectItem {
        SelectItem::ExprWithAlias { expr: self.value.clone(), alias: quoted(&self.column) }
    }
}

impl Frame {
    fn find(&self, name: &Ident) -> Option<&Merged> {
        self.merged.iter().find(|merged| pick(name, [&merged.column].into_iter()).is_some())
    }
}

impl MergeColumns {
    fn visit_with(&mut self, with: &mut With) -> ControlFlow<DataFusionError> {
        for cte in &mut with.cte_tables {
            let table = self.tables.columns_of_cte(cte);
            if with.recursive {
                self.tables.visible.push(table.clone());
            }
            cte.query.visit(self)?;
            self.tables.visible.push(table);
        }
        ControlFlow::Continue(())
    }

    /// `ORDER BY` names the columns of its query's `SELECT`, and first of all the outputs.
    fn visit_order(&mut self, keys: &mut [OrderByExpr], mut select: Select) -> ControlFlow<DataFusionError> {
        let has_wildcard = select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)));
        let mut frame = flow(self.frame_of(&mut select))?;
        frame.merged.retain(|merged| aliased(&select, &merged.column).is_none_or(|output| *output == merged.value));
        let is_output = |key: &Expr| match key {
            Expr::Identifier(name) if let Some(merged) = frame.find(name) => {
                has_wildcard || aliased(&select, &merged.column).is_some()
            }
            _ => false,
        };
        let mut computed: Vec<&mut Expr> =
            keys.iter_mut().map(|key| &mut key.expr).filter(|key| !is_output(key)).collect();
        self.frames.push(frame);
        let visited = computed.iter_mut().try_for_each(|key| key.visit(self));
        self.frames.pop();
        visited
    }
}

impl VisitorMut for MergeColumns {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        let mut visited = Visited {
            with: query.with.take(),
            order_by: query.order_by.take(),
            outer_tables: self.tables.visible.len(),
        };
        if let Some(with) = &mut visited.with {
            self.visit_with(with)?;
        }
        if let (SetExpr::Select(select), Some(OrderBy { kind: OrderByKind::Expressions(keys), .. })) =
            (&*query.body, &mut visited.order_by)
        {
            self.visit_order(keys, Select::clone(select))?;
        }
        self.queries.push(visited);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        if let Some(visited) = self.queries.pop() {
            query.with = visited.with;
            query.order_by = visited.order_by;
            self.tables.visible.truncate(visited.outer_tables);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        let frame = flow(self.frame_of(select))?;
        self.frames.push(frame);
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, _: &mut Select) -> ControlFlow<Self::Break> {
        self.frames.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        if let Expr::Lambda(lambda) = expr {
            self.parameters.push(lambda.params.iter().map(|parameter| parameter.name.value.to_lowercase()).collect());
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        if matches!(expr, Expr::Lambda(_)) {
            self.parameters.pop();
        }
        if let Expr::Identifier(name) = expr
            && !self.parameters.iter().any(|own| own.contains(&name.value.to_lowercase()))
            && let Some(frame) =
                self.frames.iter().rfind(|frame| frame.find(name).is_some() || frame.scope.may_have(name))
            && let Some(merged) = frame.find(name)
        {
            *expr = merged.value.clone();
        }
        ControlFlow::Continue(())
    }
}

/// The output that an alias gives the name of `column`.
fn aliased<'a>(select: &'a Select, column: &Column) -> Option<&'a Expr> {
    select.projection.iter().find_map(|item| match item {
        SelectItem::ExprWithAlias { expr, alias } => pick(alias, [column].into_iter()).map(|_| expr),
        _ => None,
    })
}

fn checked(visit: ControlFlow<DataFusionError>) -> Result<()> {
    visit.break_value().map_or(Ok(()), Err)
}

fn flow<T>(result: Result<T>) -> ControlFlow<DataFusionError, T> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

pub(super) fn is_merging_join(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Join(join) if join.join_constraint == logical::JoinConstraint::Using)
}

/// For a plan whose statement was not rewritten, as that of `SessionContext::sql` is not.
pub(super) fn refuse_wrong_merges(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Projection(projection) = &plan else { return Ok(Transformed::no(plan)) };
    let is_output = |key: &logical::Expr| projection.expr.contains(key);
    // A `*` that has kept the right column of a pair.
    let is_misplaced = |(left, right): &(logical::Expr, logical::Expr)| {
        right.try_as_col() < left.try_as_col() && is_output(right) && !is_output(left)
    };
    let may_be_wrong = |node: &LogicalPlan| match node {
        LogicalPlan::Join(join) if is_merging_join(node) => {
            matches!(join.join_type, JoinType::Right | JoinType::Full) || join.on.iter().any(is_misplaced)
        }
        _ => false,
    };
    if projection.input.exists(|node| Ok(may_be_wrong(node)))? {
        return plan_err!(
            "this join with USING or NATURAL could be wrong here: join with ON, or use `PinotSession::sql`"
        );
    }
    Ok(Transformed::no(plan))
}
