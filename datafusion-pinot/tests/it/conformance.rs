//! Runs a folder of cases that real Pinot wrote and answered. `testdata/README.md` gives their format.
//!
//! `PINOT_CASES` names another folder of them.

use std::path::{Path, PathBuf};

use datafusion_pinot::PinotSession;
use datafusion_pinot::pinot_segment::Health;
use futures::StreamExt;
use serde_json::Value;

use crate::configs::configured;
use crate::support::{Floats, builder, quoted, read_json, rows, same, same_rows, session, testdata, unpack};

#[tokio::test(flavor = "multi_thread")]
async fn every_case_gives_pinots_rows_and_answers() {
    let folder = std::env::var_os("PINOT_CASES").map_or(testdata().join("cases"), PathBuf::from);
    let archives = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let archives: Vec<_> = archives.filter(|path| path.to_string_lossy().ends_with(".tar.gz")).collect();
    assert!(!archives.is_empty(), "no cases in {folder:?}");
    let runs = archives.into_iter().map(|archive| tokio::spawn(async move { run(&archive).await }));
    let failures = futures::stream::iter(runs).buffer_unordered(4).map(Result::unwrap).concat().await;
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures[..failures.len().min(40)].join("\n"));
}

async fn run(archive: &Path) -> Vec<String> {
    let folder = unpack(archive);
    let case = read_json(folder.path().join("case.json"));
    let needs_configs = matches!(case["needs"].as_str(), Some("schema" | "upsert"));
    let catalog = if needs_configs { configured(&folder, "data") } else { builder(&folder, "data") };
    let mut failures = Vec::new();
    let may_refuse = |error: &str| {
        case["may_refuse"].as_array().into_iter().flatten().any(|column| error.contains(&format!("column {column}")))
    };

    catalog
        .clone()
        .build()
        .unwrap()
        .verify(|report| {
            if matches!(report.health, Health::Damaged | Health::Unreadable)
                && !report.faults.iter().all(|fault| may_refuse(&fault.to_string()))
            {
                failures.push(format!("verify: {report:?}"));
            }
        })
        .unwrap();

    // The second set-up shares no optimizer rule, text type or way of reading files with the first.
    let sessions = [session(catalog.clone(), true), session(catalog.with_mmap(false).with_utf8(true), false)];
    for (session, label) in sessions.iter().zip(["with rules", "plain"]) {
        if let Some(expected) = case["rows"].as_array() {
            failures.extend(
                check_rows(session, &case, expected)
                    .await
                    .into_iter()
                    .filter(|error| !may_refuse(error))
                    .map(|error| format!("{label}: {error}")),
            );
        }
        for query in case["queries"].as_array().unwrap() {
            let sql = query["sql"].as_str().unwrap();
            match rows(session, sql).await {
                Ok(ours) if same_rows(&ours, query["rows"].as_array().unwrap(), Floats::Close) => {}
                Ok(ours) => failures.push(format!(
                    "{label}: {sql} gives {:.300}, not {:.300}",
                    Value::from(ours).to_string(),
                    query["rows"].to_string()
                )),
                Err(error) if may_refuse(&error.to_string()) => {}
                Err(error) => failures.push(format!("{label}: {sql} fails: {error}")),
            }
        }
    }
    failures.into_iter().map(|failure| format!("{}: {failure}", archive.file_name().unwrap().display())).collect()
}

async fn check_rows(session: &PinotSession, case: &Value, expected: &[Value]) -> Vec<String> {
    let table = quoted(case["table"].as_str().unwrap());
    let frame = match session.sql(&format!("SELECT * FROM {table}")).await {
        Ok(frame) => frame,
        Err(error) => return vec![error.to_string()],
    };
    let mut names: Vec<String> = frame.schema().fields().iter().map(|field| field.name().clone()).collect();
    if expected.first().is_some_and(|row| row.as_object().unwrap().len() != names.len()) {
        return vec![format!("the columns are {names:?}")];
    }
    let mut expected = expected.to_vec();
    let key = case["key"].as_str();
    if let Some(key) = key {
        expected.sort_by_key(|row| (row[key].as_i64(), row[key].to_string()));
    }
    // A column that may be refused is read alone, so that it does not hide the others.
    let alone: Vec<String> = names
        .extract_if(.., |name| case["may_refuse"].as_array().is_some_and(|names| names.contains(&name.as_str().into())))
        .collect();
    let mut failures = Vec::new();
    for names in alone.chunks(1).chain([names.as_slice()]) {
        let columns: Vec<String> = names
            .iter()
            .map(String::as_str)
            .chain(key)
            .enumerate()
            .map(|(index, name)| format!("{} AS c{index}", quoted(name)))
            .collect();
        match stored_order(session, &format!("SELECT {} FROM {table}", columns.join(", "))).await {
            Err(error) => failures.push(error.to_string()),
            Ok(ours) if ours.len() != expected.len() => {
                failures.push(format!("{} rows, not {}", ours.len(), expected.len()))
            }
            Ok(mut ours) => {
                if key.is_some() {
                    ours.sort_by_key(|row| (row[names.len()].as_i64(), row[names.len()].to_string()));
                }
                for (index, name) in names.iter().enumerate() {
                    let wrong = ours
                        .iter()
                        .zip(&expected)
                        .find(|(ours, expected)| !same(&ours[index], &expected[name], Floats::Exact));
                    failures.extend(wrong.map(|(ours, expected)| {
                        format!(
                            "{name} holds {:.100}, not {:.100}",
                            ours[index].to_string(),
                            expected[name].to_string()
                        )
                    }));
                }
            }
        }
    }
    failures
}

/// The rows of each partition in turn, which is the order of the segments.
pub async fn stored_order(session: &PinotSession, sql: &str) -> datafusion::common::Result<Vec<Value>> {
    let partitions = session.sql(sql).await?.collect_partitioned().await?;
    Ok(partitions.iter().flatten().flat_map(crate::support::batch_rows).collect())
}
