//! Uploads of rows that the table has already.

use datafusion_pinot::Replace;

use super::cluster::{Cluster, Fault};
use super::{T0, assert_refused, force, loaded, only, plain_cluster, run_sql, segments, upload};
use crate::support::assert_mentions;

#[test]
fn rows_that_were_written_twice_are_uploaded_twice() {
    let (cluster, _) = loaded(&[&[7]]);
    upload(&cluster, &segments(&[&[7]]), Replace::Nothing).unwrap();
    assert_eq!(cluster.state().ids(), [7, 7]);
}

#[test]
fn a_replaced_segment_is_known_after_pinot_has_forgotten_it() {
    let (cluster, first, second) = (plain_cluster(), segments(&[&[0]]), segments(&[&[1]]));
    let names = upload(&cluster, &first, Replace::Nothing).unwrap();
    upload(&cluster, &second, only(&names[0])).unwrap();
    run_sql(&cluster, "INSERT OVERWRITE t SELECT id + 1, ts FROM t", false).unwrap();
    for _ in 0..2 {
        cluster.state().clean_up_lineage(true);
    }
    assert!(cluster.state().lineage.is_empty());
    for server in [&first, &second] {
        assert_refused(&cluster, &["has been replaced", "doubled"], || upload(&cluster, server, Replace::Nothing));
    }
    upload(&cluster, &segments(&[&[3]]), Replace::Nothing).unwrap();
    force(&cluster, &first, Replace::Nothing).unwrap();
    assert_eq!(cluster.state().ids(), [0, 2, 3]);
}

#[test]
fn a_replaced_segment_returns_only_in_the_place_of_its_successor() {
    let (cluster, first) = (plain_cluster(), segments(&[&[0]]));
    let old = upload(&cluster, &first, Replace::Nothing).unwrap();
    let other = upload(&cluster, &segments(&[&[5]]), Replace::Nothing).unwrap();
    let successor = upload(&cluster, &segments(&[&[1]]), only(&old[0])).unwrap();
    assert_refused(&cluster, &["has been replaced"], || upload(&cluster, &first, only(&other[0])));
    let again = upload(&cluster, &first, only(&successor[0])).unwrap();
    assert_eq!(cluster.state().ids(), [0, 5]);

    // Its first name is gone, but its rows are not.
    let third = segments(&[&[2]]);
    upload(&cluster, &third, Replace::Nothing).unwrap();
    assert_refused(&cluster, &["no live", &again[0]], || upload(&cluster, &third, only(&old[0])));
}

#[test]
fn a_segment_that_pinot_may_have_merged_is_not_sent_again() {
    let (older, other_day) = (segments(&[&[0]]), segments(&[&[100]]));
    std::thread::sleep(std::time::Duration::from_millis(2));
    let (cluster, names) = loaded(&[&[0, 1]]);
    let level = ("MergeRollupTask.mergeLevel".to_owned(), "1day".to_owned());
    cluster.state().segments.get_mut(&names[0]).unwrap().custom.extend([level]);
    assert_refused(&cluster, &[&names[0], "merged"], || upload(&cluster, &older, Replace::Nothing));
    for server in [other_day, segments(&[&[2]])] {
        upload(&cluster, &server, Replace::Nothing).unwrap();
    }
    assert_eq!(cluster.state().ids(), [0, 1, 2, 100]);
}

/// Runs `second` while `first` has sent a segment and has yet to commit.
fn overtake<T: Send>(cluster: &Cluster, first: impl FnOnce() -> T + Send, second: impl FnOnce()) -> T {
    let before = cluster.state().segments.len();
    cluster.state().is_loading = true;
    std::thread::scope(|scope| {
        let slow = scope.spawn(first);
        while cluster.state().segments.len() == before && !slow.is_finished() {
            std::thread::yield_now();
        }
        second();
        cluster.state().is_loading = false;
        slow.join().unwrap()
    })
}

#[test]
fn two_overwrites_of_an_empty_table_do_not_add_up() {
    let overwrite = |cluster: &Cluster, id| run_sql(cluster, &format!("INSERT OVERWRITE t VALUES ({id}, {T0})"), false);
    let cluster = plain_cluster();
    let others = || {
        assert_refused(&cluster, &["unfinished"], || overwrite(&cluster, 2));
        assert_refused(&cluster, &["unfinished"], || upload(&cluster, &segments(&[&[3]]), Replace::All));
    };
    overtake(&cluster, || overwrite(&cluster, 1), others).unwrap();
    assert_eq!(cluster.state().ids(), [1]);

    let (empty, archive) = (plain_cluster(), cluster.state().segments.pop_first().unwrap().1.archive);
    let result = overtake(
        &empty,
        || run_sql(&empty, &format!("INSERT OVERWRITE t VALUES (2, {T0})"), true),
        || empty.state().store(archive),
    );
    assert_mentions(&result.unwrap_err(), &["just added"]);
    assert_eq!(empty.state().ids(), [1]);

    let retried = plain_cluster();
    retried.with_fault(Fault::Kill, "/v2/segments", 0, || overwrite(&retried, 1)).unwrap_err();
    overwrite(&retried, 1).unwrap();
    assert!(retried.state().lineage.values().all(|entry| entry.state != "IN_PROGRESS"));
    assert_eq!(retried.state().ids(), [1]);
}

#[test]
fn a_write_that_another_has_reverted_stops_waiting_for_its_segments() {
    let (cluster, server) = (plain_cluster(), segments(&[&[1]]));
    cluster.state().is_loading = true;
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| upload(&cluster, &server, Replace::Nothing));
        while !waiting.is_finished() {
            cluster.state().lineage.values_mut().for_each(|entry| entry.state = "REVERTED");
            std::thread::yield_now();
        }
        assert_mentions(&waiting.join().unwrap().unwrap_err(), &["another writer has reverted"]);
    });
}

#[test]
fn a_replaced_segment_is_known_for_as_long_as_any_of_its_days_remain() {
    let (cluster, wide) = (plain_cluster(), segments(&[&[100, 200]]));
    upload(&cluster, &segments(&[&[0]]), Replace::Nothing).unwrap();
    upload(&cluster, &wide, Replace::Nothing).unwrap();
    let days = upload(&cluster, &segments(&[&[1], &[101], &[201]]), Replace::All).unwrap();
    for _ in 0..2 {
        cluster.state().clean_up_lineage(true);
    }
    cluster.state().segments.retain(|name, _| *name == days[2]);
    assert_refused(&cluster, &["has been replaced"], || upload(&cluster, &wide, Replace::Nothing));
}

#[cfg(feature = "import")]
mod imported {
    use std::fs;

    use datafusion_pinot::{Import, PinotCatalog};
    use serde_json::{Value, json};
    use tempfile::TempDir;

    use super::super::{config, folders, schema, upload_by};
    use super::*;

    /// One import, with a file for each list of ids. All the rows have one time.
    fn import(lists: &[&[i32]], segment_rows: usize, indexes: Value) -> TempDir {
        let (folder, mut config) = (TempDir::new().unwrap(), config("OFFLINE"));
        config["tableIndexConfig"] = indexes;
        let configs = folder.path().join("configs.json");
        fs::write(&configs, json!({"schema": schema(), "offline": config}).to_string()).unwrap();
        let mut files = Vec::new();
        for ids in lists {
            let file = folder.path().join(format!("{}.csv", files.len()));
            let lines: Vec<_> = ids.iter().map(|id| format!("{id},{T0}\n")).collect();
            fs::write(&file, format!("id,ts\n{}", lines.concat())).unwrap();
            files.push(file);
        }
        Import::new("t", files).with_config(configs).with_segment_rows(segment_rows).run(&folder).unwrap();
        folder
    }

    fn cut(lists: &[&[i32]], segment_rows: usize) -> TempDir {
        import(lists, segment_rows, json!({}))
    }

    #[test]
    fn a_files_rows_are_known_in_any_layout_and_beside_other_imports() {
        let cluster = plain_cluster();
        let names = upload(&cluster, &cut(&[&[1, 2, 3]], 3), Replace::Nothing).unwrap();
        upload(&cluster, &cut(&[&[4, 5]], 3), Replace::Nothing).unwrap();
        let rebuilt = import(&[&[1, 2, 3]], 3, json!({"noDictionaryColumns": ["id"]}));
        let reordered_grown_joined_and_split =
            [cut(&[&[3, 2, 1]], 2), cut(&[&[1, 2, 3, 6]], 9), cut(&[&[7], &[1, 2, 3]], 9), cut(&[&[2], &[3, 1]], 9)];
        for again in [&rebuilt, &cut(&[&[1, 2, 3]], 1)].into_iter().chain(&reordered_grown_joined_and_split) {
            let parts = [&names[0], "doubled", "--replace"];
            assert_refused(&cluster, &parts, || upload(&cluster, again, Replace::Nothing));
        }
        upload(&cluster, &rebuilt, only(&names[0])).unwrap();
        assert_eq!(cluster.state().ids(), [1, 2, 3, 4, 5]);
    }

    #[test]
    fn two_imports_of_the_same_rows_are_not_sent_together() {
        let (cluster, whole, halves) = (plain_cluster(), cut(&[&[1, 2]], 2), cut(&[&[1, 2]], 1));
        let half = PinotCatalog::builder().with_segment_dir(&folders(&halves)[1]);
        for folder in folders(&cut(&[&[1, 2]], 1)) {
            fs::rename(&folder, whole.path().join("t_OFFLINE").join(folder.file_name().unwrap())).unwrap();
        }
        assert_refused(&cluster, &["doubled", "only one import"], || upload(&cluster, &whole, Replace::Nothing));
        upload_by(half, &cluster, Replace::Nothing).unwrap();
        assert_refused(&cluster, &["doubled"], || upload(&cluster, &whole, Replace::Nothing));
        upload(&cluster, &halves, Replace::Nothing).unwrap();
        assert_eq!(cluster.state().ids(), [1, 2]);
    }

    #[test]
    fn an_upload_sees_the_rows_that_another_is_sending() {
        let (cluster, whole, halves) = (plain_cluster(), cut(&[&[1, 2]], 2), cut(&[&[1, 2]], 1));
        let second = || {
            let parts = ["doubled", "unfinished upload", "revertReplaceSegments"];
            assert_refused(&cluster, &parts, || upload(&cluster, &halves, Replace::Nothing));
        };
        overtake(&cluster, || upload(&cluster, &whole, Replace::Nothing), second).unwrap();
        assert_eq!(cluster.state().ids(), [1, 2]);
    }

    #[test]
    fn an_upload_is_reverted_if_its_rows_have_arrived_by_another() {
        let (unrelated, original, fixed) = (cut(&[&[3]], 1), cut(&[&[1, 2]], 2), cut(&[&[11, 12]], 2));
        // What the other writer has uploaded in turn, and whether the first upload may still commit.
        for (history, may_commit) in
            [(vec![&unrelated], true), (vec![&original], false), (vec![&original, &fixed], false)]
        {
            let (cluster, other) = (plain_cluster(), plain_cluster());
            for server in history {
                upload(&other, server, Replace::All).unwrap();
            }
            let arrived = other.state().live().remove(0);
            let archive = other.state().segments[&arrived].archive.clone();
            let result = overtake(
                &cluster,
                || upload(&cluster, &cut(&[&[1, 2]], 1), Replace::Nothing),
                || cluster.state().store(archive),
            );
            if may_commit {
                result.unwrap();
                assert_eq!(cluster.state().ids(), [1, 2, 3]);
            } else {
                assert_mentions(&result.unwrap_err(), &["doubled", &arrived]);
                assert_eq!(cluster.state().ids(), other.state().ids());
            }
        }
    }

    #[test]
    fn a_file_is_known_after_its_rows_were_replaced() {
        let (cluster, recut) = (plain_cluster(), cut(&[&[1, 2]], 1));
        upload(&cluster, &cut(&[&[1, 2]], 2), Replace::Nothing).unwrap();
        run_sql(&cluster, "INSERT OVERWRITE t SELECT id + 10, ts FROM t", false).unwrap();
        assert_refused(&cluster, &["same file", "has been replaced"], || upload(&cluster, &recut, Replace::Nothing));
        upload(&cluster, &recut, Replace::All).unwrap();
        assert_eq!(cluster.state().ids(), [1, 2]);
    }

    #[test]
    fn a_replaced_file_returns_only_in_the_place_of_all_its_successors() {
        let (ids, fixed): (Vec<i32>, Vec<i32>) = ((1..=9).collect(), (11..=18).collect());
        let (cluster, first) = (plain_cluster(), cut(&[&ids[..8]], 8));
        let old = upload(&cluster, &first, Replace::Nothing).unwrap();
        let fixes = upload(&cluster, &cut(&[&fixed], 4), only(&old[0])).unwrap();
        for _ in 0..2 {
            cluster.state().clean_up_lineage(true);
        }
        for fix in &fixes {
            assert_refused(&cluster, &["has been replaced"], || upload(&cluster, &first, only(fix)));
        }
        assert_refused(&cluster, &["has been replaced"], || upload(&cluster, &cut(&[&ids], 9), Replace::Nothing));
        upload(&cluster, &first, Replace::Segments(fixes)).unwrap();
        assert_eq!(cluster.state().ids(), ids[..8]);
    }

    #[test]
    fn a_file_counts_as_replaced_when_only_part_of_it_is_sent_again() {
        let (cluster, halves, fix) = (plain_cluster(), cut(&[&[1, 2]], 1), cut(&[&[11]], 1));
        let old = upload(&cluster, &halves, Replace::Nothing).unwrap();
        fs::remove_dir_all(&folders(&halves)[0]).unwrap();
        let fixed = folders(&fix).remove(0);
        fs::rename(&fixed, halves.path().join("t_OFFLINE").join(fixed.file_name().unwrap())).unwrap();
        let new = upload(&cluster, &halves, only(&old[0])).unwrap();
        let sent_again = new.iter().find(|name| name.starts_with(&old[1])).unwrap();
        assert_refused(&cluster, &["has been replaced"], || upload(&cluster, &cut(&[&[1, 2]], 2), only(sent_again)));
        assert_eq!(cluster.state().ids(), [2, 11]);
    }

    #[test]
    fn the_segments_of_a_file_can_get_other_indexes_one_at_a_time() {
        let (cluster, rebuilt) = (plain_cluster(), import(&[&[1, 2]], 1, json!({"noDictionaryColumns": ["id"]})));
        let old = upload(&cluster, &cut(&[&[1, 2]], 1), Replace::Nothing).unwrap();
        for (folder, old) in folders(&rebuilt).iter().zip(&old) {
            upload_by(PinotCatalog::builder().with_segment_dir(folder), &cluster, only(old)).unwrap();
        }
        assert_eq!(cluster.state().ids(), [1, 2]);
    }

    #[test]
    fn part_of_a_reordered_file_does_not_replace_the_part_in_its_place() {
        let (cluster, reversed) = (plain_cluster(), cut(&[&[2, 1]], 1));
        let old = upload(&cluster, &cut(&[&[1, 2]], 1), Replace::Nothing).unwrap();
        let first = PinotCatalog::builder().with_segment_dir(&folders(&reversed)[0]);
        assert_refused(&cluster, &["doubled"], || upload_by(first, &cluster, only(&old[0])));
        upload(&cluster, &reversed, Replace::Segments(old)).unwrap();
        assert_eq!(cluster.state().ids(), [1, 2]);
    }

    #[test]
    fn one_import_can_take_the_same_rows_twice() {
        let cluster = plain_cluster();
        upload(&cluster, &cut(&[&[1, 2], &[1, 2]], 2), Replace::Nothing).unwrap();
        assert_eq!(cluster.state().ids(), [1, 1, 2, 2]);
    }
}
