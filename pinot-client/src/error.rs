/// The result of a call to the cluster.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call. A URL here has no user name, password or query.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An address, header or name cannot be used.
    #[error("{0}")]
    Invalid(String),

    /// No whole reply arrived, even after retries.
    #[error("{url}: {cause}")]
    Unreachable {
        /// What was called.
        url: String,
        /// What went wrong, from the outermost cause inwards.
        cause: String,
    },

    /// The reply had a status other than 200.
    #[error("{url}: HTTP {status}: {message}")]
    Status {
        /// What was called.
        url: String,
        /// The HTTP status.
        status: u16,
        /// The server's explanation.
        message: String,
    },

    /// The reply is not what Pinot sends.
    #[error("{url}: unexpected reply: {cause}")]
    Reply {
        /// What was called.
        url: String,
        /// What is wrong with it.
        cause: String,
    },

    /// The broker reported a failure or an incomplete result, which it does with HTTP 200.
    #[error("the broker's query failed: {0}")]
    Query(String),
}

impl Error {
    /// Whether the server said that there is no such thing.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Status { status: 404, .. })
    }

    pub(crate) fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Status { status: 429 | 502..=504, .. })
    }
}
