//! What a path that a user gave says: whether it is a URL, and which format its extensions name.

use std::path::{Path, PathBuf};

use crate::{Compression, PinotError};

/// These are URLs even with one slash, which is what a script that tidies paths leaves of two.
const STORE_SCHEMES: [&str; 9] = ["s3", "s3a", "gs", "az", "abfs", "abfss", "http", "https", "hdfs"];

/// A file of such a name must not hold plain text.
const OTHER_COMPRESSIONS: [&str; 9] = ["bz2", "xz", "lzma", "lz4", "zip", "7z", "br", "snappy", "tgz"];

pub(crate) enum Named<'a> {
    Local(PathBuf),
    Url { scheme: &'a str, whole: &'a str },
}

impl<'a> Named<'a> {
    pub(crate) fn parse(path: &'a Path) -> Result<Self, PinotError> {
        let is_scheme =
            |scheme: &str| scheme.len() > 1 && scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
        let whole = path.to_str().unwrap_or_default();
        if whole == "-" {
            return Err(PinotError::Invalid(
                "a path is needed here, and - is no stream. Write ./- for that name".into(),
            ));
        }
        if whole.starts_with("~/") && !Path::new("~").exists() {
            return Err(PinotError::Invalid(format!("{whole}: only a shell knows what ~ means. Write the whole path")));
        }
        if whole.starts_with(char::is_whitespace)
            && whole.trim_start().split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme))
        {
            return Err(PinotError::Invalid("a URL cannot start with a space".into()));
        }
        let Some((scheme, rest)) = whole.split_once(":/").filter(|(scheme, _)| is_scheme(scheme)) else {
            return Ok(Self::Local(path.to_owned()));
        };
        if scheme.eq_ignore_ascii_case("file") {
            let path = rest.strip_prefix('/').unwrap_or(&whole[scheme.len() + 1..]);
            let path = path.strip_prefix("localhost").filter(|path| path.starts_with('/')).unwrap_or(path);
            return Ok(Self::Local(percent_encoding::percent_decode_str(path).decode_utf8_lossy().as_ref().into()));
        }
        if rest.starts_with('/') {
            Ok(Self::Url { scheme, whole })
        } else if STORE_SCHEMES.contains(&scheme.to_lowercase().as_str()) {
            Err(PinotError::Invalid(format!("a URL starts with {scheme}://, with two slashes")))
        } else {
            Ok(Self::Local(path.to_owned()))
        }
    }
}

/// The local file that `path` names, which may be a `file:` URL. Any other URL is an error that names `flag`.
pub fn local_path(path: &Path, flag: &str) -> Result<PathBuf, PinotError> {
    match Named::parse(path)? {
        Named::Local(path) => Ok(path),
        // The rest of it may hold a secret.
        Named::Url { scheme, .. } => {
            Err(PinotError::Invalid(format!("{flag} takes a local path, not a URL such as {scheme}://…")))
        }
    }
}

pub(crate) fn local_paths(paths: &[impl AsRef<Path>], flag: &str) -> Result<Vec<PathBuf>, PinotError> {
    paths.iter().map(|path| local_path(path.as_ref(), flag)).collect()
}

/// What the end of a file's name says, as in `rows.csv.gz`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extensions {
    /// The one before any compression's, in lower case.
    pub format: Option<String>,
    /// What the last one names.
    pub compression: Option<Compression>,
}

fn extension(path: &Path) -> Option<String> {
    Some(path.extension()?.to_string_lossy().to_lowercase())
}

impl Extensions {
    /// Fails on a compression that cannot be written.
    pub fn of(path: &Path) -> Result<Self, PinotError> {
        let Some(last) = extension(path) else { return Ok(Self { format: None, compression: None }) };
        if OTHER_COMPRESSIONS.contains(&last.as_str()) {
            return Err(PinotError::Invalid(format!("a .{last} file cannot be written: use .gz or .zst")));
        }
        Ok(match Compression::named(&last) {
            None => Self { format: Some(last), compression: None },
            compression => Self { format: extension(&path.with_extension("")), compression },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_url_is_a_local_path() {
        for (given, path) in [
            ("a%20b?#.csv", "a%20b?#.csv"),
            ("notes:/a.csv", "notes:/a.csv"),
            ("./s3://a.csv", "./s3://a.csv"),
            ("file:///a%20b.csv", "/a b.csv"),
            ("file:/a.csv", "/a.csv"),
            ("FILE://localhost/a.csv", "/a.csv"),
        ] {
            assert_eq!(local_path(Path::new(given), "--flag").unwrap(), Path::new(path));
        }
        for url in ["s3://secret/a", " s3://secret/a", "S3:/secret/a", "~/a", "pinot+https://me:secret@host"] {
            assert!(!local_path(Path::new(url), "--flag").unwrap_err().to_string().contains("secret"));
        }
    }
}
