//! Rewrites a pattern of `java.util.regex.Pattern` for the `regex` crate.
//!
//! Each character and class is spelt out under the flags that hold there, since the two give the same flags, and even
//! the same brackets, different meanings.

use super::Case;
use crate::functions::Fallible;

#[derive(Clone, Copy, Default)]
struct Flags {
    /// `i`
    ignores_case: bool,
    /// `u`: case is ignored beyond ASCII too.
    has_unicode_case: bool,
    /// `s`
    dot_matches_line_ends: bool,
    /// `m`
    is_multi_line: bool,
}

enum Atom {
    Char(char),
    /// In the syntax of the `regex` crate, fit to stand inside brackets or alone.
    Class(String),
}

struct Translator<'a> {
    rest: &'a str,
    flags: Flags,
    /// What to write for a `$` that means the end of the last line.
    end: &'a str,
}

const POSIX_CLASSES: [&str; 13] = [
    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank", "Cntrl", "XDigit",
    "Space",
];
const HORIZONTAL_SPACE: &str = r" \t\xA0\x{1680}\x{180E}\x{2000}-\x{200A}\x{202F}\x{205F}\x{3000}";
const VERTICAL_SPACE: &str = r"\n\x0B\f\r\x{85}\x{2028}\x{2029}";
const NOT_A_LINE_END: &str = r"[^\n\r\x{85}\x{2028}\x{2029}]";

/// Deeper brackets than the `regex` crate takes.
const MAX_DEPTH: usize = 250;

pub(super) fn translate(pattern: &str, case: Case, end: &str) -> Fallible<String> {
    let ignores_case = case == Case::Ignored;
    let flags = Flags { ignores_case, has_unicode_case: ignores_case, ..Flags::default() };
    Translator { rest: &without_quotes(pattern), flags, end }.pattern()
}

/// Escapes each character between `\Q` and `\E`.
fn without_quotes(pattern: &str) -> String {
    let mut plain = String::new();
    let mut rest = pattern;
    while let Some((before, after)) = rest.split_once('\\') {
        plain.push_str(before);
        if let Some(quoted) = after.strip_prefix('Q') {
            let (quoted, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            plain.extend(quoted.chars().map(hexadecimal));
            rest = after;
        } else {
            let length = after.chars().next().map_or(0, char::len_utf8);
            plain.extend(["\\", &after[..length]]);
            rest = &after[length..];
        }
    }
    plain + rest
}

fn hexadecimal(c: char) -> String {
    format!(r"\x{{{:X}}}", u32::from(c))
}

fn escaped(c: char) -> String {
    regex::escape(c.encode_utf8(&mut [0; 4]))
}

fn class_of(items: &str, is_negated: bool) -> Atom {
    Atom::Class(format!("[{}{items}]", if is_negated { "^" } else { "" }))
}

fn unsupported<T>(what: &str) -> Fallible<T> {
    Err(format!("{what} is not supported").into())
}

impl<'a> Translator<'a> {
    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn skip(&mut self, prefix: &str) -> bool {
        let rest = self.rest.strip_prefix(prefix);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn until(&mut self, closing: char) -> Fallible<&'a str> {
        let (inside, rest) = self.rest.split_once(closing).ok_or_else(|| format!("a {closing} is missing"))?;
        self.rest = rest;
        Ok(inside)
    }

    fn ignores_ascii_case(&self) -> bool {
        self.flags.ignores_case && !self.flags.has_unicode_case
    }

    fn pattern(mut self) -> Fallible<String> {
        let mut regex = String::new();
        // The flags to go back to at the end of each open group.
        let mut groups = Vec::new();
        while let Some(c) = self.next() {
            let part = match c {
                '(' => self.group_start(&mut groups)?,
                ')' => {
                    self.flags = groups.pop().ok_or("a ) has no (")?;
                    ")".into()
                }
                '|' => "|".into(),
                '*' | '+' | '?' | '{' => self.quantifier(c)?,
                '.' if self.flags.dot_matches_line_ends => "(?s:.)".into(),
                '.' => NOT_A_LINE_END.into(),
                '^' if self.flags.is_multi_line => "(?mR:^)".into(),
                '^' => "^".into(),
                '$' if self.flags.is_multi_line => "(?mR:$)".into(),
                '$' => self.end.into(),
                '[' => {
                    let class = self.class(0)?;
                    self.alone(Atom::Class(class))
                }
                '\\' => self.escape_outside_class()?,
                _ => self.alone(Atom::Char(c)),
            };
            regex.push_str(&part);
        }
        Ok(regex)
    }

    fn alone(&self, atom: Atom) -> String {
        match atom {
            Atom::Char(c) if self.ignores_ascii_case() && c.is_ascii_alphabetic() => format!("[{}]", self.range(c, c)),
            Atom::Char(c) if self.flags.ignores_case && self.flags.has_unicode_case => format!("(?i:{})", escaped(c)),
            Atom::Char(c) => escaped(c),
            Atom::Class(class) if self.flags.ignores_case && self.flags.has_unicode_case => format!("(?i:{class})"),
            Atom::Class(class) => class,
        }
    }

    fn quantifier(&mut self, first: char) -> Fallible<String> {
        let mut quantifier = first.to_string();
        if first == '{' {
            let counts = self.until('}')?;
            if !counts.starts_with(|c: char| c.is_ascii_digit()) || counts.contains(char::is_whitespace) {
                return Err("a { starts no count".into());
            }
            quantifier.extend([counts, "}"]);
        }
        if self.skip("?") {
            quantifier.push('?');
        } else if self.rest.starts_with('+') {
            return unsupported("a possessive quantifier");
        }
        if self.rest.starts_with(['*', '+', '?', '{']) {
            return unsupported("a quantifier of a quantifier");
        }
        Ok(quantifier)
    }

    fn group_start(&mut self, groups: &mut Vec<Flags>) -> Fallible<String> {
        groups.push(self.flags);
        if !self.skip("?") {
            return Ok("(".into());
        }
        if ["=", "!", "<=", "<!"].iter().any(|sign| self.rest.starts_with(sign)) {
            return unsupported("look-around");
        }
        if self.skip("<") {
            return Ok(format!("(?<{}>", self.until('>')?));
        }
        let mut is_on = true;
        loop {
            match self.next().ok_or("a ) is missing")? {
                '-' => is_on = false,
                'i' => self.flags.ignores_case = is_on,
                'u' => self.flags.has_unicode_case = is_on,
                's' => self.flags.dot_matches_line_ends = is_on,
                'm' => self.flags.is_multi_line = is_on,
                ':' => return Ok("(?:".into()),
                ')' => {
                    // These flags hold to the end of the group around them.
                    groups.pop();
                    return Ok("(?:)".into());
                }
                other => return unsupported(&format!("(?{other}")),
            }
        }
    }

    fn escape_outside_class(&mut self) -> Fallible<String> {
        if self.rest.starts_with("b{g") {
            return unsupported(r"\b{g}");
        }
        for (letter, meaning) in [("A", r"\A"), ("z", r"\z"), ("Z", self.end), ("b", r"(?:\b)"), ("B", r"\B")] {
            if self.skip(letter) {
                return Ok(meaning.into());
            }
        }
        if self.skip("R") {
            return Ok(format!(r"(?:\r\n|[{VERTICAL_SPACE}])"));
        }
        let atom = self.escape()?;
        Ok(self.alone(atom))
    }

    fn escape(&mut self) -> Fallible<Atom> {
        let c = self.next().ok_or("it ends in a backslash")?;
        let is_negated = c.is_ascii_uppercase();
        Ok(match c {
            // Java's classes are ASCII.
            'd' | 'D' => class_of("[:digit:]", is_negated),
            'w' | 'W' => class_of("[:word:]", is_negated),
            's' | 'S' => class_of("[:space:]", is_negated),
            'h' | 'H' => class_of(HORIZONTAL_SPACE, is_negated),
            'v' | 'V' => class_of(VERTICAL_SPACE, is_negated),
            'p' | 'P' => class_of(&self.property()?, is_negated),
            't' => Atom::Char('\t'),
            'n' => Atom::Char('\n'),
            'r' => Atom::Char('\r'),
            'f' => Atom::Char('\x0C'),
            'a' => Atom::Char('\x07'),
            'e' => Atom::Char('\x1B'),
            'x' if self.skip("{") => Atom::Char(from_code(self.until('}')?, 16)?),
            'x' => Atom::Char(from_code(self.digits(2)?, 16)?),
            'u' => Atom::Char(from_code(self.digits(4)?, 16)?),
            '0' => {
                let most = if self.rest.starts_with(['0', '1', '2', '3']) { 3 } else { 2 };
                let count = self.rest.chars().take(most).take_while(|c| c.is_digit(8)).count();
                Atom::Char(from_code(self.digits(count)?, 8)?)
            }
            '1'..='9' | 'k' => return unsupported("a back-reference"),
            _ if c.is_ascii_alphabetic() => return unsupported(&format!(r"\{c}")),
            _ => Atom::Char(c),
        })
    }

    fn digits(&mut self, count: usize) -> Fallible<&'a str> {
        let (digits, rest) = self.rest.split_at_checked(count).ok_or("a character's code is too short")?;
        self.rest = rest;
        Ok(digits)
    }

    /// What follows `\p`, as items of a class.
    fn property(&mut self) -> Fallible<String> {
        let name = if self.skip("{") { self.until('}')? } else { self.digits(1)? };
        let category = name.strip_prefix("Is").unwrap_or(name);
        let is_category = category.len() <= 2 && category.starts_with(['L', 'M', 'N', 'P', 'S', 'Z', 'C']);
        let is_script = |script: &str| regex_syntax::parse(&format!(r"\p{{sc={script}}}")).is_ok();
        Ok(match name {
            "Lower" | "Upper" if self.flags.ignores_case => "[:alpha:]".into(),
            _ if POSIX_CLASSES.contains(&name) => format!("[:{}:]", name.to_lowercase()),
            _ if self.flags.ignores_case && ["Lu", "Ll", "Lt"].contains(&category) => r"\p{LC}".into(),
            _ if is_category => format!(r"\p{{gc={category}}}"),
            "IsAlphabetic" | "IsLetter" => format!(r"\p{{{category}}}"),
            _ if name.starts_with("Is") && is_script(category) => format!(r"\p{{sc={category}}}"),
            _ => return unsupported(&format!(r"\p{{{name}}}")),
        })
    }

    /// The items of a class for the characters from `first` to `last`.
    fn range(&self, first: char, last: char) -> String {
        let mut items = format!("{}-{}", escaped(first), escaped(last));
        if self.ignores_ascii_case() {
            for letter in (first..=last.min('z')).filter(char::is_ascii_alphabetic) {
                items.extend([letter.to_ascii_lowercase(), letter.to_ascii_uppercase()]);
            }
        }
        items
    }

    /// What follows a `[`. Java has no `[:alpha:]`, `--` or `~~`: those are plain characters.
    fn class(&mut self, depth: usize) -> Fallible<String> {
        if depth > MAX_DEPTH {
            return Err("its brackets are nested too deeply".into());
        }
        let mut class = String::from(if self.skip("^") { "[^" } else { "[" });
        let mut is_first = true;
        loop {
            let atom = match self.next().ok_or("a ] is missing")? {
                ']' if !is_first => return Ok(class + "]"),
                '[' => Atom::Class(self.class(depth + 1)?),
                '&' if self.skip("&") => {
                    if is_first || self.rest.starts_with([']', '&']) {
                        return unsupported("&& with one side");
                    }
                    Atom::Class("&&".into())
                }
                '\\' => self.escape()?,
                c => Atom::Char(c),
            };
            is_first = false;
            match atom {
                Atom::Class(inner) => class.push_str(&inner),
                Atom::Char(first) => {
                    let last = self.range_end()?.unwrap_or(first);
                    class.push_str(&self.range(first, last));
                }
            }
        }
    }

    fn range_end(&mut self) -> Fallible<Option<char>> {
        if self.rest.starts_with("-]") || self.rest.starts_with("-[") || !self.skip("-") {
            return Ok(None);
        }
        match self.next().ok_or("a ] is missing")? {
            '\\' => match self.escape()? {
                Atom::Char(last) => Ok(Some(last)),
                Atom::Class(_) => Err("a range ends in a class".into()),
            },
            last => Ok(Some(last)),
        }
    }
}

fn from_code(digits: &str, radix: u32) -> Fallible<char> {
    let code = u32::from_str_radix(digits, radix).ok().and_then(char::from_u32);
    Ok(code.ok_or_else(|| format!("{digits:?} is not the code of a whole character"))?)
}
