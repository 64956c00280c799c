//! What a run is to keep, write and remove. Working that out changes nothing.

use datafusion::arrow::datatypes::DataType;
use foldhash::{HashMap, HashSet};

use super::destination::{Destination, Sizes};
use super::gone::{self, Evidence, Expired, Policy};
use super::manifest::{self, Check, MANIFEST_FILE, Manifest, Part, Request, Source};
use super::pieces::{self, Piece, Wanted};
use super::pin::Pinned;
use super::plan::Plan;
use crate::PinotError;

pub(super) struct Change<'a> {
    destination: &'a Destination,
    plan: &'a Plan,
    /// The ids of the parts that the manifest lists.
    listed: HashSet<String>,
    wanted: Wanted,
    /// The parts of earlier runs that still hold.
    pub(super) kept: Vec<Part>,
    /// The parts that stay because they cannot be made again.
    pub(super) archived: Vec<Part>,
    /// The rows of segments that have gone among them. For a filtered part that mixes segments, it is the most there can be.
    pub(super) rows_expired: u64,
    /// The listed parts that are to go.
    pub(super) stale: Vec<Part>,
    /// What a failed run left, and this one has no use for.
    pub(super) needless: Vec<Part>,
}

/// Whether all its files are there. One that someone else has written to can be neither kept nor deleted.
pub(super) fn is_whole(part: &Part, sizes: &Sizes<'_>, destination: &Destination) -> Result<bool, PinotError> {
    let mut is_whole = true;
    for file in &part.files {
        match sizes.of(&file.path)? {
            Some(bytes) if bytes != file.bytes => {
                return Err(PinotError::Invalid(format!(
                    "{}: the file has changed since it was exported. Move it away, and the next run replaces it",
                    destination.describe(&file.path)
                )));
            }
            found => is_whole &= found.is_some(),
        }
    }
    Ok(is_whole)
}

impl<'a> Change<'a> {
    /// Judges the parts that the destination's manifest lists.
    pub(super) fn new(
        destination: &'a Destination,
        request: &Request,
        plan: &'a Plan,
        table: &Pinned,
        policy: &Policy,
    ) -> Result<Self, PinotError> {
        let earlier = Manifest::read(destination)?;
        if let Some(earlier) = &earlier {
            earlier.check_is_of(&table.snapshot.name, request, destination)?;
        }
        let (columns, listed) = earlier.map(|earlier| (earlier.schema, earlier.parts)).unwrap_or_default();
        let pieces = pieces::cut(&table.snapshot, &table.census);
        let staying = staying_sources(&listed, &pieces, table, policy, destination)?;
        let mut change = Self {
            destination,
            plan,
            listed: listed.iter().map(|part| part.id.clone()).collect(),
            wanted: Wanted::new(pieces),
            kept: Vec::new(),
            archived: Vec::new(),
            rows_expired: 0,
            stale: Vec::new(),
            needless: Vec::new(),
        };

        let sizes = destination.sizes()?;
        let staying: HashMap<_, _> = staying.iter().map(|source| (source.stretch(), source)).collect();
        let stays = |part: &Part| part.segments.iter().any(|source| staying.contains_key(&source.stretch()));
        let (archived, others): (Vec<Part>, Vec<Part>) = listed.into_iter().partition(stays);
        for part in archived {
            change.archive(part, &staying, &sizes, policy)?;
        }
        if !change.archived.is_empty() && request.format.has_types() {
            change.check_keeps_types(&columns)?;
        }
        for mut part in others {
            // One of its segments could expire and another change, and its files could then be neither kept nor redone.
            let must_split = policy.expired == Expired::Keep && part.mixes_segments();
            if change.is_usable(&part, &sizes)? && !must_split && change.wanted.take(&mut part.segments) {
                change.kept.push(part);
            } else {
                change.stale.push(part);
            }
        }
        Ok(change)
    }

    fn refusal(&self, reason: String) -> PinotError {
        PinotError::Invalid(format!("{}: {reason}", self.destination.0))
    }

    fn is_usable(&self, part: &Part, sizes: &Sizes<'_>) -> Result<bool, PinotError> {
        Ok(is_whole(part, sizes, self.destination)? && part.plan == self.plan.digest)
    }

    /// Keeps a part that has rows of segments which have gone.
    fn archive(
        &mut self,
        mut part: Part,
        staying: &HashMap<manifest::Stretch, &Source>,
        sizes: &Sizes<'_>,
        policy: &Policy,
    ) -> Result<(), PinotError> {
        let (mut gone, mut live) = (Vec::new(), Vec::new());
        for source in std::mem::take(&mut part.segments) {
            match staying.get(&source.stretch()) {
                Some(&judged) => gone.push(judged.clone()),
                None => live.push(source),
            }
        }
        let is_whole = is_whole(&part, sizes, self.destination)?;
        let live_rows_hold = live.is_empty() || is_whole && self.wanted.take(&mut live);
        if !live_rows_hold {
            return Err(self.refusal(format!(
                "the files part-{}-… mix the rows of {}, which has gone, with rows that must be written again. Export to a new folder, or pass --mirror",
                part.id, gone[0].name
            )));
        }
        if !is_whole {
            if !policy.allows_missing {
                return Err(self.refusal(format!(
                    "a file part-{}-… is missing, and its segment {} has gone. Restore it, or pass --allow-missing to go on without it",
                    part.id, gone[0].name
                )));
            }
            let mut present = Vec::new();
            for file in part.files {
                present.extend(sizes.of(&file.path)?.map(|_| file));
            }
            // Should the segment come back, what is left must not pass for all its rows.
            (part.files, part.plan) = (present, String::new());
        }
        self.rows_expired += part.rows().min(gone.iter().map(|source| u64::from(source.visible_rows)).sum());
        part.segments = [gone, live].concat();
        self.archived.push(part);
        Ok(())
    }

    /// Readers take a column's type from one file, and round or reject the values of the others.
    fn check_keeps_types(&self, earlier: &[manifest::Column]) -> Result<(), PinotError> {
        let is_same = |old: &DataType, new: &DataType| old == new || old.is_string() && new.is_string();
        for column in earlier {
            if let Ok(field) = self.plan.schema.field_with_name(&column.name)
                && column.data_type.parse().is_ok_and(|old| !is_same(&old, field.data_type()))
            {
                return Err(self.refusal(format!(
                    "the column {:?} would become {}, but expired rows have it as {} and cannot be written again. Export to a new folder",
                    column.name,
                    field.data_type(),
                    column.data_type
                )));
            }
        }
        Ok(())
    }

    /// Takes over what a failed run has written, and gives the pieces that are still to do.
    pub(super) fn resume(&mut self) -> Result<Vec<Piece>, PinotError> {
        let mut unlisted = self.destination.journaled_ids()?;
        unlisted.retain(|id| !self.listed.contains(id));
        let (journaled, sizes) = (self.destination.journaled(&unlisted)?, self.destination.sizes()?);
        if self.listed.is_empty() {
            self.check_has_no_strays(&unlisted, &sizes)?;
        }
        for mut part in journaled {
            if self.is_usable(&part, &sizes)? && !part.mixes_segments() && self.wanted.take(&mut part.segments) {
                self.kept.push(part);
            } else {
                self.needless.push(part);
            }
        }
        Ok(std::mem::take(&mut self.wanted).into_pieces())
    }

    /// The files of an export that has lost its manifest would double the rows.
    fn check_has_no_strays(&self, known: &[String], sizes: &Sizes<'_>) -> Result<(), PinotError> {
        let known: HashSet<&str> = known.iter().map(String::as_str).collect();
        let is_stray = |path: &String| {
            let id = path.rsplit('/').next().and_then(|name| name.strip_prefix("part-")?.split('-').next());
            id.is_some_and(|id| manifest::is_part_id(id) && !known.contains(id))
        };
        match sizes.paths().into_iter().find(is_stray) {
            Some(path) => Err(PinotError::Invalid(format!(
                "{}: it is from an export whose {MANIFEST_FILE} is missing. Restore that, or empty the folder",
                self.destination.describe(&path)
            ))),
            None => Ok(()),
        }
    }
}

/// The sources among `listed` whose segments have gone, and whose rows are to stay.
fn staying_sources(
    listed: &[Part],
    pieces: &[Piece],
    table: &Pinned,
    policy: &Policy,
    destination: &Destination,
) -> Result<Vec<Source>, PinotError> {
    let sources = || listed.iter().flat_map(|part| &part.segments);
    let exported: HashSet<_> = sources().map(Source::stretch).collect();
    let fresh: Vec<&Piece> = pieces.iter().filter(|piece| !exported.contains(&piece.source.stretch())).collect();
    let have_all_stayed = sources().all(|source| gone::is_live(source, &table.census, policy.expired));
    let evidence = Evidence {
        census: &table.census,
        is_listed: !matches!(table.check, Check::Files),
        replacements: if have_all_stayed { Vec::new() } else { table.replacements(&fresh)? },
        exported: listed,
        fresh,
    };
    evidence.judge(policy).map_err(|reason| PinotError::Invalid(format!("{}: {reason}", destination.0)))
}
