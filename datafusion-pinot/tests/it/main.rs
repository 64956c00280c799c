//! Integration tests, in one binary since each link of DataFusion is slow.
#![allow(clippy::unwrap_used, clippy::panic)]

mod baseball;
mod conformance;
mod differential;
mod discovery;
mod memory;
mod sql_logic;
mod support;
mod types;
