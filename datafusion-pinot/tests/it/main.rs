//! Integration tests, in one binary since each link of DataFusion is slow.
#![allow(clippy::unwrap_used, clippy::panic)]

mod baseball;
#[cfg(feature = "controller")]
mod broker;
mod configs;
mod conformance;
#[cfg(feature = "controller")]
mod controller;
mod copy;
mod dialect;
mod differential;
mod discovery;
#[cfg(feature = "export")]
mod export;
mod insert;
mod inspect;
mod memory;
#[cfg(any(feature = "controller", feature = "object-store"))]
mod mock;
#[cfg(feature = "object-store")]
mod object_store;
mod routes;
mod sql_logic;
mod support;
#[cfg(feature = "import")]
mod times;
mod types;
#[cfg(feature = "controller")]
mod upload;
mod workarounds;
