//! What the locations alone hold of a table, for a writer.

use super::files::Stamps;
use super::{Discovery, Files, Half, TableName};
use crate::PinotError;

impl Discovery {
    /// Whether the configs or the folders show that the table has a REALTIME half.
    pub(crate) fn has_realtime_half(&self, name: &TableName) -> Result<bool, PinotError> {
        if self.configs.of(name).is_some_and(|facts| facts.configs.contains_key(&Half::Realtime)) {
            return Ok(true);
        }
        let folders = self.files.tables(&mut Stamps::default())?;
        let mut own = folders.iter().filter(|folder| folder.name.is_same_table(name));
        Ok(own.any(|folder| Files::halves(folder).contains(&Half::Realtime)))
    }

    /// The segments of one half that a query with no controller would read, or its refusal.
    #[cfg(feature = "controller")]
    pub(crate) fn stored_segments(
        &self,
        name: &TableName,
        half: Half,
    ) -> Result<Vec<std::sync::Arc<super::Segment>>, PinotError> {
        let mut stamps = Stamps::default();
        let folders = self.files.tables(&mut stamps)?;
        let names = || folders.iter().map(|folder| &folder.name);
        // Folders need not name the database that their segments go to.
        let unqualified = TableName::in_database(super::DEFAULT_DATABASE, &name.table);
        let found = name.with_half(None).resolve(names())?.or(unqualified.resolve(names())?);
        let Some(table) = found.map(|table| table.with_half(Some(half))) else { return Ok(Vec::new()) };

        let search = super::Search {
            table: &table,
            listed: Files::list(&table, &folders, &mut stamps, false)?,
            has_locations: true,
            known: &[],
            opener: &self.files.opener,
            options: &self.options,
        };
        let halves = search.of_files(&Default::default())?;
        let segments: Vec<_> = halves.into_iter().flat_map(|(_, segments)| segments).collect();
        if stamps.were_disturbed() || search.listed.may_lack_a_segment(&segments) {
            return Err(PinotError::refused(
                &table.to_string(),
                "its folders changed while they were listed. Try again",
            ));
        }
        if !self.options.as_stored {
            search.listed.refuse_gaps(&table, &segments)?;
        }
        Ok(segments)
    }
}
