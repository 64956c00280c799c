//! `LIKE` and regular expressions on stored bytes, with the same results as Arrow's kernels.

use memchr::memmem::Finder;
use pinot_segment::Pattern;
use regex_syntax::hir::{Hir, HirKind};

#[derive(Debug)]
pub(super) enum TextPattern {
    /// The pieces around and between the `%` signs of a `LIKE` pattern.
    Like {
        prefix: Vec<u8>,
        middle: Vec<Finder<'static>>,
        suffix: Vec<u8>,
        needle: Option<Finder<'static>>,
    },
    Regex {
        regex: regex::bytes::Regex,
        needle: Option<Finder<'static>>,
    },
}

fn longest<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> Option<Finder<'static>> {
    pieces
        .max_by_key(|piece| piece.len())
        .filter(|piece| !piece.is_empty())
        .map(|piece| Finder::new(piece).into_owned())
}

impl TextPattern {
    /// `None` unless the pattern's only special character is `%`.
    pub(super) fn like(pattern: &str) -> Option<Self> {
        let pieces: Vec<&[u8]> = pattern.split('%').map(str::as_bytes).collect();
        let ([prefix, middle @ .., suffix], false) = (pieces.as_slice(), pattern.contains(['_', '\\'])) else {
            return None;
        };
        Some(Self::Like {
            prefix: prefix.to_vec(),
            middle: middle.iter().map(|piece| Finder::new(piece).into_owned()).collect(),
            suffix: suffix.to_vec(),
            needle: longest(pieces.iter().copied()),
        })
    }

    /// `None` for an invalid expression, which DataFusion then reports.
    pub(super) fn regex(pattern: &str) -> Option<Self> {
        let mut literals = Vec::new();
        let parsed = regex_syntax::parse(pattern).ok()?;
        required_literals(&parsed, &mut literals);
        Some(Self::Regex { regex: regex::bytes::Regex::new(pattern).ok()?, needle: longest(literals.into_iter()) })
    }
}

fn required_literals<'a>(expression: &'a Hir, literals: &mut Vec<&'a [u8]>) {
    match expression.kind() {
        HirKind::Literal(literal) => literals.push(&literal.0),
        HirKind::Capture(group) => required_literals(&group.sub, literals),
        HirKind::Concat(parts) => parts.iter().for_each(|part| required_literals(part, literals)),
        _ => {}
    }
}

impl Pattern for TextPattern {
    fn needle(&self) -> Option<&Finder<'_>> {
        let (Self::Like { needle, .. } | Self::Regex { needle, .. }) = self;
        needle.as_ref()
    }

    fn matches(&self, value: &[u8]) -> bool {
        match self {
            Self::Regex { regex, .. } => regex.is_match(value),
            Self::Like { prefix, middle, suffix, .. } => {
                let inside =
                    value.strip_prefix(prefix.as_slice()).and_then(|rest| rest.strip_suffix(suffix.as_slice()));
                let find = |rest: &'_ [u8]| {
                    middle
                        .iter()
                        .try_fold(0, |start, piece| Some(start + piece.find(&rest[start..])? + piece.needle().len()))
                };
                inside.and_then(find).is_some()
            }
        }
    }
}
