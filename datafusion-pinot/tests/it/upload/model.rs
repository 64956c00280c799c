//! Random histories of writes, faults, retries and retention runs, against a list of the rows that should be live.

use datafusion_pinot::Replace;
use rand::prelude::*;
use tempfile::TempDir;

use super::cluster::{Cluster, Fault};
use super::{DAY, T0, day_of, files_alone, plain_cluster, rename, run_sql, segments, upload};

/// `UPLOAD_SEEDS` asks for more.
const SEEDS: u64 = 6;
const STEPS: usize = 8;

/// Each call that changes something, and then any call at all.
const PLACES: [(&str, usize); 6] =
    [("startReplace", 1), ("/v2/segments", 2), ("externalview", 1), ("endReplace", 1), ("", 24), ("", 24)];

enum Write {
    Upload(TempDir, Replace),
    Insert(String),
    Overwrite(String),
}

impl Write {
    fn run(&self, cluster: &Cluster) -> Result<(), String> {
        match self {
            Self::Upload(folder, replace) => upload(cluster, folder, replace.clone()).map(drop),
            Self::Insert(sql) | Self::Overwrite(sql) => run_sql(cluster, sql, false),
        }
    }
}

struct Model {
    random: StdRng,
    cluster: Cluster,
    /// The ids that should be live, in order.
    ids: Vec<i32>,
    /// It goes up with each write, so that no id is used twice.
    version: i32,
}

impl Model {
    fn new_id(&self, day: i32) -> i32 {
        day * 100 + self.version
    }

    fn folder_of(&mut self, ids: &[i32]) -> TempDir {
        let folder = segments(&ids.iter().map(std::slice::from_ref).collect::<Vec<_>>());
        // Pinot's own jobs give a name with no digest, and give it again to a corrected segment.
        if self.random.random_bool(0.4) {
            rename(&folder, |id| format!("t_day{}", day_of(id)));
        }
        folder
    }

    /// A write, and the ids after it. Each day has one row, in a segment of its own.
    fn next_write(&mut self) -> (Write, Vec<i32>) {
        self.version += 1;
        let next_day = self.ids.len() as i32;
        let all: Vec<i32> = (0..next_day).map(|day| self.new_id(day)).collect();
        let values = |ids: &[i32]| {
            let rows: Vec<_> = ids.iter().map(|&id| format!("({id}, {})", T0 + day_of(id) * DAY)).collect();
            format!("t (id, ts) VALUES {}", rows.join(", "))
        };
        match self.random.random_range(0..if self.ids.is_empty() { 1 } else { 6 }) {
            0 => {
                let added = [self.new_id(next_day), self.new_id(next_day + 1)];
                (Write::Upload(self.folder_of(&added), Replace::Nothing), [&self.ids[..], &added].concat())
            }
            1 | 2 => {
                let (day, mut ids) = (self.random.random_range(0..self.ids.len()), self.ids.clone());
                let state = self.cluster.state();
                let old = state.live().into_iter().filter(|name| state.segments[name].ids == [ids[day]]).collect();
                drop(state);
                ids[day] = all[day];
                (Write::Upload(self.folder_of(&[all[day]]), Replace::Segments(old)), ids)
            }
            3 => (Write::Upload(self.folder_of(&all), Replace::All), all),
            4 => {
                let added = [self.new_id(next_day)];
                (Write::Insert(format!("INSERT INTO {}", values(&added))), [&self.ids[..], &added].concat())
            }
            _ => (Write::Overwrite(format!("INSERT OVERWRITE {}", values(&all))), all),
        }
    }

    fn maybe_clean_up(&mut self) {
        let before = self.cluster.state().ids();
        for _ in 0..self.random.random_range(0..5_usize).saturating_sub(2) {
            self.cluster.state().clean_up_lineage(self.random.random());
        }
        assert_eq!(self.cluster.state().ids(), before, "retention changed the rows");
    }

    fn step(&mut self) {
        let (write, after) = self.next_write();
        for _ in 0..self.random.random_range(0..3) {
            let fault = *[Fault::Refuse, Fault::LoseReply, Fault::Kill].choose(&mut self.random).unwrap();
            let (path, calls) = *PLACES.choose(&mut self.random).unwrap();
            let skipped = self.random.random_range(0..calls);
            let result = self.cluster.with_fault(fault, path, skipped, || write.run(&self.cluster));
            let ids = self.cluster.state().ids();
            let is_as_before = result.is_err() && ids == self.ids;
            assert!(ids == after || is_as_before, "{fault:?} at {path} {skipped} gave {result:?} and {ids:?}");
            if let Write::Insert(_) = write {
                // It adds its rows each time it runs, so an error must say so if it may have done that.
                assert!(is_as_before || result.err().is_none_or(|error| error.contains("may have taken effect")));
                if ids == after {
                    self.ids = after;
                    return;
                }
            }
            self.maybe_clean_up();
        }
        let runs = if let Write::Insert(_) = write { 1 } else { self.random.random_range(1..3) };
        for _ in 0..runs {
            write.run(&self.cluster).unwrap();
            assert_eq!(self.cluster.state().ids(), after);
            self.maybe_clean_up();
        }
        match files_alone(&self.cluster) {
            Ok(ids) => assert_eq!(ids, after),
            Err(refusal) => assert!(refusal.contains("to replace"), "{refusal}"),
        }
        self.ids = after;
    }
}

#[test]
fn no_history_loses_or_doubles_a_row() {
    let seeds = std::env::var("UPLOAD_SEEDS").map_or(SEEDS, |count| count.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut model =
            Model { random: StdRng::seed_from_u64(seed), cluster: plain_cluster(), ids: Vec::new(), version: 0 };
        for _ in 0..STEPS {
            model.step();
        }
        for _ in 0..2 {
            model.cluster.state().clean_up_lineage(true);
        }
        assert_eq!(model.cluster.state().ids(), model.ids);
    }
}
