//! Random histories of a table, with exports in each mode between their steps. Rows are never lost or doubled.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion_pinot::{Expired, Export, PinotCatalog};
use rand::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::gone::{archive, data_files, ids_in, unpack_into};
use super::{files, run};
use crate::support::{builder, copy_folder, read_json};
use crate::upload::cluster::{Cluster, Entry};
use crate::upload::plain_cluster;

struct Segment {
    day: i32,
    ids: Vec<i32>,
    archive: Vec<u8>,
    /// Its disk is not mounted, or the controller cannot send it.
    is_hidden: bool,
}

struct World {
    random: StdRng,
    mode: Expired,
    folder: TempDir,
    cluster: Option<Cluster>,
    live: BTreeMap<String, Segment>,
    /// The segment that each was merged into.
    successors: BTreeMap<String, String>,
    /// The ids that a refresh has deleted.
    deleted: BTreeSet<i32>,
    today: i32,
    serial: i32,
}

impl World {
    fn lake(&self) -> PathBuf {
        self.folder.path().join("lake")
    }

    fn new_id(&mut self, day: i32) -> i32 {
        self.serial += 1;
        100 * day + self.serial
    }

    fn put(&mut self, name: String, day: i32, ids: Vec<i32>) {
        let archive = archive(&name, &ids, &[]);
        self.live.insert(name, Segment { day, ids, archive, is_hidden: false });
    }

    fn add(&mut self, day: i32) {
        let id = self.new_id(day);
        self.put(format!("s{id}"), day, vec![id]);
    }

    fn any_name(&mut self) -> String {
        self.live.keys().choose(&mut self.random).unwrap().clone()
    }

    fn add_late(&mut self) {
        let day = self.random.random_range(0..=self.today);
        // With files alone, a segment beside a merge of its times stops every query.
        if !self.live.iter().any(|(name, segment)| name.starts_with("merged_") && segment.day == day) {
            self.add(day);
        }
    }

    fn refresh(&mut self) {
        let name = self.any_name();
        let Segment { day, mut ids, .. } = self.live.remove(&name).unwrap();
        self.deleted.insert(ids.remove(0));
        ids.push(self.new_id(day));
        self.put(name, day, ids);
    }

    fn merge_a_day(&mut self) {
        let name = self.any_name();
        let day = self.live[&name].day;
        let (from, inputs): (Vec<String>, Vec<Segment>) = self.live.extract_if(.., |_, old| old.day == day).unzip();
        let merged = format!("merged_1day_{}_0_t", self.new_id(day));
        self.put(merged.clone(), day, inputs.into_iter().flat_map(|input| input.ids).collect());
        self.successors.extend(from.iter().map(|old| (old.clone(), merged.clone())));
        if let Some(cluster) = &self.cluster {
            cluster.state().lineage.insert(merged.clone(), Entry { from, to: vec![merged], state: "COMPLETED" });
        }
    }

    fn expire_a_day(&mut self) {
        let oldest = self.live.values().map(|segment| segment.day).min().unwrap();
        self.live.retain(|_, segment| segment.day > oldest || segment.day == self.today);
    }

    fn step(&mut self) {
        match self.random.random_range(0..9) {
            0 | 1 => {
                self.today += 1;
                self.add(self.today);
            }
            2 => self.add_late(),
            3 => self.refresh(),
            4 => self.merge_a_day(),
            5 => self.expire_a_day(),
            6 => {
                let name = self.any_name();
                self.live.get_mut(&name).unwrap().is_hidden = true;
            }
            7 => self.live.values_mut().for_each(|segment| segment.is_hidden = false),
            _ => self.cluster.iter().for_each(|cluster| cluster.state().lineage.clear()),
        }
    }

    fn is_seen(&self, segment: &Segment) -> bool {
        !segment.is_hidden || self.cluster.is_some()
    }

    /// Puts the live segments where the export looks for them.
    fn catalog(&self) -> datafusion_pinot::PinotCatalogBuilder {
        let Some(cluster) = &self.cluster else {
            let table = self.folder.path().join("db/t_OFFLINE");
            let _ = fs::remove_dir_all(&table);
            fs::create_dir_all(&table).unwrap();
            let mounted = self.live.values().filter(|segment| !segment.is_hidden);
            mounted.for_each(|segment| unpack_into(&segment.archive, &table));
            return builder(&self.folder, "db");
        };
        let mut state = cluster.state();
        state.segments.clear();
        for (name, segment) in &self.live {
            state.store(segment.archive.clone());
            if segment.is_hidden {
                state.segments.get_mut(name).unwrap().archive.truncate(10);
            }
        }
        PinotCatalog::builder().controller(&cluster.url).with_cache_dir(self.folder.path().join(".cache"))
    }

    fn parts(&self) -> Vec<Value> {
        let manifest = Some(self.lake().join("_manifest.json")).filter(|file| file.exists());
        manifest.map(|file| read_json(file)["parts"].as_array().unwrap().clone()).unwrap_or_default()
    }

    /// The ids in the files that the manifest lists.
    fn exported(&self) -> Vec<i32> {
        let files = self.parts().into_iter().flat_map(|part| part["files"].as_array().unwrap().clone());
        ids_in(files.map(|file| self.lake().join(file["path"].as_str().unwrap())))
    }

    /// What an operator who knows the history would give to `--replaced`: the segments whose rows live on.
    fn merged_away(&self) -> Vec<String> {
        let sources = self.parts().into_iter().flat_map(|part| part["segments"].as_array().unwrap().clone());
        let lives_on = |name: &String| {
            let mut later = std::iter::successors(Some(name), |name| self.successors.get(*name));
            later.any(|name| self.live.get(name).is_some_and(|segment| self.is_seen(segment)))
        };
        sources.map(|source| source["name"].as_str().unwrap().to_owned()).filter(lives_on).collect()
    }

    /// Leaves what a run leaves that is killed just before it writes its manifest, or just after.
    fn kill_at_commit(&self, earlier: &TempDir, old_parts: &[Value], has_committed: bool) {
        let (manifest, parts) = (self.lake().join("_manifest.json"), self.parts());
        let committed = fs::read(&manifest).unwrap();
        fs::remove_file(&manifest).unwrap();
        copy_folder(earlier.path(), &self.lake());
        if has_committed {
            fs::write(&manifest, committed).unwrap();
        }
        fs::create_dir_all(self.lake().join("_export")).unwrap();
        for mut part in parts.into_iter().chain(old_parts.iter().cloned()) {
            part["manifestVersion"] = json!(1);
            let journal = format!("_export/{}.journal", part["id"].as_str().unwrap());
            fs::write(self.lake().join(journal), part.to_string()).unwrap();
        }
    }

    fn check_success(&self, before: &[i32]) {
        let after = self.exported();
        assert_eq!(ids_in(data_files(&self.lake())), after, "the folder has other rows than its manifest");
        assert!(after.is_sorted_by(|left, right| left < right), "doubled: {after:?}");
        let (seen, unseen): (Vec<_>, Vec<_>) = self.live.values().partition(|segment| self.is_seen(segment));
        let table: BTreeSet<i32> = seen.iter().flat_map(|segment| segment.ids.clone()).collect();
        assert!(table.iter().all(|id| after.contains(id)), "{after:?} lacks some of {table:?}");
        if self.mode != Expired::Keep {
            assert_eq!(after.len(), table.len(), "{after:?} has more than {table:?}");
        }
        let first_day = seen.iter().map(|segment| segment.day).min().unwrap_or(0);
        for id in before.iter().filter(|id| !after.contains(id) && !self.deleted.contains(id)) {
            // A missing disk that has the oldest days alone cannot be told from retention.
            let has_left = id / 100 < first_day || !unseen.iter().any(|segment| segment.ids.contains(id));
            assert!(self.mode == Expired::Mirror && has_left, "{id} was lost");
        }
    }

    /// Whether a run succeeded.
    fn export(&mut self) -> bool {
        let (before, old_parts, earlier) = (self.exported(), self.parts(), TempDir::new().unwrap());
        fs::create_dir_all(self.lake()).unwrap();
        copy_folder(&self.lake(), earlier.path());
        let calls_left =
            AtomicUsize::new(if self.random.random_bool(0.2) { self.random.random_range(1..6) } else { usize::MAX });
        let export = Export::default().with_expired(self.mode).with_skip_broker_check(true).with_listener(move |_| {
            if calls_left.fetch_sub(1, Ordering::Relaxed) == 1 {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        let listing = files(&self.lake());
        let mut result = run(&export, self.catalog(), &self.lake());
        if let Err(refusal) = &result
            && ["--replaced", "--mirror"].iter().any(|flag| refusal.to_string().contains(flag))
        {
            assert_eq!(files(&self.lake()), listing);
            let told = export.with_replaced(self.merged_away()).with_allow_overlap(true);
            result = run(&told, self.catalog(), &self.lake());
        }
        if result.is_err() {
            assert_eq!(self.exported(), before);
            return false;
        }
        self.check_success(&before);
        if self.random.random_bool(0.25) {
            let has_committed = self.random.random();
            self.kill_at_commit(&earlier, &old_parts, has_committed);
        }
        true
    }
}

#[test]
fn no_history_loses_or_doubles_a_row() {
    let seeds = std::env::var("EXPORT_SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    for mode in [Expired::Refuse, Expired::Keep, Expired::Mirror] {
        let mut successes = 0;
        for (seed, has_controller) in (0..seeds).flat_map(|seed| [(seed, false), (seed, true)]) {
            println!("{mode:?}, seed {seed}, controller: {has_controller}");
            let mut world = World {
                random: StdRng::seed_from_u64(2 * seed + u64::from(has_controller)),
                mode,
                folder: TempDir::new().unwrap(),
                cluster: has_controller.then(plain_cluster),
                live: BTreeMap::new(),
                successors: BTreeMap::new(),
                deleted: BTreeSet::new(),
                today: 2,
                serial: 0,
            };
            (0..=world.today).for_each(|day| world.add(day));
            for _ in 0..12 {
                successes += u64::from(world.export());
                (0..world.random.random_range(1..4)).for_each(|_| world.step());
            }
        }
        assert!(successes >= 4 * seeds, "only {successes} runs succeeded with {mode:?}");
    }
}
