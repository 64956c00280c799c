//! Which columns a name in a statement can mean, by SQL's rules of scope.

use std::collections::{BTreeSet, HashMap};

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Query, Select, SelectItem, SetExpr, TableAlias, TableFactor, TableWithJoins,
};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) ignores_case: bool,
}

type Columns = BTreeSet<Column>;

impl Column {
    /// Whether an unquoted name, lower-cased, means this column.
    fn answers_to(&self, lower: &str) -> bool {
        self.name == lower || (self.ignores_case && self.name.len() == lower.len() && self.name.to_lowercase() == lower)
    }
}

/// The one column that `ident` means. Among several spellings, only the one that was typed will do.
fn pick<'a>(ident: &Ident, columns: impl Iterator<Item = &'a Column>) -> Option<Option<&'a Column>> {
    let lower = ident.value.to_lowercase();
    let is_meant = |column: &&Column| match ident.quote_style {
        Some(_) => column.name == ident.value,
        None => column.answers_to(&lower),
    };
    let found: Vec<&Column> = columns.filter(is_meant).collect();
    let first = *found.first()?;
    let as_typed = found.iter().copied().find(|column| column.name == ident.value);
    Some(as_typed.or(found.iter().all(|other| other.name == first.name).then_some(first)))
}

/// What one SELECT reads and gives.
#[derive(Default)]
pub(super) struct Scope {
    /// By lower-cased name or alias.
    relations: Vec<(String, Columns)>,
    outputs: Columns,
}

impl Scope {
    fn inputs(&self) -> impl Iterator<Item = &Column> {
        self.relations.iter().flat_map(|(_, columns)| columns)
    }

    /// `None` if the name is not of this scope, and `Some(None)` if it is but no one column fits.
    pub(super) fn column(&self, ident: &Ident) -> Option<Option<&Column>> {
        pick(ident, self.inputs()).or_else(|| self.output(ident))
    }

    pub(super) fn output(&self, ident: &Ident) -> Option<Option<&Column>> {
        pick(ident, self.outputs.iter())
    }

    pub(super) fn column_of(&self, relation: &Ident, ident: &Ident) -> Option<Option<&Column>> {
        let (_, columns) = self.relations.iter().find(|(name, _)| *name == relation.value.to_lowercase())?;
        Some(pick(ident, columns.iter()).flatten())
    }

    /// Two columns that one name means, but that DataFusion would not pair in a join, among those that `is_key` accepts.
    pub(super) fn misspelt_pair(&self, is_key: impl Fn(&str) -> bool) -> Option<(&str, &str)> {
        self.relations.iter().enumerate().find_map(|(index, (_, columns))| {
            columns.iter().find_map(|column| {
                let lower =
                    Some(column.name.to_lowercase()).filter(|lower| column.answers_to(lower) && is_key(lower))?;
                let mut later = self.relations[index + 1..].iter().flat_map(|(_, columns)| columns);
                let other = later.find(|other| other.name != column.name && other.answers_to(&lower))?;
                Some((column.name.as_str(), other.name.as_str()))
            })
        })
    }
}

/// The tables and common table expressions of a statement, by lower-cased name.
#[derive(Default)]
pub(super) struct Tables {
    stored: HashMap<String, Columns>,
    common: HashMap<String, Columns>,
}

impl Tables {
    pub(super) fn add(&mut self, name: &str, columns: impl Iterator<Item = Column>) {
        self.stored.entry(name.to_lowercase()).or_default().extend(columns);
    }

    pub(super) fn column_of(&self, table: &str, ident: &Ident) -> Option<&Column> {
        pick(ident, self.stored.get(table)?.iter()).flatten()
    }

    /// The column that an alias makes. One that is spelt like a table's column takes its spelling, so that the two
    /// shadow and join each other as they would in lower case.
    pub(super) fn alias(&self, alias: &Ident, scope: &Scope) -> Column {
        if alias.quote_style.is_some() {
            return Column { name: alias.value.clone(), ignores_case: false };
        }
        let like = pick(alias, scope.inputs()).or_else(|| pick(alias, self.stored.values().flatten())).flatten();
        Column { name: like.map_or_else(|| alias.value.to_lowercase(), |like| like.name.clone()), ignores_case: true }
    }

    pub(super) fn scope_of_query(&mut self, query: &Query) -> Scope {
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            let columns = self.scope_of_query(&cte.query).outputs;
            let (name, columns) = self.renamed(Some(&cte.alias), (String::new(), columns));
            self.common.entry(name).or_default().extend(columns);
        }
        let mut body = query.body.as_ref();
        loop {
            match body {
                SetExpr::Select(select) => return self.scope_of_select(select),
                SetExpr::Query(query) => return self.scope_of_query(query),
                SetExpr::SetOperation { left, .. } => body = left,
                _ => return Scope::default(),
            }
        }
    }

    pub(super) fn scope_of_select(&mut self, select: &Select) -> Scope {
        let mut scope = Scope::default();
        select.from.iter().for_each(|from| self.add_relations(from, &mut scope));
        let mut outputs = Columns::new();
        for item in &select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => outputs.extend([self.alias(alias, &scope)]),
                SelectItem::UnnamedExpr(Expr::Identifier(ident)) => {
                    outputs.extend(scope.column(ident).flatten().cloned())
                }
                SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => {
                    if let [.., relation, ident] = parts.as_slice() {
                        outputs.extend(scope.column_of(relation, ident).flatten().cloned());
                    }
                }
                SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..) => outputs.extend(scope.inputs().cloned()),
                _ => {}
            }
        }
        if select.projection.is_empty() {
            outputs.extend(scope.inputs().cloned());
        }
        Scope { outputs, ..scope }
    }

    fn add_relations(&mut self, from: &TableWithJoins, scope: &mut Scope) {
        for factor in std::iter::once(&from.relation).chain(from.joins.iter().map(|join| &join.relation)) {
            let (alias, relation) = match factor {
                TableFactor::Table { name, alias, .. } => {
                    let name = name.0.last().and_then(|part| part.as_ident());
                    let name = name.map(|name| name.value.to_lowercase()).unwrap_or_default();
                    // An expression can read the table that it is named after.
                    let sources = self.common.get(&name).into_iter().chain(self.stored.get(&name));
                    let columns = sources.flatten().cloned().collect();
                    (alias, (name, columns))
                }
                TableFactor::Derived { subquery, alias, .. } => {
                    (alias, (String::new(), self.scope_of_query(subquery).outputs))
                }
                TableFactor::UNNEST { alias, .. } => (alias, Default::default()),
                TableFactor::NestedJoin { table_with_joins, alias } => {
                    let mut nested = Scope::default();
                    self.add_relations(table_with_joins, &mut nested);
                    if alias.is_none() {
                        scope.relations.extend(nested.relations);
                        continue;
                    }
                    (alias, (String::new(), nested.inputs().cloned().collect()))
                }
                _ => continue,
            };
            scope.relations.push(self.renamed(alias.as_ref(), relation));
        }
    }

    fn renamed(&self, alias: Option<&TableAlias>, (name, columns): (String, Columns)) -> (String, Columns) {
        let Some(alias) = alias else { return (name, columns) };
        let listed: Columns = alias.columns.iter().map(|column| self.alias(&column.name, &Scope::default())).collect();
        (alias.name.value.to_lowercase(), if listed.is_empty() { columns } else { listed })
    }
}
