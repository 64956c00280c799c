//! Pinot's `DeltaCompressor` and `DeltaDeltaCompressor`.
//!
//! ```text
//! | wide (u8) | lanes (i32) | first lane | block length (i32) | LZ4 block of the other lanes' differences |
//! ```
//!
//! Lanes have 8 bytes whenever the chunk's length allows, even in an INT column, so this yields bytes, not values.

use super::damaged;
use crate::error::{Result, ensure, error};
use crate::wire;

fn lane_width(input: &[u8]) -> Result<usize> {
    match wire::byte(input, 0)? {
        0 => Ok(4),
        1 => Ok(8),
        flag => Err(error!(Corrupt, "a delta chunk has the unknown flag {flag}")),
    }
}

pub(super) fn size(input: &[u8]) -> Result<usize> {
    Ok(wire::be32(input, 1)?.saturating_mul(lane_width(input)?))
}

/// `output` has [`size`] bytes.
pub(super) fn decompress(input: &[u8], twice: bool, output: &mut [u8]) -> Result<()> {
    let width = lane_width(input)?;
    let Some((first, rest)) = output.split_at_mut_checked(width) else { return Ok(()) };
    first.copy_from_slice(wire::slice(input, 5, width)?);
    if !rest.is_empty() {
        let block = wire::slice(input, 9 + width, wire::be32(input, 5 + width)?)?;
        let written = lz4_flex::block::decompress_into(block, rest).map_err(damaged)?;
        ensure!(written == rest.len(), "a delta chunk gives {written} bytes, not {}", rest.len());
    }
    macro_rules! accumulate {
        ($lane:ty) => {{
            let Some((first, rest)) = output.as_chunks_mut().0.split_first_mut() else { return Ok(()) };
            let (mut value, mut step): ($lane, $lane) = (<$lane>::from_be_bytes(*first), 0);
            for lane in rest {
                step = <$lane>::from_be_bytes(*lane).wrapping_add(if twice { step } else { 0 });
                value = value.wrapping_add(step);
                *lane = value.to_be_bytes();
            }
        }};
    }
    if width == 4 {
        accumulate!(u32)
    } else {
        accumulate!(u64)
    }
    Ok(())
}
