use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The result of reading or writing a segment.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller can do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The bytes break the format: fetch another copy.
    Corrupt,
    /// The bytes use a feature that this reader lacks.
    Unsupported,
    /// The operating system refused a file operation.
    Io,
    /// The files changed after their metadata was read: open the segment again.
    Changed,
    /// The input is past a documented limit.
    Limit,
    /// A value does not fit the Arrow type that was asked for, or the column that it was to be written to.
    DoesNotFit,
    /// The caller named a column, type or row that the segment does not have.
    InvalidRequest,
}

/// A failure, with the file and column that it concerns.
#[derive(Debug, Clone)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone)]
struct Details {
    kind: ErrorKind,
    cause: String,
    file: Option<PathBuf>,
    column: Option<String>,
    row: Option<usize>,
    part: Option<&'static str>,
    source: Option<Arc<std::io::Error>>,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        let cause = cause.into();
        Self(Box::new(Details { kind, cause, file: None, column: None, row: None, part: None, source: None }))
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The row at fault in a batch that was to be written, counted from 0.
    pub fn row(&self) -> Option<usize> {
        self.0.row
    }

    pub(crate) fn at_row(mut self, row: usize) -> Self {
        self.0.row = Some(row);
        self
    }

    /// The file or folder at fault, if known.
    pub fn file(&self) -> Option<&Path> {
        self.0.file.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.0.file {
            write!(f, "{}: ", file.display())?;
        }
        if let Some(column) = &self.0.column {
            write!(f, "column {column:?}: ")?;
        }
        if let Some(part) = self.0.part {
            write!(f, "{part}: ")?;
        }
        match self.0.kind {
            ErrorKind::Corrupt => write!(f, "damaged: {}", self.0.cause),
            ErrorKind::Unsupported => write!(f, "not supported: {}", self.0.cause),
            _ => f.write_str(&self.0.cause),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

impl From<std::io::Error> for Error {
    fn from(source: std::io::Error) -> Self {
        let mut error = Self::new(ErrorKind::Io, source.to_string());
        error.0.source = Some(Arc::new(source));
        error
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(source: arrow::error::ArrowError) -> Self {
        Self::new(ErrorKind::Corrupt, source.to_string())
    }
}

/// Adds context on the way up. The innermost context wins, since it is the most precise.
pub(crate) trait Context<T>: Sized {
    fn describe(self, add: impl FnOnce(&mut Error)) -> Result<T>;

    fn in_file(self, file: &Path) -> Result<T> {
        self.describe(|error| _ = error.0.file.get_or_insert_with(|| file.to_owned()))
    }

    fn in_column(self, column: &str) -> Result<T> {
        self.describe(|error| _ = error.0.column.get_or_insert_with(|| column.to_owned()))
    }

    fn in_part(self, part: &'static str) -> Result<T> {
        self.describe(|error| _ = error.0.part.get_or_insert(part))
    }
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn describe(self, add: impl FnOnce(&mut Error)) -> Result<T> {
        self.map_err(|error| {
            let mut error = error.into();
            add(&mut error);
            error
        })
    }
}

/// Builds an [`Error`] of the named kind from a format string.
macro_rules! error {
    ($kind:ident, $($cause:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($cause)+))
    };
}

/// Returns a [`ErrorKind::Corrupt`] error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($cause:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::error!(Corrupt, $($cause)+));
        }
    };
}

pub(crate) use {ensure, error};
