//! Exports that die.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use crate::{TESTDATA, command, run};

const EXPORT: [&str; 12] = [
    "export",
    TESTDATA,
    "baseballStatsSplit",
    "out",
    "--format",
    "csv",
    "--columns",
    "playerID,yearID,hits",
    "--partition-by",
    "league",
    "--file-size",
    "100K",
];

/// The rows of every file, each with its folder's league.
fn exported(folder: &Path) -> Vec<String> {
    let mut rows = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap).filter(|entry| entry.file_name() != "_manifest.json")
    {
        let league = entry.file_name().into_string().unwrap().strip_prefix("league=").unwrap().to_owned();
        for file in fs::read_dir(entry.path()).unwrap() {
            rows.extend(
                fs::read_to_string(file.unwrap().path()).unwrap().lines().skip(1).map(|row| format!("{row},{league}")),
            );
        }
    }
    rows.sort();
    rows
}

fn table(folder: &TempDir) -> Vec<String> {
    let sql = "SELECT playerID, yearID, hits, league FROM baseballStatsSplit";
    let mut rows: Vec<_> =
        run(folder, &["query", TESTDATA, sql, "--format", "csv"]).1.lines().skip(1).map(str::to_owned).collect();
    rows.sort();
    rows
}

#[test]
fn after_kills_at_random_points_the_rerun_gives_exactly_the_table() {
    let (folder, mut random, started) = (TempDir::new().unwrap(), StdRng::seed_from_u64(7), Instant::now());
    let (_, _, summary) = run(&folder, &EXPORT);
    let (whole_run, table, out) = (started.elapsed(), table(&folder), folder.path().join("out"));
    assert!(summary.starts_with("97,889 rows in") && summary.contains("only the files were seen"), "{summary}");
    for _ in 0..6 {
        fs::remove_dir_all(&out).unwrap();
        for _ in 0..2 {
            let mut child = command(&folder, &EXPORT).stderr(Stdio::null()).spawn().unwrap();
            std::thread::sleep(whole_run.mul_f64(random.random()));
            child.kill().unwrap();
            child.wait().unwrap();
        }
        assert_eq!(run(&folder, &EXPORT).0, 0);
        assert!(exported(&out) == table);
    }
}

/// A limit on the size of files fails a write as a full disk does, and needs no privileges.
#[cfg(unix)]
#[test]
fn after_a_full_disk_the_rerun_gives_exactly_the_table() {
    let folder = TempDir::new().unwrap();
    let table = table(&folder);
    for blocks in ["0", "1", "150"] {
        let limited = Command::new("sh")
            .args(["-c", "trap '' XFSZ; ulimit -f $0; exec \"$@\"", blocks, env!("CARGO_BIN_EXE_datafusion-pinot")])
            .args(EXPORT)
            .current_dir(&folder)
            .output()
            .unwrap();
        let message = String::from_utf8(limited.stderr).unwrap();
        assert!(
            limited.status.code() == Some(1) && message.contains("out/") && message.contains("too large"),
            "{message}"
        );
        assert!(!folder.path().join("out/_manifest.json").exists());
    }
    assert_eq!(run(&folder, &EXPORT).0, 0);
    assert!(exported(&folder.path().join("out")) == table);
}

#[test]
fn inspect_draws_the_costly_column_first_and_gives_json() {
    let folder = TempDir::new().unwrap();
    let (_, text, _) = run(&folder, &["inspect", TESTDATA, "--table", "dimBaseballTeams"]);
    assert!(text.lines().find(|line| line.contains('▓')).unwrap().starts_with("teamName"), "{text}");
    let report: serde_json::Value = serde_json::from_str(&run(&folder, &["inspect", TESTDATA, "--json"]).1).unwrap();
    assert_eq!(report["tables"][0]["rows"], 97_889);
    assert!(run(&folder, &["completions", "bash"]).1.contains("--partition-by"));
}
