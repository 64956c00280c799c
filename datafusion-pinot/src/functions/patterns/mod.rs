//! `LIKE` patterns and Java's regular expressions, with Java's results or else an error.
//!
//! | File | Job |
//! |---|---|
//! | `translate` | Java's syntax into that of the `regex` crate |
//! | `line_ends` | Java's `$`, which looks ahead |
//! | `search` | Finding, extracting and replacing |

mod line_ends;
mod search;
mod translate;

pub(super) use search::JavaRegex;

use super::Fallible;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Case {
    Respected,
    /// In every alphabet, where a pattern's own `(?i)` is for ASCII.
    Ignored,
}

impl Case {
    /// From the third argument of `REGEXP_LIKE`.
    pub(super) fn of_flag(flag: &str) -> Fallible<Self> {
        match flag {
            "" | "c" | "C" => Ok(Self::Respected),
            "i" | "I" => Ok(Self::Ignored),
            other => Err(format!("the flag {other:?} is neither i nor c").into()),
        }
    }

    pub(super) fn flag(self) -> &'static str {
        if self == Self::Ignored { "i" } else { "c" }
    }
}

/// The Java pattern that Pinot makes of a `LIKE` pattern.
pub(super) fn like(pattern: &str) -> Fallible<String> {
    let mut regex = String::from(if pattern.starts_with('%') { "" } else { "^" });
    let mut chars = pattern.trim_matches('%').chars();
    while let Some(c) = chars.next() {
        match c {
            '_' => regex.push('.'),
            '%' => regex.push_str(".*"),
            '\\' => match chars.next() {
                Some(escaped @ ('_' | '%')) => regex.push(escaped),
                Some(other) if other.is_alphanumeric() || other == ' ' => regex.extend(['\\', '\\', other]),
                None => regex.push_str(r"\\"),
                Some(other) => return Err(format!("Pinot garbles a backslash before {other} in {pattern:?}").into()),
            },
            _ if c.is_ascii_punctuation() => regex.extend(['\\', c]),
            _ => regex.push(c),
        }
    }
    if !pattern.ends_with('%') {
        regex.push('$');
    }
    Ok(regex)
}
