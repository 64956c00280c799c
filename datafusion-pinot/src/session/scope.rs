//! Which columns a name in a statement can mean, by SQL's rules of scope.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::{
    Cte, ExcludeSelectItem, Expr, Ident, ObjectName, Query, Select, SelectItem, SelectItemQualifiedWildcardKind,
    SetExpr, SetQuantifier, TableAlias, TableFactor, TableWithJoins, WildcardAdditionalOptions,
};

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) ignores_case: bool,
}

type Columns = Vec<Column>;

impl Column {
    /// Stands for columns that only planning can tell, as those of a table function.
    fn unknown() -> Self {
        Self { name: String::new(), ignores_case: false }
    }

    pub(crate) fn is_unknown(&self) -> bool {
        self.name.is_empty()
    }

    pub(crate) fn is_found_unquoted(&self) -> bool {
        self.answers_to(&self.name.to_lowercase())
    }

    /// Whether an unquoted name, lower-cased, means this column.
    fn answers_to(&self, lower: &str) -> bool {
        self.name == lower || (self.ignores_case && self.name.len() == lower.len() && self.name.to_lowercase() == lower)
    }
}

/// The one column that `ident` means. Among several spellings, only the one that was typed will do.
pub(crate) fn pick<'a>(ident: &Ident, columns: impl Iterator<Item = &'a Column>) -> Option<Option<&'a Column>> {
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

fn last_ident(name: &ObjectName) -> Option<&Ident> {
    name.0.last()?.as_ident()
}

/// The bare names in the `EXCLUDE` or `EXCEPT` of a `*`.
pub(crate) fn excluded_names(options: &WildcardAdditionalOptions) -> Vec<&Ident> {
    let excluded = match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => &[],
    };
    let excepted = options.opt_except.iter();
    let excepted =
        excepted.flat_map(|except| std::iter::once(&except.first_element).chain(&except.additional_elements));
    excluded.iter().filter(|name| name.0.len() == 1).filter_map(last_ident).chain(excepted).collect()
}

fn add_new(known: &mut Columns, more: impl IntoIterator<Item = Column>) {
    let earlier = known.len();
    for column in more {
        if !known[..earlier].contains(&column) {
            known.push(column);
        }
    }
}

/// What one SELECT reads and gives.
#[derive(Default)]
pub(crate) struct Scope {
    /// By lower-cased name or alias.
    relations: Vec<(String, Columns)>,
    outputs: Columns,
}

impl Scope {
    /// Whether `ident` can be a name of this scope.
    pub(crate) fn may_have(&self, ident: &Ident) -> bool {
        self.column(ident).is_some() || self.inputs().any(Column::is_unknown)
    }

    fn inputs(&self) -> impl Iterator<Item = &Column> {
        self.relations.iter().flat_map(|(_, columns)| columns)
    }

    /// The column that an output with no alias makes.
    fn output_of(&self, expr: &Expr) -> Column {
        let found = match expr {
            Expr::Nested(inner) => return self.output_of(inner),
            Expr::Identifier(ident) => self.column(ident),
            Expr::CompoundIdentifier(parts) if let [.., relation, ident] = parts.as_slice() => {
                self.column_of(relation, ident)
            }
            computed => return Column { name: computed.to_string().to_lowercase(), ignores_case: false },
        };
        found.flatten().cloned().unwrap_or_else(Column::unknown)
    }

    /// The columns of a `*`, each name once.
    fn wildcard(&self, relation: Option<&Ident>, options: &WildcardAdditionalOptions) -> Columns {
        let mut columns = Columns::new();
        for (name, own) in &self.relations {
            if relation.is_none_or(|relation| *name == relation.value.to_lowercase()) {
                add_new(&mut columns, own.iter().cloned());
            }
        }
        for name in excluded_names(options) {
            columns.retain(|column| pick(name, [column].into_iter()).is_none());
        }
        columns
    }

    /// `None` if the name is not of this scope, and `Some(None)` if it is but no one column fits.
    pub(crate) fn column(&self, ident: &Ident) -> Option<Option<&Column>> {
        pick(ident, self.inputs()).or_else(|| self.output(ident))
    }

    pub(crate) fn output(&self, ident: &Ident) -> Option<Option<&Column>> {
        pick(ident, self.outputs.iter())
    }

    pub(crate) fn column_of(&self, relation: &Ident, ident: &Ident) -> Option<Option<&Column>> {
        let (_, columns) = self.relations.iter().find(|(name, _)| *name == relation.value.to_lowercase())?;
        Some(pick(ident, columns.iter()).flatten())
    }
}

/// The tables and common table expressions of a statement, by lower-cased name.
#[derive(Default, Clone)]
pub(crate) struct Tables {
    stored: HashMap<String, Columns>,
    /// Every common table expression of each name, for a visitor that does not follow their scopes.
    common: HashMap<String, Columns>,
    /// Those that are in scope, the innermost last.
    pub(crate) visible: Vec<(String, Columns)>,
}

impl Tables {
    pub(crate) fn add(&mut self, name: &str, columns: impl Iterator<Item = Column>) {
        add_new(self.stored.entry(name.to_lowercase()).or_default(), columns);
    }

    pub(crate) fn column_of(&self, table: &str, ident: &Ident) -> Option<&Column> {
        pick(ident, self.stored.get(table)?.iter()).flatten()
    }

    /// The column that an alias makes. One that is spelt like a table's column takes its spelling, so that the two
    /// shadow and join each other as they would in lower case.
    pub(crate) fn alias(&self, alias: &Ident, scope: &Scope) -> Column {
        if alias.quote_style.is_some() {
            return Column { name: alias.value.clone(), ignores_case: false };
        }
        let like = pick(alias, scope.inputs()).or_else(|| pick(alias, self.stored.values().flatten())).flatten();
        Column { name: like.map_or_else(|| alias.value.to_lowercase(), |like| like.name.clone()), ignores_case: true }
    }

    pub(crate) fn columns_of_cte(&mut self, cte: &Cte) -> (String, Columns) {
        let columns = self.scope_of_query(&cte.query).outputs;
        self.renamed(Some(&cte.alias), (String::new(), columns))
    }

    pub(crate) fn add_common_tables(&mut self, query: &Query) {
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            let (name, columns) = self.columns_of_cte(cte);
            add_new(self.common.entry(name).or_default(), columns);
        }
    }

    pub(crate) fn scope_of_query(&mut self, query: &Query) -> Scope {
        let outer = self.visible.len();
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            let table = self.columns_of_cte(cte);
            self.visible.push(table);
        }
        let scope = self.scope_of_body(&query.body);
        self.visible.truncate(outer);
        scope
    }

    fn scope_of_body(&mut self, mut body: &SetExpr) -> Scope {
        use SetQuantifier::{AllByName, ByName, DistinctByName};
        let mut by_name = Vec::new();
        while let SetExpr::SetOperation { left, right, set_quantifier, .. } = body {
            if matches!(set_quantifier, ByName | AllByName | DistinctByName) {
                by_name.push(right);
            }
            body = left;
        }
        let only_outputs = |outputs| Scope { outputs, relations: Vec::new() };
        let mut scope = match body {
            SetExpr::Select(select) => self.scope_of_select(select),
            SetExpr::Query(query) => self.scope_of_query(query),
            SetExpr::Values(values) => {
                let count = values.rows.first().map_or(0, |row| row.len());
                only_outputs(
                    (1..=count).map(|at| Column { name: format!("column{at}"), ignores_case: false }).collect(),
                )
            }
            _ => only_outputs(vec![Column::unknown()]),
        };
        for right in by_name.into_iter().rev() {
            add_new(&mut scope.outputs, self.scope_of_body(right).outputs);
        }
        scope
    }

    pub(crate) fn scope_of_select(&mut self, select: &Select) -> Scope {
        let mut scope = Scope::default();
        select.from.iter().for_each(|from| self.add_relations(from, &mut scope));
        let mut outputs = Columns::new();
        for item in &select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => outputs.extend([self.alias(alias, &scope)]),
                SelectItem::UnnamedExpr(expr) => outputs.push(scope.output_of(expr)),
                SelectItem::Wildcard(options) => add_new(&mut outputs, scope.wildcard(None, options)),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                    add_new(&mut outputs, scope.wildcard(last_ident(name), options))
                }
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
            self.add_relation(factor, scope);
        }
    }

    fn columns_of_table(&self, name: &str) -> Columns {
        if let Some((_, columns)) = self.visible.iter().rfind(|(own, _)| own == name) {
            return columns.clone();
        }
        // An expression can read the table that it is named after.
        let mut columns = self.common.get(name).cloned().unwrap_or_default();
        add_new(&mut columns, self.stored.get(name).into_iter().flatten().cloned());
        match name {
            _ if !columns.is_empty() => columns,
            "generate_series" | "range" => vec![Column { name: "value".into(), ignores_case: false }],
            _ => vec![Column::unknown()],
        }
    }

    pub(crate) fn columns_of_factor(&mut self, factor: &TableFactor) -> Columns {
        let mut scope = Scope::default();
        self.add_relation(factor, &mut scope);
        scope.wildcard(None, &WildcardAdditionalOptions::default())
    }

    fn add_relation(&mut self, factor: &TableFactor, scope: &mut Scope) {
        let (alias, relation) = match factor {
            TableFactor::Table { name, alias, .. } => {
                let name = last_ident(name).map(|name| name.value.to_lowercase()).unwrap_or_default();
                let columns = self.columns_of_table(&name);
                (alias, (name, columns))
            }
            TableFactor::Derived { subquery, alias, .. } => {
                (alias, (String::new(), self.scope_of_query(subquery).outputs))
            }
            TableFactor::UNNEST { alias, .. } => (alias, (String::new(), vec![Column::unknown()])),
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.add_relations(table_with_joins, scope);
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let mut nested = Scope::default();
                self.add_relations(table_with_joins, &mut nested);
                (alias, (String::new(), nested.inputs().cloned().collect()))
            }
            _ => (&None, (String::new(), vec![Column::unknown()])),
        };
        scope.relations.push(self.renamed(alias.as_ref(), relation));
    }

    fn renamed(&self, alias: Option<&TableAlias>, (name, columns): (String, Columns)) -> (String, Columns) {
        let Some(alias) = alias else { return (name, columns) };
        let listed: Columns = alias.columns.iter().map(|column| self.alias(&column.name, &Scope::default())).collect();
        (alias.name.value.to_lowercase(), if listed.is_empty() { columns } else { listed })
    }
}
