use arrow::array::{StringArray, StringViewArray};
use arrow::buffer::{Buffer, OffsetBuffer};
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use super::MAX_BATCH_BYTES;
use crate::error::{Result, ensure};
use crate::select::Rows;
use crate::simd::{prefetch, vectorized};

/// Values of any length, end to end, on their way to an array.
///
/// Readers stop adding once it [is full](Self::is_full), and no value exceeds a chunk, so offsets fit an `i32`.
pub(crate) struct ByteValues {
    bytes: Vec<u8>,
    offsets: Vec<i32>,
}

impl ByteValues {
    pub(crate) fn with_capacity(values: usize) -> Self {
        let mut offsets = Vec::with_capacity(values + 1);
        offsets.push(0);
        Self { bytes: Vec::new(), offsets }
    }

    pub(crate) fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub(crate) fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes.len() >= MAX_BATCH_BYTES
    }

    pub(crate) fn reserve_bytes(&mut self, bytes: usize) {
        self.bytes.reserve(bytes.min(MAX_BATCH_BYTES) + 64);
    }

    #[inline]
    pub(crate) fn push(&mut self, value: &[u8]) {
        self.bytes.extend_from_slice(value);
        self.offsets.push(self.bytes.len() as i32);
    }

    /// Appends the leading values that ascending `offsets` mark in `bytes`, at least one, until full.
    pub(crate) fn push_stretch(&mut self, bytes: &[u8], offsets: &[u32]) {
        let room = MAX_BATCH_BYTES.saturating_sub(self.bytes.len());
        let count =
            offsets.partition_point(|&offset| ((offset - offsets[0]) as usize) < room).clamp(1, offsets.len() - 1);
        let stretch = &bytes[offsets[0] as usize..offsets[count] as usize];
        if self.bytes.is_empty() {
            // The first stretch predicts the rest, which saves growing the buffer.
            self.reserve_bytes(stretch.len().saturating_mul(self.offsets.capacity()) / count / 8 * 9);
        }
        let shift = (self.bytes.len() as u32).wrapping_sub(offsets[0]);
        self.offsets.extend(offsets[1..=count].iter().map(|offset| offset.wrapping_add(shift) as i32));
        self.bytes.extend_from_slice(stretch);
    }

    /// Appends the text in slots `ids` of `data`, each `width` bytes long and ending at its first `padding` byte.
    pub(crate) fn push_slots(&mut self, data: &[u8], width: usize, padding: u8, ids: &Rows<'_>) {
        dispatch!(Level::new(), simd => self.push_slots_with(simd, data, width, padding, ids));
    }

    /// Copies whole vectors and then takes back what lay past the text, which is quicker than a search and a copy.
    #[inline(always)]
    fn push_slots_with<S: Simd>(&mut self, simd: S, data: &[u8], width: usize, padding: u8, ids: &Rows<'_>) {
        let ahead = if let Rows::List(ids) = ids { ids.get(16..).unwrap_or_default() } else { &[] };
        for (position, id) in ids.iter().enumerate() {
            ahead.get(position).and_then(|&id| data.get(id as usize * width)).into_iter().for_each(prefetch);
            let (mut start, end) = (id as usize * width, (id as usize + 1) * width);
            loop {
                let mut last = [0; 64];
                let bytes = data[start..].first_chunk().unwrap_or_else(|| {
                    last[..end - start].copy_from_slice(&data[start..end]);
                    &last
                });
                let length = (u8x64::from_slice(simd, bytes).simd_eq(padding).to_bitmask().trailing_zeros() as usize)
                    .min(end - start);
                let filled = self.bytes.len();
                self.bytes.extend_from_slice(bytes);
                self.bytes.truncate(filled + length);
                start += 64;
                if length < 64 {
                    break;
                }
            }
            self.offsets.push(self.bytes.len() as i32);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.offsets.array_windows().map(|&[start, end]| &self.bytes[start as usize..end as usize])
    }

    pub(crate) fn into_parts(self) -> (OffsetBuffer<i32>, Buffer) {
        (OffsetBuffer::new(self.offsets.into()), Buffer::from_vec(self.bytes))
    }

    pub(crate) fn into_strings(self) -> Result<StringArray> {
        let (offsets, bytes) = self.into_parts();
        Ok(StringArray::try_new(offsets, bytes, None)?)
    }

    /// Validates the buffer as a whole. Arrow's checked constructor validates each value, which takes several times
    /// as long as the rest of a scan (`kernels` benchmark, `string_views`).
    #[allow(unsafe_code)]
    pub(crate) fn into_string_views(mut self) -> Result<StringViewArray> {
        ensure!(i32::try_from(self.bytes.len()).is_ok(), "a batch holds {} bytes of text", self.bytes.len());
        if !vectorized(
            #[inline(always)]
            || self.bytes.iter().fold(0, |bits, byte| bits | byte) < 0x80,
        ) {
            let text = simdutf8::basic::from_utf8(&self.bytes);
            let is_valid =
                text.is_ok_and(|text| self.offsets.iter().all(|&offset| text.is_char_boundary(offset as usize)));
            ensure!(is_valid, "a value is not valid UTF-8");
        }
        // Slack lets every value be loaded as one word.
        self.bytes.extend_from_slice(&[0; 16]);
        let (bytes, mut longest) = (self.bytes.as_slice(), 0);
        let views: Vec<u128> = (self.offsets.array_windows())
            .map(|&[start, end]| {
                let length = (end - start) as u32;
                longest = longest.max(length);
                let head = bytes[start as usize..].first_chunk().map_or(0, |head| u128::from_le_bytes(*head));
                let inline = head & INLINE_MASKS[length.min(12) as usize];
                let reference = u128::from(head as u32) | u128::from(start as u32) << 64;
                u128::from(length) | std::hint::select_unpredictable(length <= 12, inline, reference) << 32
            })
            .collect();
        let buffers = if longest > 12 { vec![Buffer::from_vec(self.bytes)] } else { Vec::new() };
        // SAFETY: offsets ascend within the buffer, whose bytes are valid UTF-8 with a character starting at each
        // offset. A view of up to 12 bytes holds them padded with zeros, and a longer one points into buffer 0.
        Ok(unsafe { StringViewArray::new_unchecked(views.into(), buffers, None) })
    }
}

const INLINE_MASKS: [u128; 13] = {
    let (mut masks, mut length) = ([0; 13], 0);
    while length < 13 {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

#[cfg(test)]
mod tests {
    use arrow::array::Array;

    use super::*;

    fn of(values: &[&[u8]]) -> ByteValues {
        let mut out = ByteValues::with_capacity(0);
        values.iter().for_each(|value| out.push(value));
        out
    }

    #[test]
    fn views_pass_arrows_own_validation() {
        let texts: Vec<String> = (0..30).flat_map(|length| ["x".repeat(length), "é".repeat(length)]).collect();
        let views = of(&texts.iter().map(String::as_bytes).collect::<Vec<_>>()).into_string_views().unwrap();
        views.to_data().validate_full().unwrap();
        assert_eq!(views, StringViewArray::from(texts));
    }

    #[test]
    fn slots_of_any_width_end_at_their_padding() {
        for width in [0, 1, 63, 64, 65, 128, 130] {
            let texts: Vec<Vec<u8>> = [0, 1, 63, 64, 65, 200].map(|length: usize| vec![b'x'; length.min(width)]).into();
            let data: Vec<u8> =
                texts.iter().flat_map(|text| text.iter().copied().chain(std::iter::repeat(b'%')).take(width)).collect();
            let mut out = ByteValues::with_capacity(0);
            out.push_slots(&data, width, b'%', &Rows::Range(0..6));
            assert!(out.iter().eq(&texts), "{width}");
        }
    }

    #[test]
    fn a_character_split_between_values_is_damage() {
        assert!(of(&[b"\xC3", b"\xA9"]).into_string_views().is_err());
    }
}
