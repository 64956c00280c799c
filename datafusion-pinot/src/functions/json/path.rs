//! The part of JsonPath that names fields and elements, over JSON text that is parsed only as far as needed.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::plain;
use crate::functions::Fallible;

/// Pinot's parser has a limit too, and ours recurses.
pub(super) const MAX_DEPTH: usize = 200;

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// Calls `visit` with each member of an object, in order. `None` if `json` does not start with a valid object.
pub(super) fn members<'a>(json: &'a str, visit: impl FnMut(&str, &'a str)) -> Option<()> {
    json.starts_with('{').then(|| visit_members(&mut serde_json::Deserializer::from_str(json), visit).ok())?
}

pub(crate) fn visit_members<'a>(
    json: &mut serde_json::Deserializer<serde_json::de::StrRead<'a>>,
    visit: impl FnMut(&str, &'a str),
) -> serde_json::Result<()> {
    struct Members<F>(F);
    impl<'a, F: FnMut(&str, &'a str)> Visitor<'a> for Members<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
            while let Some((Key(key), value)) = map.next_entry::<_, &RawValue>()? {
                self.0(&key, value.get());
            }
            Ok(())
        }
    }
    json.deserialize_map(Members(visit))
}

pub(crate) fn elements(json: &str) -> Option<Vec<&str>> {
    let elements = json
        .starts_with('[')
        .then(|| Vec::<&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(json)).ok())??;
    Some(elements.into_iter().map(RawValue::get).collect())
}

/// The text of a JSON string.
pub(crate) fn string(json: &str) -> Option<Cow<'_, str>> {
    let inner = json.strip_prefix('"')?.strip_suffix('"')?;
    if inner.contains('\\') { serde_json::from_str(json).ok().map(Cow::Owned) } else { Some(inner.into()) }
}

/// The first value in `text`, if it is valid.
pub(super) fn document(text: &str) -> Option<&str> {
    <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(text)).ok().map(RawValue::get)
}

#[derive(Debug)]
pub(super) enum Step {
    Field(String),
    /// A negative index counts from the end.
    Index(i64),
    Every,
}

#[derive(Debug)]
pub(super) struct Path(Vec<Step>);

impl Path {
    pub(super) fn new(path: &str) -> Fallible<Self> {
        let read = || {
            let rooted =
                if path.trim().starts_with('$') { path.trim().to_owned() } else { format!("$.{}", path.trim()) };
            let (mut rest, mut steps) = (&rooted[1..], Vec::new());
            while !rest.is_empty() {
                let step;
                (step, rest) = if let Some(inside) = rest.strip_prefix('[').or_else(|| rest.strip_prefix(".[")) {
                    match inside.chars().next().filter(|quote| ['\'', '"'].contains(quote)) {
                        Some(quote) => {
                            let (name, after) =
                                inside[1..].split_once(quote).filter(|(name, _)| !name.contains('\\'))?;
                            (Step::Field(name.to_owned()), after.strip_prefix(']')?)
                        }
                        None => match inside.split_once(']')? {
                            ("*", after) => (Step::Every, after),
                            (index, after) => (Step::Index(index.trim().parse().ok()?), after),
                        },
                    }
                } else {
                    let name = rest.strip_prefix('.')?;
                    match name.split_at(name.find(['.', '[']).unwrap_or(name.len())) {
                        ("*", after) => (Step::Every, after),
                        (name, after) if !name.is_empty() && !name.contains(['(', ' ']) => {
                            (Step::Field(name.to_owned()), after)
                        }
                        _ => return None,
                    }
                };
                steps.push(step);
            }
            Some(Self(steps)).filter(|path| path.0.len() < MAX_DEPTH)
        };
        Ok(read().ok_or_else(|| format!("the path {path:?} is not supported: only fields, [n] and * are"))?)
    }

    /// The value at the path, as JSON. With a `*` in it, that is the list of all matches.
    pub(super) fn find<'a>(&self, text: &'a str) -> Option<Cow<'a, str>> {
        if self.0.iter().any(|step| matches!(step, Step::Every)) {
            let mut found = Vec::new();
            follow(&self.0, document(text)?, &mut |value| found.push(value));
            return Some(format!("[{}]", found.join(",")).into());
        }
        let found = plain::find(&self.0, text).unwrap_or_else(|| self.parse_to_find(text));
        found.filter(|value| *value != "null").map(Cow::Borrowed)
    }

    fn parse_to_find<'a>(&self, text: &'a str) -> Option<&'a str> {
        let mut found = None;
        follow(&self.0, if self.0.is_empty() { document(text)? } else { text.trim_start() }, &mut |value| {
            found = Some(value)
        });
        found
    }
}

fn follow<'a>(steps: &[Step], json: &'a str, found: &mut impl FnMut(&'a str)) -> Option<()> {
    let Some((step, rest)) = steps.split_first() else {
        found(json);
        return Some(());
    };
    match step {
        Step::Field(name) => {
            let mut last = None;
            members(json, |key, value| last = if key == name { Some(value) } else { last })?;
            follow(rest, last?, found)
        }
        Step::Index(index) => {
            let all = elements(json)?;
            follow(
                rest,
                all.get(usize::try_from(if *index < 0 { all.len() as i64 + index } else { *index }).ok()?)?,
                found,
            )
        }
        Step::Every => {
            let mut all = elements(json).unwrap_or_default();
            members(json, |_, value| all.push(value));
            all.into_iter().for_each(|value| _ = follow(rest, value, found));
            Some(())
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn the_quick_scan_finds_what_parsing_does() {
        let original = r#" {"a": {"b": [1.5e-3, -0, {"a": "a text of some length é"}], "ab": null}, "b": [[], {}, true], "c": false}"#;
        let paths = ["$", "$.a", "$.a.b[2].a", "$.a.ab", "$.b[1]", "$.b[-1]", "$.c", "$.a.b[0]", "$[0]", "$.c.a"];
        let (mut rng, mut answered) = (StdRng::seed_from_u64(1), 0);
        for _ in 0..20_000 {
            let mut text: Vec<char> = original.chars().collect();
            for _ in 0..rng.random_range(0..3) {
                let (at, odd) =
                    (rng.random_range(0..text.len()), "abe.01-+\"\\,:[]{} \n\u{1}".chars().choose(&mut rng));
                text.splice(at..at + rng.random_range(0..2), odd.filter(|_| rng.random_bool(0.8)));
            }
            let (text, path) = (String::from_iter(text), Path::new(paths.choose(&mut rng).unwrap()).unwrap());
            if let Some(found) = plain::find(&path.0, &text) {
                assert_eq!(found, path.parse_to_find(&text), "{path:?} in {text}");
                answered += 1;
            }
        }
        assert!(answered > 5000);
    }
}
