//! Numbers of 1 to 32 bits, packed with the high bit first: Pinot's `PinotDataBitSet`.
//!
//! ```text
//! bytes   1000 1001 1000 0010      width 3
//! values  ^4 ^2  ^3  ^0  ^1
//! ```

use bytes::Bytes;
use fearless_simd::prelude::*;
use fearless_simd::{Bytes as _, Level, dispatch, u8x32, u8x64, u32x8, u32x16};

use crate::error::{Result, ensure};
use crate::select::Rows;
use crate::simd::{prefetch_beyond, vectorized};
use crate::wire;

/// Unpacking a whole span beats picking single values until one in this many is wanted (`kernels` benchmark).
pub(crate) const SPARSE_STRIDE: usize = 8;

/// The width that holds every number up to `max`.
pub(crate) fn bits_for(max: usize) -> u32 {
    (usize::BITS - max.leading_zeros()).max(1)
}

/// An array of bit-packed numbers.
#[derive(Debug, Clone)]
pub struct PackedInts {
    data: Bytes,
    width: u32,
}

impl PackedInts {
    /// The `count` numbers of `width` bits that start at byte `offset` of `data`.
    pub fn new(data: &Bytes, offset: usize, count: usize, width: u32) -> Result<Self> {
        ensure!((1..=32).contains(&width), "{width} bits for each value is impossible");
        let data = wire::section(data, offset, count.saturating_mul(width as usize).div_ceil(8))?;
        Ok(Self { data, width })
    }

    pub(crate) fn from_values(values: &[u32]) -> Self {
        Self { data: values.iter().flat_map(|value| value.to_be_bytes()).collect(), width: 32 }
    }

    pub(crate) fn width(&self) -> u32 {
        self.width
    }

    pub(crate) fn byte_len(&self) -> usize {
        self.data.len()
    }

    /// The number at `index`, or 0 past the end. This is the scalar path.
    #[inline(always)]
    pub fn get(&self, index: usize) -> u32 {
        let bit = index * self.width as usize;
        let word = match self.data.get(bit / 8..bit / 8 + 8).and_then(<[u8]>::first_chunk) {
            Some(bytes) => *bytes,
            None => padded(&self.data, bit / 8),
        };
        (u64::from_be_bytes(word) << (bit % 8) >> (64 - self.width)) as u32
    }

    /// Fills `out` with the numbers from `start` on, using the best vector instructions at hand.
    pub fn unpack(&self, start: usize, out: &mut [u32]) {
        self.unpack_at(Level::new(), start, out);
    }

    fn unpack_at(&self, level: Level, start: usize, out: &mut [u32]) {
        // Every eighth value starts on a byte.
        let (head, body) = out.split_at_mut((start.wrapping_neg() % 8).min(out.len()));
        let first = start + head.len();
        let data = self.data.get(first / 8 * self.width as usize..).unwrap_or_default();
        let done = dispatch!(level, simd => unpack_vectors(simd, data, self.width as usize, body));
        for (part, first) in [(head, start), (&mut body[done..], first + done)] {
            part.iter_mut().zip(first..).for_each(|(value, index)| *value = self.get(index));
        }
    }

    /// Replaces the contents of `out` with the numbers of `rows`.
    pub(crate) fn read(&self, rows: &Rows<'_>, out: &mut Vec<u32>, scratch: &mut Vec<u32>) {
        out.resize(rows.len(), 0);
        let span = rows.span();
        match rows {
            Rows::Range(_) => self.unpack(span.start as usize, out),
            Rows::List(docs) if docs.len() * SPARSE_STRIDE < span.len() => vectorized(
                #[inline(always)]
                || {
                    out.iter_mut().zip(*docs).for_each(|(value, &doc)| *value = self.get(doc as usize));
                },
            ),
            Rows::List(docs) => {
                let first = span.start & !7;
                scratch.resize((span.end - first) as usize, 0);
                self.unpack(first as usize, scratch);
                let unpacked = scratch.as_slice();
                out.iter_mut().zip(*docs).for_each(|(value, &doc)| *value = unpacked[(doc - first) as usize]);
            }
        }
    }
}

#[cold]
fn padded(data: &[u8], offset: usize) -> [u8; 8] {
    let (mut word, rest) = ([0; 8], data.get(offset..).unwrap_or_default());
    word.iter_mut().zip(rest).for_each(|(byte, given)| *byte = *given);
    word
}

/// Unpacks whole vectors while a full register of input remains, and returns how many values that was.
#[inline(always)]
fn unpack_vectors<S: Simd>(simd: S, data: &[u8], width: usize, out: &mut [u32]) -> usize {
    // Each lane takes the four bytes that its value starts in, reversed, and shifts the neighbours' bits away.
    // A value of more than 25 bits can reach into a fifth byte.
    macro_rules! unpack {
        ($lanes:literal, $words:ident, $bytes:ident) => {{
            let first_byte = |byte: usize| (byte / 4 * width / 8) as u8;
            let shuffle = $bytes::from_fn(simd, |byte| first_byte(byte) + 3 - byte as u8 % 4);
            let fifth = $bytes::from_fn(simd, |byte| (first_byte(byte) + 4) % (4 * $lanes));
            let left = $words::from_fn(simd, |lane| (lane * width % 8) as u32);
            let spill = $words::splat(simd, 8) - left;
            let right = $words::splat(simd, 32 - width as u32);
            let mut done = 0;
            for (values, input) in
                out.as_chunks_mut::<$lanes>().0.iter_mut().zip(data.windows(4 * $lanes).step_by($lanes / 8 * width))
            {
                prefetch_beyond(&input[0]);
                let input = $bytes::from_slice(simd, input);
                let mut aligned = input.swizzle_dyn(shuffle).bitcast::<$words<S>>() << left;
                if width > 25 {
                    aligned |= (input.swizzle_dyn(fifth).bitcast::<$words<S>>() & 0xFF) >> spill;
                }
                (aligned >> right).store_slice(values);
                done += $lanes;
            }
            done
        }};
    }
    if S::u32s::LEN >= 16 { unpack!(16, u32x16, u8x64) } else { unpack!(8, u32x8, u8x32) }
}

pub(crate) fn pack(numbers: &[u32], width: u32) -> Vec<u8> {
    let (mut out, mut pending, mut bits) = (Vec::with_capacity(numbers.len() * width as usize / 8 + 4), 0_u64, 0);
    for &number in numbers {
        (pending, bits) = (pending << width | u64::from(number), bits + width);
        if bits >= 32 {
            bits -= 32;
            out.extend(((pending >> bits) as u32).to_be_bytes());
        }
    }
    out.extend(&((pending << (32 - bits)) as u32).to_be_bytes()[..bits.div_ceil(8) as usize]);
    out
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn levels() -> Vec<Level> {
        let best = Level::new();
        #[cfg(target_arch = "x86_64")]
        let lower = [best.as_avx2().map(Level::Avx2), best.as_sse4_2().map(Level::Sse4_2)];
        #[cfg(not(target_arch = "x86_64"))]
        let lower: [Option<Level>; 0] = [];
        lower.into_iter().flatten().chain([best, Level::baseline()]).collect()
    }

    #[test]
    fn reads_the_high_bit_first() {
        let packed = PackedInts::new(&Bytes::from_static(&[0x89, 0x82]), 0, 5, 3).unwrap();
        assert_eq!([0, 1, 2, 3, 4].map(|index| packed.get(index)), [4, 2, 3, 0, 1]);
    }

    #[test]
    fn every_width_and_instruction_set_agrees_with_reading_bit_by_bit() {
        let mut rng = StdRng::seed_from_u64(4);
        let count = 700;
        for width in 1..=32 {
            let data: Bytes = (0..count * 4).map(|_| rng.random::<u8>()).collect();
            let bit = |index: usize| u32::from(data[index / 8] >> (7 - index % 8) & 1);
            let expected: Vec<u32> =
                (0..count).map(|i| (i * width..(i + 1) * width).fold(0, |v, b| v << 1 | bit(b))).collect();
            let packed = PackedInts::new(&data, 0, count, width as u32).unwrap();
            assert!((0..count).all(|index| packed.get(index) == expected[index]));
            for level in levels() {
                for start in [0, 3, 8, 61, 699] {
                    let mut out = vec![0; count - start];
                    packed.unpack_at(level, start, &mut out);
                    assert_eq!(out, expected[start..], "width {width}, {level:?}");
                }
            }
        }
    }
}
