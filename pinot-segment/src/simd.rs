//! Run-time choice of instruction set, and the comparison and gather kernels that share it.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, mask32x16, u32x16, u64x8};

/// Runs `work` compiled for the widest vector instructions that this processor has.
///
/// Mark the closure `#[inline(always)]`: only inlined code is compiled again for each instruction set.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    dispatch!(Level::new(), _simd => work())
}

/// Asks for the cache line of `value` ahead of its use.
#[inline(always)]
pub fn prefetch<T>(value: &T) {
    prefetch_address(std::ptr::from_ref(value).cast());
}

/// Asks for the bytes that a pass through a file will reach soon after `here`.
///
/// Processors stop fetching ahead at the end of each page, and a mapped file's pages are small.
#[inline(always)]
pub(crate) fn prefetch_beyond<T>(here: &T) {
    const DISTANCE: usize = 4096;
    prefetch_address(std::ptr::from_ref(here).cast::<i8>().wrapping_add(DISTANCE));
}

#[inline(always)]
fn prefetch_address(_address: *const i8) {
    #[cfg(target_arch = "x86_64")]
    {
        fearless_simd::kernel!(
            #[inline(always)]
            fn request(_token: Sse2, address: *const i8) {
                std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address);
            }
        );
        Level::baseline().as_sse2().into_iter().for_each(|token| request(token, _address));
    }
}

/// One bit for each of 64 values: whether `value - low <= span`, wrapping.
#[inline(always)]
pub(crate) fn within_u32<S: Simd>(simd: S, values: &[u32; 64], low: u32, span: u32) -> u64 {
    let mut word = 0;
    for (index, lanes) in values.as_chunks::<16>().0.iter().enumerate() {
        word |= (u32x16::from_slice(simd, lanes) - low).simd_le(span).to_bitmask() << (16 * index);
    }
    word
}

/// As [`within_u32`], for 64-bit values.
#[inline(always)]
pub(crate) fn within_u64<S: Simd>(simd: S, values: &[u64; 64], low: u64, span: u64) -> u64 {
    let mut word = 0;
    for (index, lanes) in values.as_chunks::<8>().0.iter().enumerate() {
        word |= (u64x8::from_slice(simd, lanes) - low).simd_le(span).to_bitmask() << (8 * index);
    }
    word
}

/// One bit for each of 64 values below 32: whether that bit of `members` is set.
#[inline(always)]
pub(crate) fn among_32<S: Simd>(simd: S, values: &[u32; 64], members: u32) -> u64 {
    let mut word = 0;
    for (index, lanes) in values.as_chunks::<16>().0.iter().enumerate() {
        let shifted = u32x16::splat(simd, members) >> (u32x16::from_slice(simd, lanes) & 31);
        word |= (shifted & 1).simd_eq(1).to_bitmask() << (16 * index);
    }
    word
}

/// Appends `first + position` for each set bit of `words`.
pub fn push_set_bits(words: &[u64], first: u32, out: &mut Vec<u32>) {
    dispatch!(Level::new(), simd => push_set_bits_with(simd, words, first, out));
}

#[inline(always)]
fn push_set_bits_with<S: Simd>(simd: S, words: &[u64], first: u32, out: &mut Vec<u32>) {
    let count: usize = words.iter().map(|word| word.count_ones() as usize).sum();
    let mut end = out.len();
    let bases = (first..).step_by(64);
    // Vector stores write whole registers, so they need slack past the last position.
    out.resize(end + count + 16, 0);
    if count < 4 * words.len() || S::u32s::LEN < 8 {
        for (&word, base) in words.iter().zip(bases) {
            for bit in set_bits(word) {
                out[end] = base + bit;
                end += 1;
            }
        }
    } else {
        let lanes = u32x16::from_fn(simd, |lane| lane as u32);
        for (&word, base) in words.iter().zip(bases) {
            for quarter in 0..4 {
                let bits = (word >> (16 * quarter)) & 0xFFFF;
                let kept = (lanes + (base + 16 * quarter)).compress(mask32x16::from_bitmask(simd, bits));
                kept.store_slice(&mut out[end..end + 16]);
                end += bits.count_ones() as usize;
            }
        }
    }
    out.truncate(end);
}

/// The positions of the set bits, lowest first.
#[inline(always)]
pub(crate) fn set_bits(mut word: u64) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros())?;
        word &= word - 1;
        Some(bit)
    })
}

/// The greatest value, or 0.
pub(crate) fn max(values: &[u32]) -> u32 {
    vectorized(
        #[inline(always)]
        || values.iter().fold(0, |max, &value| max.max(value)),
    )
}
