use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;

/// A failure of this crate's own. In a query it is the source of a [`DataFusionError::External`].
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum PinotError {
    /// A segment cannot be read.
    #[error(transparent)]
    Segment(#[from] pinot_segment::Error),

    /// A BIG_DECIMAL value needs more digits than its column's type has.
    #[error("{0}. Set the column's type with --decimal-type (`with_decimal_type`); `text` holds any value")]
    DecimalDoesNotFit(#[source] pinot_segment::Error),

    /// A folder or file cannot be listed or opened.
    #[error("{}: {source}", path.display())]
    Io {
        /// The folder or file.
        path: PathBuf,
        /// The operating system's error.
        source: Arc<std::io::Error>,
    },

    /// What is at hand cannot show which rows Pinot would return. The reason says what would settle it.
    #[error("table {table:?} is refused: {reason}")]
    Refused {
        /// The table's name.
        table: String,
        /// The cause, and the flag that settles it.
        reason: String,
    },

    /// One column has no certain value in one segment.
    #[error("{segment}: column {column:?}: {reason}")]
    Column {
        /// Where the segment is.
        segment: String,
        /// The column's name.
        column: String,
        /// The cause.
        reason: String,
    },

    /// DataFusion failed to plan or to compute something.
    #[error(transparent)]
    DataFusion(Arc<DataFusionError>),

    /// The caller asked for the work to stop.
    #[error("cancelled")]
    Cancelled,

    /// A location, name or option makes no sense.
    #[error("{0}")]
    Invalid(String),

    /// A call to the cluster failed.
    #[cfg(feature = "controller")]
    #[error(transparent)]
    Cluster(#[from] pinot_client::Error),
}

impl PinotError {
    /// The error of this crate among the causes of `error`, whose wrappings say nothing to a user.
    pub fn find_in<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a Self> {
        std::iter::successors(Some(error), |&error| error.source()).find_map(|cause| cause.downcast_ref())
    }

    pub(crate) fn io(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        |source| Self::Io { path: path.into(), source: Arc::new(source) }
    }

    pub(crate) fn store(url: &str, error: &datafusion::object_store::Error) -> Self {
        Self::io(url)(std::io::Error::other(without_queries(error)))
    }

    pub(crate) fn refused(table: &str, reason: impl Into<String>) -> Self {
        Self::Refused { table: table.to_owned(), reason: reason.into() }
    }
}

/// A failed request's message has its URL, and Azure's signature is part of that.
pub(crate) fn without_queries(error: &datafusion::object_store::Error) -> String {
    let message = error.to_string();
    message
        .split(' ')
        .map(|word| if word.contains("://") { word.split('?').next().unwrap_or(word) } else { word })
        .collect::<Vec<_>>()
        .join(" ")
}

impl From<PinotError> for DataFusionError {
    fn from(error: PinotError) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<DataFusionError> for PinotError {
    fn from(error: DataFusionError) -> Self {
        let own =
            if let DataFusionError::External(source) = &error { source.downcast_ref::<Self>().cloned() } else { None };
        own.unwrap_or_else(|| Self::DataFusion(Arc::new(error)))
    }
}

impl From<ArrowError> for PinotError {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

/// Carries a segment's error into DataFusion.
pub(crate) trait IntoQueryResult<T> {
    fn in_query(self) -> Result<T, DataFusionError>;
}

impl<T> IntoQueryResult<T> for pinot_segment::Result<T> {
    #[inline]
    fn in_query(self) -> Result<T, DataFusionError> {
        self.map_err(|error| PinotError::from(error).into())
    }
}
