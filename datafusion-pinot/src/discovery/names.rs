//! What Pinot's names for tables and segments say.

use std::fmt;

pub(crate) const DEFAULT_DATABASE: &str = "default";

/// One of the two physical tables that can share a name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Half {
    Offline,
    Realtime,
}

impl fmt::Display for Half {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Offline { "OFFLINE" } else { "REALTIME" })
    }
}

/// `table`, `table_OFFLINE` or `database.table_REALTIME`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TableName {
    pub(crate) database: String,
    pub(crate) table: String,
    pub(crate) half: Option<Half>,
}

impl TableName {
    pub(crate) fn parse(name: &str) -> Self {
        let (database, table) = name.split_once('.').unwrap_or((DEFAULT_DATABASE, name));
        Self::in_database(database, table)
    }

    pub(crate) fn in_database(database: &str, table: &str) -> Self {
        let halves = [("_OFFLINE", Half::Offline), ("_REALTIME", Half::Realtime)];
        let typed = halves.into_iter().find_map(|(suffix, half)| Some((table.strip_suffix(suffix)?, Some(half))));
        let (table, half) = typed.unwrap_or((table, None));
        Self { database: database.to_owned(), table: table.to_owned(), half }
    }

    pub(crate) fn with_half(&self, half: Option<Half>) -> Self {
        Self { half, ..self.clone() }
    }

    pub(crate) fn is_same_table(&self, other: &Self) -> bool {
        self.database == other.database && self.table == other.table
    }

    /// The name within its database.
    pub(crate) fn unqualified(&self) -> String {
        self.half.map_or_else(|| self.table.clone(), |half| format!("{}_{half}", self.table))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.database != DEFAULT_DATABASE {
            write!(f, "{}.", self.database)?;
        }
        f.write_str(&self.unqualified())
    }
}

/// The name of a real-time table's segment: Pinot's `LLCSegmentName` or `UploadedRealtimeSegmentName`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RealtimeName {
    pub(crate) partition: u32,
    /// `None` if the segment was uploaded, not consumed from a stream.
    pub(crate) sequence: Option<u32>,
}

impl RealtimeName {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        match name.split("__").collect::<Vec<_>>().as_slice() {
            [_, partition, sequence, _] => {
                Some(Self { partition: partition.parse().ok()?, sequence: Some(sequence.parse().ok()?) })
            }
            [_, _, partition, _, _] => Some(Self { partition: partition.parse().ok()?, sequence: None }),
            _ => None,
        }
    }
}

impl TableName {
    /// This name as one of `tables` spells it. Case matters only where two tables differ in nothing else.
    pub(crate) fn resolve<'a>(
        &self,
        tables: impl Iterator<Item = &'a Self>,
    ) -> Result<Option<Self>, crate::PinotError> {
        let lower = self.unqualified().to_lowercase();
        let mut matches: Vec<Self> = Vec::new();
        for table in tables.filter(|table| table.database.eq_ignore_ascii_case(&self.database)) {
            let spellings = [None, Some(Half::Offline), Some(Half::Realtime)].map(|half| table.with_half(half));
            matches.extend(spellings.into_iter().filter(|name| name.unqualified().to_lowercase() == lower));
        }
        matches.sort();
        matches.dedup();
        match matches.as_slice() {
            _ if matches.contains(self) => Ok(Some(self.clone())),
            [first, second, ..] => Err(crate::PinotError::Invalid(format!(
                "the table name {self} could mean {first} or {second}: quote the one that you want"
            ))),
            _ => Ok(matches.pop()),
        }
    }
}
