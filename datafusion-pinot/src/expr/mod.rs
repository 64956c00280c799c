//! DataFusion's expressions over a segment's columns.
//!
//! `inspect` answers questions about an expression, `program` splits a list of them into steps at planning time,
//! and `evaluator` runs those steps on blocks, once for each dictionary entry where it can. `lineage` follows a
//! column of a logical plan down to its table.

mod evaluator;
mod inspect;
pub(crate) mod lineage;
mod magnitude;
mod monotonic;
mod named;
mod program;

pub(crate) use evaluator::Evaluator;
pub(crate) use inspect::{
    as_column, as_literal, can_fail, collect_columns, dictionary_column, holds, is_movable, is_subquery, only_column,
    substitute, unwrap_cast,
};
#[cfg(feature = "export")]
pub(crate) use magnitude::unchecked;
pub(crate) use magnitude::{largest_value, without_needless_checks};
pub(crate) use monotonic::is_monotonic;
pub(crate) use named::{has_expression, input_schema, map_keeping_names};
pub(crate) use program::{Function, Program};
