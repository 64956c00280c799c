use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, PrimitiveArray, UInt32Array, downcast_primitive_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64, u32x16};

use crate::error::{Result, ensure};
use crate::simd;

/// The entries of `table` at `ids`: a column's values, given its dictionary or a function of its dictionary.
pub fn gather(table: &dyn Array, ids: &[u32]) -> Result<ArrayRef> {
    let max = simd::max(ids) as usize;
    ensure!(ids.is_empty() || max < table.len(), "id {max} is past the dictionary's {} entries", table.len());
    downcast_primitive_array!(
        table => Ok(Arc::new(gather_primitive(table, ids))),
        _ => Ok(arrow::compute::take(table, &UInt32Array::from(ids.to_vec()), None)?)
    )
}

fn gather_primitive<T: ArrowPrimitiveType>(table: &PrimitiveArray<T>, ids: &[u32]) -> PrimitiveArray<T> {
    let (entries, bytes) = (table.values().as_ref(), table.values().inner().as_slice());
    let values = match (Level::new(), size_of::<T::Native>()) {
        (level, width @ (4 | 8)) if bytes.len() <= 512 && dispatch!(level, simd => has_wide_shuffle(simd)) => {
            let mut words = vec![0_u64; ids.len().next_multiple_of(16) * width / 8];
            let out = bytemuck::cast_slice_mut(&mut words);
            match bytes.len() {
                ..=128 => dispatch!(level, simd => shuffle::<_, 1>(simd, bytes, width, ids, out)),
                _ => dispatch!(level, simd => shuffle::<_, 4>(simd, bytes, width, ids, out)),
            }
            ScalarBuffer::new(Buffer::from_vec(words), 0, ids.len())
        }
        _ => ids.iter().map(|&id| entries[id as usize]).collect(),
    };
    let nulls =
        table.nulls().map(|nulls| BooleanBuffer::collect_bool(ids.len(), |row| nulls.is_valid(ids[row] as usize)));
    PrimitiveArray::new(values, nulls.map(NullBuffer::new)).with_data_type(table.data_type().clone())
}

#[inline(always)]
fn has_wide_shuffle<S: Simd>(_: S) -> bool {
    S::u8s::LEN == 64
}

/// Looks up a table of up to `PAIRS` pairs of registers, with one shuffle of each pair for each 64 bytes of output.
#[inline(always)]
fn shuffle<S: Simd, const PAIRS: usize>(simd: S, table: &[u8], width: usize, ids: &[u32], out: &mut [[u8; 64]]) {
    let mut padded = [[[0; 64]; 2]; PAIRS];
    padded.as_flattened_mut().as_flattened_mut()[..table.len()].copy_from_slice(table);
    let (per_vector, shift) = (64 / width, width.trailing_zeros());
    let within_entry = u8x64::from_fn(simd, |byte| (byte % width) as u8);
    let spread = [0, 1].map(
        #[inline(always)]
        |half| u8x64::from_fn(simd, |byte| (4 * ((half * per_vector + byte / width) % 16)) as u8),
    );
    let (whole, rest) = ids.as_chunks::<16>();
    let mut last = [0; 16];
    last[..rest.len()].copy_from_slice(rest);
    for (ids, out) in whole.iter().chain([&last]).zip(out.chunks_exact_mut(width / 4)) {
        let starts = u32x16::from_slice(simd, ids) << shift;
        let (within_pair, pair): (u8x64<S>, u8x64<S>) = ((starts & 127).bitcast(), (starts >> 7).bitcast());
        for (out, spread) in out.iter_mut().zip(spread) {
            let (bytes, pair) = (within_pair.swizzle_dyn(spread) + within_entry, pair.swizzle_dyn(spread));
            let mut found = bytes;
            for (number, [low, high]) in padded.iter().enumerate() {
                let here = u8x64::from_slice(simd, low).concat_swizzle_dyn(u8x64::from_slice(simd, high), bytes);
                found = if number == 0 { here } else { pair.simd_eq(number as u8).select(here, found) };
            }
            found.store_slice(out);
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, Int32Array};

    use super::*;

    #[test]
    fn agrees_with_arrows_take() {
        for entries in [1, 7, 16, 17, 32, 33, 64, 65, 128, 500] {
            let ids: Vec<u32> = (0..101).map(|row| row * 7 % entries).collect();
            let ints: Int32Array = (0..entries as i32).map(|id| (id != 3).then_some(id * -1_000_003)).collect();
            let floats = Float64Array::from_iter_values((0..entries).map(|id| f64::from(id) / 3.0));
            for table in [&ints as &dyn Array, &floats] {
                let expected = arrow::compute::take(table, &UInt32Array::from(ids.clone()), None).unwrap();
                assert_eq!(&gather(table, &ids).unwrap(), &expected);
            }
        }
    }
}
