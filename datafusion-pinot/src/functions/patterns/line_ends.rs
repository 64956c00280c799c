//! Java's `$` holds at the end of the text and before a last line end, which the `regex` crate cannot look ahead for.
//!
//! A translated pattern has `(?m:$)` there. To search a text that ends in a line end, that character is swapped for
//! [`MARK`], the regex is told that lines end in the mark, and each part of it that took the character takes the mark.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Look};

/// Pinot cuts a string at its first NUL, so none holds one.
pub(super) const MARK: char = '\0';

pub(super) const LINE_ENDS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

/// Where the last line end starts, if the text ends in one.
pub(super) fn last_line_end(text: &str) -> Option<usize> {
    text.strip_suffix("\r\n").or_else(|| text.strip_suffix(LINE_ENDS)).map(str::len)
}

fn only(c: char) -> ClassUnicode {
    ClassUnicode::new([ClassUnicodeRange::new(c, c)])
}

/// The characters that a class takes.
fn characters(class: &Class) -> ClassUnicode {
    match class {
        Class::Unicode(class) => class.clone(),
        Class::Bytes(class) => class.to_unicode_class().unwrap_or_else(ClassUnicode::empty),
    }
}

fn has(class: &ClassUnicode, c: char) -> bool {
    class.iter().any(|range| (range.start()..=range.end()).contains(&c))
}

/// The text of `pattern`, for a text in which one `line_end` has been swapped for the mark.
pub(super) fn taking_mark(pattern: &Hir, line_end: char) -> String {
    let of_class = |mut class: ClassUnicode| {
        class.difference(&only(MARK));
        if has(&class, line_end) {
            class.union(&only(MARK));
        }
        Hir::class(Class::Unicode(class)).to_string()
    };
    let inner = |part: &Hir| taking_mark(part, line_end);
    match pattern.kind() {
        HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).chars().map(only).map(of_class).collect(),
        HirKind::Class(class) => of_class(characters(class)),
        HirKind::Repetition(repetition) => {
            let most = repetition.max.map(|most| most.to_string()).unwrap_or_default();
            let laziness = if repetition.greedy { "" } else { "?" };
            format!("(?:{}){{{},{most}}}{laziness}", inner(&repetition.sub), repetition.min)
        }
        HirKind::Capture(group) => format!("({})", inner(&group.sub)),
        HirKind::Concat(parts) => parts.iter().map(inner).collect(),
        HirKind::Alternation(parts) => format!("(?:{})", parts.iter().map(inner).collect::<Vec<_>>().join("|")),
        HirKind::Empty | HirKind::Look(_) => pattern.to_string(),
    }
}

pub(super) fn has_end(pattern: &Hir) -> bool {
    pattern.properties().look_set().contains(Look::EndLF)
}

/// Whether it has `^` or `$` under `(?m)`.
pub(super) fn is_multi_line(pattern: &Hir) -> bool {
    pattern.properties().look_set().contains_anchor_crlf()
}

pub(super) fn can_be_empty(pattern: &Hir) -> bool {
    pattern.properties().minimum_len() == Some(0)
}

/// Whether a `$` that took the line end would find the same texts: nothing follows it, and no `\r` precedes it.
pub(super) fn can_take_line_end(pattern: &Hir) -> bool {
    match pattern.kind() {
        _ if !has_end(pattern) => true,
        HirKind::Look(_) => true,
        HirKind::Capture(group) => can_take_line_end(&group.sub),
        HirKind::Alternation(parts) => parts.iter().all(can_take_line_end),
        HirKind::Concat(parts) => parts.split_last().is_some_and(|(last, before)| {
            can_take_line_end(last) && !before.iter().any(has_end) && !ends_in_return(before)
        }),
        _ => false,
    }
}

/// Whether a match of these parts, one after another, can end in `\r`.
fn ends_in_return(parts: &[Hir]) -> bool {
    for part in parts.iter().rev() {
        let can_end = match part.kind() {
            HirKind::Literal(literal) => literal.0.ends_with(b"\r"),
            HirKind::Class(class) => has(&characters(class), '\r'),
            HirKind::Concat(parts) => ends_in_return(parts),
            other => other.subs().iter().any(|sub| ends_in_return(std::slice::from_ref(sub))),
        };
        if can_end || !can_be_empty(part) {
            return can_end;
        }
    }
    false
}

/// Whether something must follow each `^` under `(?m)`. Java's does not hold at the end of the text.
pub(super) fn line_starts_are_followed(pattern: &Hir, is_followed: bool) -> bool {
    match pattern.kind() {
        HirKind::Look(Look::StartCRLF) => is_followed,
        HirKind::Concat(parts) => parts
            .iter()
            .enumerate()
            .all(|(at, part)| line_starts_are_followed(part, is_followed || !parts[at + 1..].iter().all(can_be_empty))),
        other => other.subs().iter().all(|sub| line_starts_are_followed(sub, is_followed)),
    }
}
