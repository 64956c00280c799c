//! x
/// x
#[derive(Debug, Clone, thiserror::Error)]
#[error("x")]
pub struct Error;
