//! Follows a path through a document in one pass, about three times as fast as `serde_json` skips it.
//!
//! It takes only what is plainly valid and plainly unambiguous. Escapes, repeated keys and errors are for `serde_json`.

use super::path::Step;

/// It recurses once for each level.
const MAX_DEPTH: usize = 32;

/// The value at `steps`, which have no `*`. The outer `None` means that this cannot say.
pub(super) fn find<'a>(steps: &[Step], text: &'a str) -> Option<Option<&'a str>> {
    let mut scanner = Scanner { bytes: text.as_bytes(), at: 0, found: None };
    // A lone number could run on into other text.
    matches!(scanner.peek()?, b'{' | b'[').then_some(())?;
    scanner.value(Some(steps), 0)?;
    Some(scanner.found.map(|(start, end)| &text[start..end]))
}

struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
    found: Option<(usize, usize)>,
}

impl<'a> Scanner<'a> {
    /// The next byte that is not a space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.bytes.get(self.at)? {
                byte if byte > b' ' => return Some(byte),
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                _ => return None,
            }
        }
    }

    #[inline(always)]
    fn take(&mut self) -> Option<u8> {
        self.peek().inspect(|_| self.at += 1)
    }

    /// The rest of a string whose opening quote has been taken.
    #[inline(always)]
    fn string(&mut self) -> Option<&'a [u8]> {
        const ONES: u64 = u64::MAX / 255;
        let start = self.at;
        while let Some(word) = self.bytes[self.at..].first_chunk().map(|word| u64::from_le_bytes(*word)) {
            let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
            let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
            let special = (equal(b'"') | equal(b'\\') | below(word, b' ')) & (ONES << 7);
            self.at += special.trailing_zeros() as usize / 8;
            if special != 0 {
                break;
            }
        }
        loop {
            self.at += 1;
            match *self.bytes.get(self.at - 1)? {
                b'"' => return Some(&self.bytes[start..self.at - 1]),
                b'\\' | ..b' ' => return None,
                _ => {}
            }
        }
    }

    #[inline(always)]
    fn skip(&mut self, is_wanted: impl Fn(u8) -> bool) -> bool {
        let is_there = self.bytes.get(self.at).is_some_and(|byte| is_wanted(*byte));
        self.at += usize::from(is_there);
        is_there
    }

    #[inline(always)]
    fn digits(&mut self) -> Option<()> {
        let start = self.at;
        while self.skip(|byte| byte.is_ascii_digit()) {}
        (self.at > start).then_some(())
    }

    #[inline(always)]
    fn number(&mut self) -> Option<()> {
        self.skip(|byte| byte == b'-');
        if !self.skip(|byte| byte == b'0') {
            self.digits()?;
        }
        if self.skip(|byte| byte == b'.') {
            self.digits()?;
        }
        if self.skip(|byte| byte | 0x20 == b'e') {
            self.skip(|byte| byte == b'+' || byte == b'-');
            self.digits()?;
        }
        Some(())
    }

    /// `steps` is what remains of the path, or `None` off the path.
    #[inline(always)]
    fn value(&mut self, steps: Option<&[Step]>, depth: usize) -> Option<()> {
        let (first, start) = (self.peek()?, self.at);
        let mut word = |word: &[u8]| self.bytes[start..].starts_with(word).then(|| self.at += word.len());
        match first {
            b't' => word(b"true")?,
            b'f' => word(b"false")?,
            b'n' => word(b"null")?,
            b'"' => self.take().and_then(|_| self.string()).map(drop)?,
            b'{' | b'[' => self.container(first == b'{', steps.and_then(<[Step]>::split_first), depth)?,
            _ => self.number()?,
        }
        if steps.is_some_and(<[Step]>::is_empty) {
            self.found = Some((start, self.at));
        }
        Some(())
    }

    fn container(&mut self, is_object: bool, steps: Option<(&Step, &[Step])>, depth: usize) -> Option<()> {
        let (end, mut index, mut has_met) = (if is_object { b'}' } else { b']' }, 0, false);
        self.at += 1;
        if depth > MAX_DEPTH || matches!(steps, Some((Step::Index(..0) | Step::Every, _))) {
            return None;
        }
        if self.peek()? == end {
            return self.take().map(drop);
        }
        loop {
            let mut is_on_path = !is_object && matches!(steps, Some((Step::Index(wanted), _)) if *wanted == index);
            if is_object {
                let key = self.take().filter(|byte| *byte == b'"').and_then(|_| self.string())?;
                self.take().filter(|byte| *byte == b':')?;
                if let Some((Step::Field(name), _)) = steps
                    && key.first() == name.as_bytes().first()
                    && let Some(rest) = key.strip_prefix(name.as_bytes())
                {
                    // To a JSON index, the key `a.b` is the same as `b` inside `a`.
                    (!(rest.is_empty() && has_met) && rest.first() != Some(&b'.')).then_some(())?;
                    is_on_path = rest.is_empty();
                }
            }
            self.value(steps.filter(|_| is_on_path).map(|(_, rest)| rest), depth + 1)?;
            (index, has_met) = (index + 1, has_met || is_on_path);
            match self.take()? {
                b',' => {}
                byte => return (byte == end).then_some(()),
            }
        }
    }
}
