//! A mock controller of the table `t`. It follows `PinotHelixResourceManager`, `SegmentLineageUtils` and
//! `DefaultLineageManager` of Pinot 1.5.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use datafusion_pinot::pinot_segment::{Health, SegmentMetadata, SegmentReader};
use serde_json::{Value, json};

use crate::mock::{Reply, Request, Server};

pub struct Stored {
    pub archive: Vec<u8>,
    pub metadata: SegmentMetadata,
    pub ids: Vec<i32>,
    /// The custom map of its record in ZooKeeper.
    pub custom: BTreeMap<String, String>,
}

pub struct Entry {
    pub from: Vec<String>,
    pub to: Vec<String>,
    pub state: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    /// The call fails, and does nothing.
    Refuse,
    /// The call takes effect, and the connection closes with no reply.
    LoseReply,
    /// The call takes effect, and no later one does. To the controller, that is a client that was killed.
    Kill,
    /// The call reports success, and does nothing.
    Ignore,
}

#[derive(Default)]
pub struct State {
    pub schema: Value,
    pub configs: Value,
    pub fixed_time_boundary: Option<i64>,
    pub segments: BTreeMap<String, Stored>,
    pub lineage: BTreeMap<String, Entry>,
    /// Whether servers have yet to load the segments.
    pub is_loading: bool,
    /// The calls that asked for a change.
    pub changes: usize,
    /// It strikes after this many calls whose paths have this text.
    fault: Option<(Fault, &'static str, usize)>,
    is_cut_off: bool,
}

pub struct Cluster {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Cluster {
    pub fn start(schema: Value, configs: Value) -> Self {
        let state = Arc::new(Mutex::new(State { schema, configs, ..State::default() }));
        let shared = Arc::clone(&state);
        Self { url: Server::start(move |request| shared.lock().unwrap().receive(request)).url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Runs `work` while one call is due to meet `fault`.
    pub fn with_fault<T>(&self, fault: Fault, path: &'static str, skipped: usize, work: impl FnOnce() -> T) -> T {
        self.state().fault = Some((fault, path, skipped));
        let result = work();
        let mut state = self.state();
        state.fault = None;
        state.is_cut_off = false;
        result
    }
}

fn failure(status: u16, message: &str) -> Reply {
    Reply::Body(status, json!({"code": status, "error": message}).to_string().into())
}

fn names(list: &Value) -> Vec<String> {
    serde_json::from_value(list.clone()).unwrap()
}

fn overlap(left: &[String], right: &[String]) -> bool {
    left.iter().any(|name| right.contains(name))
}

fn unpack(archive: Vec<u8>) -> Stored {
    let folder = tempfile::tempdir().unwrap();
    tar::Archive::new(flate2::read::GzDecoder::new(&archive[..])).unpack(&folder).unwrap();
    let only = folder.path().read_dir().unwrap().next().unwrap().unwrap();
    let reader = SegmentReader::open(only.path()).unwrap();
    assert_eq!(reader.verify().health, Health::Intact);
    assert_eq!(only.file_name().to_str().unwrap(), reader.metadata().name);
    // `SegmentMetadataImpl` takes the first item of each `custom.` key, and `ZKMetadataUtils` copies those.
    let properties = std::fs::read_to_string(only.path().join("v3/metadata.properties")).unwrap();
    let custom = properties.lines().filter_map(|line| line.strip_prefix("custom.")?.split_once(" = "));
    let custom = custom.map(|(key, list)| (key.to_owned(), list.split(',').next().unwrap().to_owned())).collect();
    let (metadata, ids) = (SegmentMetadata::clone(reader.metadata()), reader.read_int_column("id").unwrap());
    Stored { archive, metadata, ids, custom }
}

impl State {
    pub fn live(&self) -> Vec<String> {
        let sides = self.lineage.values().map(|entry| if entry.state == "COMPLETED" { &entry.from } else { &entry.to });
        let hidden: BTreeSet<&String> = sides.flatten().collect();
        self.segments.keys().filter(|name| !hidden.contains(name)).cloned().collect()
    }

    /// Adds a segment as another writer would.
    pub fn store(&mut self, archive: Vec<u8>) {
        let segment = unpack(archive);
        self.segments.insert(segment.metadata.name.clone(), segment);
    }

    /// The ids that a broker would give, in order.
    pub fn ids(&self) -> Vec<i32> {
        let mut ids: Vec<i32> = self.live().iter().flat_map(|name| self.segments[name].ids.clone()).collect();
        ids.sort();
        ids
    }

    /// One run of the retention task. It gives up on an unfinished entry only once that `is_a_day_old`.
    pub fn clean_up_lineage(&mut self, is_a_day_old: bool) {
        self.lineage.retain(|_, entry| {
            let losers = match entry.state {
                "COMPLETED" => &entry.from,
                "IN_PROGRESS" if !is_a_day_old => return true,
                _ => &entry.to,
            };
            // An entry goes in the run after its segments.
            losers.iter().filter_map(|name| self.segments.remove(name)).count() > 0
        });
    }

    fn receive(&mut self, request: &Request) -> Reply {
        if self.is_cut_off {
            return failure(500, "no longer heard");
        }
        let mut striking = None;
        match &mut self.fault {
            Some((_, path, _)) if !request.path.contains(*path) => {}
            Some((_, _, 0)) => striking = self.fault.take().map(|(fault, ..)| fault),
            Some((_, _, skipped)) => *skipped -= 1,
            None => {}
        }
        match striking {
            None => self.answer(request),
            Some(Fault::Refuse) => failure(500, "out of order"),
            Some(Fault::Ignore) => Reply::Body(200, "{}".into()),
            Some(Fault::LoseReply) => {
                self.answer(request);
                Reply::Nothing
            }
            Some(Fault::Kill) => {
                self.answer(request);
                self.is_cut_off = true;
                failure(500, "no longer heard")
            }
        }
    }

    fn answer(&mut self, request: &Request) -> Reply {
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let id = query.split('&').find_map(|pair| pair.strip_prefix("segmentLineageEntryId=")).unwrap_or_default();
        self.changes += usize::from(request.headers.starts_with("post"));
        let page = match path {
            "/v2/segments" => self.add(&request.bytes),
            "/segments/t/startReplaceSegments" => self.start(&serde_json::from_str(&request.body).unwrap()),
            "/segments/t/endReplaceSegments" => self.end(id),
            "/segments/t/revertReplaceSegments" => self.revert(id),
            "/segments/t/lineage" if self.lineage.is_empty() => return Reply::Body(200, Vec::new()),
            _ => match path.strip_prefix("/segments/t/").and_then(|name| self.segments.get(name)) {
                Some(segment) => return Reply::Body(200, segment.archive.clone()),
                None => self.page(path).ok_or((404, "not found")),
            },
        };
        page.map_or_else(|(status, message)| failure(status, message), |page| Reply::Body(200, page.to_string().into()))
    }

    fn page(&self, path: &str) -> Option<Value> {
        let for_each_segment = |describe: fn(&Stored) -> Value| -> Value {
            self.segments.iter().map(|(name, segment)| (name.clone(), describe(segment))).collect()
        };
        let describe =
            |entry: &Entry| json!({"segmentsFrom": entry.from, "segmentsTo": entry.to, "state": entry.state});
        Some(match path {
            "/tables" => json!({"tables": ["t"]}),
            "/tables/t" => self.configs.clone(),
            "/tables/t/schema" => self.schema.clone(),
            "/tables/t/externalview" if self.is_loading => json!({"OFFLINE": {}}),
            "/tables/t/idealstate" | "/tables/t/externalview" => {
                json!({"OFFLINE": for_each_segment(|_| json!({"Server_a": "ONLINE"}))})
            }
            "/segments/t" => json!([{"OFFLINE": self.live()}]),
            "/segments/t/zkmetadata" => for_each_segment(record),
            "/segments/t/lineage" => {
                let entries: Value = self.lineage.iter().map(|(id, entry)| (id.clone(), describe(entry))).collect();
                json!({"lineageEntries": entries})
            }
            "/zk/get" => {
                let boundary = self.fixed_time_boundary.map(|millis| millis.to_string());
                json!({"simpleFields": {"HYBRID_TABLE_TIME_BOUNDARY": boundary}})
            }
            _ => return None,
        })
    }

    fn add(&mut self, form: &[u8]) -> Result<Value, (u16, &'static str)> {
        let start = form.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4;
        let end = form.windows(4).rposition(|bytes| bytes == b"\r\n--").unwrap();
        let segment = unpack(form[start..end].to_vec());
        if self.segments.contains_key(&segment.metadata.name) {
            return Err((409, "the segment exists, and refresh is not allowed"));
        }
        self.segments.insert(segment.metadata.name.clone(), segment);
        Ok(json!({}))
    }

    fn start(&mut self, body: &Value) -> Result<Value, (u16, &'static str)> {
        let (from, to, live) = (names(&body["segmentsFrom"]), names(&body["segmentsTo"]), self.live());
        let conflicts =
            |entry: &Entry| entry.state != "REVERTED" && (overlap(&entry.from, &from) || overlap(&entry.to, &to));
        if !from.iter().all(|name| live.contains(name)) || overlap(&to, &live) || self.lineage.values().any(conflicts) {
            return Err((500, "the lineage cannot be updated"));
        }
        let id = format!("entry-{}", self.changes);
        self.lineage.insert(id.clone(), Entry { from, to, state: "IN_PROGRESS" });
        Ok(json!({"segmentLineageEntryId": id}))
    }

    fn end(&mut self, id: &str) -> Result<Value, (u16, &'static str)> {
        let can_end = |entry: &&mut Entry| {
            entry.state != "REVERTED" && entry.to.iter().all(|name| self.segments.contains_key(name))
        };
        self.lineage.get_mut(id).filter(can_end).ok_or((500, "the entry cannot end"))?.state = "COMPLETED";
        Ok(json!({}))
    }

    fn revert(&mut self, id: &str) -> Result<Value, (u16, &'static str)> {
        let entry = self.lineage.get_mut(id).filter(|entry| entry.state != "REVERTED");
        let entry = entry.ok_or((500, "the entry cannot be reverted"))?;
        entry.state = "REVERTED";
        self.segments.retain(|name, _| !entry.to.contains(name));
        Ok(json!({}))
    }
}

fn record(Stored { metadata, custom, .. }: &Stored) -> Value {
    let (creation, times) = (metadata.creation.unwrap(), metadata.time_range.as_ref());
    json!({
        "custom.map": (!custom.is_empty()).then(|| json!(custom).to_string()),
        "segment.crc": creation.crc.to_string(),
        "segment.creation.time": creation.time_millis.to_string(),
        "segment.total.docs": metadata.total_docs.to_string(),
        "segment.start.time": times.map(|times| times.start().to_string()),
        "segment.end.time": times.map(|times| times.end().to_string()),
        "segment.time.unit": "MILLISECONDS",
    })
}
