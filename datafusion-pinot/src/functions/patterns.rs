//! `LIKE` patterns and Java's regular expressions, in the syntax of the `regex` crate.

use super::Fallible;

/// Java's `.` stops at more kinds of line end than Rust's.
const ANY: &str = r"[^\n\r\x{85}\x{2028}\x{2029}]";

/// Java's `$` also matches before a last line end.
const END: &str = r"(?:\r\n|[\n\r\x{85}\x{2028}\x{2029}])?\z";

/// The search that Pinot makes of a `LIKE` pattern. It ignores case.
pub(super) fn like(pattern: &str) -> Fallible<String> {
    let inner = pattern.trim_matches('%');
    let mut regex = String::from(if pattern.starts_with('%') { "(?i)" } else { "(?i)^" });
    let mut chars = inner.chars();
    while let Some(c) = chars.next() {
        match c {
            '_' => regex.push_str(ANY),
            '%' => regex.extend([ANY, "*"]),
            '\\' => match chars.next() {
                Some(escaped @ ('_' | '%')) => regex.push(escaped),
                Some(other) if other.is_alphanumeric() || other == ' ' => {
                    regex.extend([r"\\", other.encode_utf8(&mut [0; 4])])
                }
                None => regex.push_str(r"\\"),
                Some(other) => return Err(format!("Pinot garbles a backslash before {other} in {pattern:?}").into()),
            },
            _ => regex.push_str(&regex::escape(c.encode_utf8(&mut [0; 4]))),
        }
    }
    Ok(regex + if pattern.ends_with('%') { "" } else { END })
}

/// Translates what the two syntaxes read differently. What Rust lacks, such as look-around, fails to compile.
pub(super) fn from_java(pattern: &str) -> Fallible<String> {
    let has_flag = |flag| {
        pattern
            .split("(?")
            .skip(1)
            .any(|rest| rest.chars().take_while(char::is_ascii_alphabetic).any(|found| found == flag))
    };
    let (is_dot_all, is_multi_line) = (has_flag('s'), has_flag('m'));
    let (mut regex, mut rest, mut classes, mut follows_quantifier) = (String::new(), pattern, 0, false);
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        match c {
            '\\' => {
                let escaped = rest.chars().next().ok_or("the regular expression ends in a backslash")?;
                rest = &rest[escaped.len_utf8()..];
                match escaped {
                    'Q' => {
                        let quoted;
                        (quoted, rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
                        regex.push_str(&regex::escape(quoted));
                    }
                    // Java's classes are ASCII.
                    'd' => regex.push_str("[[:digit:]]"),
                    'D' => regex.push_str("[[:^digit:]]"),
                    'w' => regex.push_str("[[:word:]]"),
                    'W' => regex.push_str("[[:^word:]]"),
                    's' => regex.push_str("[[:space:]]"),
                    'S' => regex.push_str("[[:^space:]]"),
                    'Z' => regex.push_str(END),
                    'v' => return Err(r"\v is not supported".into()),
                    _ if escaped.is_ascii_alphanumeric() => regex.extend(['\\', escaped]),
                    _ => regex.push_str(&regex::escape(escaped.encode_utf8(&mut [0; 4]))),
                }
            }
            '[' | ']' => {
                classes = if c == '[' { classes + 1 } else { 0.max(classes - 1) };
                regex.push(c);
            }
            '+' if follows_quantifier && classes == 0 => return Err("possessive quantifiers are not supported".into()),
            '.' if classes == 0 && !is_dot_all => regex.push_str(ANY),
            '$' if classes == 0 && !is_multi_line => regex.push_str(END),
            _ => regex.push(c),
        }
        follows_quantifier = matches!(c, '*' | '+' | '?');
    }
    regex_syntax::parse(&regex).map_err(|error| {
        let cause = error.to_string();
        format!(
            "the regular expression {pattern:?}: {}",
            cause.lines().last().unwrap_or_default().trim_start_matches("error: ")
        )
    })?;
    Ok(regex)
}
