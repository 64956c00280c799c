//! What became of each copy of a segment: which are read, and why the others are not.

use std::sync::Arc;

use super::files::Stamps;
use super::place::Entry;
use super::{Discovery, Files, Segment, TableName};
use crate::snapshot::{Snapshot, TableSegment};
use crate::{PinotError, threads};

/// One copy of a segment.
pub(crate) struct Found {
    pub(crate) name: String,
    pub(crate) location: String,
    /// `None` if it cannot be read.
    pub(crate) segment: Option<Arc<Segment>>,
    /// The number of its rows that queries see, or why they see none.
    pub(crate) visible: Result<usize, String>,
}

pub(crate) struct Survey {
    /// What queries read, or if the table is refused, every copy that can be read.
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) refusal: Option<PinotError>,
    pub(crate) copies: Vec<Found>,
}

impl Discovery {
    /// `None` if there is no such table.
    pub(crate) fn survey(&self, name: &TableName) -> Result<Option<Survey>, PinotError> {
        let opened = self.snapshot(name);
        let folders = self.files.tables(&mut Stamps::default())?;
        let listed = match name.resolve(folders.iter().map(|folder| &folder.name))? {
            Some(table) => Files::list(&table, &folders, &mut Stamps::default(), false)?.entries,
            None => Vec::new(),
        };
        let mut entries: Vec<Entry> = listed.into_iter().map(|(_, entry)| entry).collect();
        entries.dedup_by(|next, first| next.place == first.place);
        match opened {
            Ok(None) => Ok(None),
            Ok(Some(snapshot)) => self.survey_live(name, snapshot, entries).map(Some),
            Err(error) if entries.is_empty() => Err(error),
            Err(refusal) => {
                let copies = self.left_out(&entries, |_| "the table is refused".into())?;
                let all = copies.iter().filter_map(|copy| Some(TableSegment::new(copy.segment.clone()?, None)));
                let snapshot = Snapshot::new(&name.to_string(), all.collect(), &Default::default(), &self.options)?;
                Ok(Some(Survey { snapshot: Arc::new(snapshot), refusal: Some(refusal), copies }))
            }
        }
    }

    fn survey_live(
        &self,
        name: &TableName,
        snapshot: Arc<Snapshot>,
        mut entries: Vec<Entry>,
    ) -> Result<Survey, PinotError> {
        let latest = self.latest(name);
        let live = latest.as_ref().map(|latest| super::all_segments(&latest.halves)).unwrap_or_default();
        let rows: foldhash::HashMap<_, _> =
            snapshot.segments.iter().map(|part| (Arc::as_ptr(&part.segment) as usize, part.rows)).collect();
        let of_live = |segment: &Arc<Segment>| Found {
            name: segment.name.clone(),
            location: segment.location(),
            segment: Some(Arc::clone(segment)),
            visible: match rows.get(&(Arc::as_ptr(segment) as usize)) {
                None => Err("the table's other half serves its time range".into()),
                Some(0) if segment.total_docs > 0 => Err("upserts or the time boundary hide all its rows".into()),
                Some(&rows) => Ok(rows),
            },
        };
        let mut copies: Vec<Found> = live.iter().map(of_live).collect();

        let read: foldhash::HashSet<_> = live.iter().filter_map(|segment| Some(&segment.entry()?.place)).collect();
        let by_name: foldhash::HashMap<_, _> = live.iter().map(|segment| (segment.name.as_str(), segment)).collect();
        entries.retain(|entry| !read.contains(&entry.place) && !entry.is_empty_folder());
        let reason = |copy: &Segment| match by_name.get(copy.name.as_str()) {
            Some(live)
                if live.record.as_ref().zip(copy.metadata()).is_some_and(|(record, own)| !record.matches(own)) =>
            {
                "this copy is stale: the controller lists another version".to_owned()
            }
            Some(live) => format!("the copy at {} is read", live.location()),
            None if latest.as_ref().is_some_and(|latest| latest.facts.segments.is_some()) => {
                "the controller does not serve it: it is replaced, deleted or not yet committed".to_owned()
            }
            None => "it belongs to the table's other half".to_owned(),
        };
        copies.extend(self.left_out(&entries, reason)?);
        Ok(Survey { snapshot, refusal: None, copies })
    }

    fn left_out(
        &self,
        entries: &[Entry],
        reason: impl Fn(&Segment) -> String + Sync,
    ) -> Result<Vec<Found>, PinotError> {
        threads::try_map(entries, threads::cores(), |entry| {
            let loaded = Segment::load(entry, &self.files.opener);
            Ok(Found {
                name: loaded.as_ref().map_or(&entry.name, |segment| &segment.name).clone(),
                location: entry.place.to_string(),
                visible: Err(loaded.as_ref().map_or_else(|error| format!("it cannot be read: {error}"), &reason)),
                segment: loaded.ok().map(Arc::new),
            })
        })
    }
}
