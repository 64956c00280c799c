//! The numbers and sections in an index. Every read is checked against the bytes that are there.

use bytes::Bytes;

use crate::error::{Result, error};

/// `length` bytes at `offset`.
#[inline]
pub(crate) fn slice(data: &[u8], offset: usize, length: usize) -> Result<&[u8]> {
    data.get(offset..).and_then(|rest| rest.get(..length)).ok_or_else(|| {
        error!(Corrupt, "expected {length} bytes at offset {offset}, but the data ends at {}", data.len())
    })
}

/// Like [`slice`], sharing ownership of the bytes.
pub(crate) fn section(data: &Bytes, offset: usize, length: usize) -> Result<Bytes> {
    slice(data, offset, length)?;
    Ok(data.slice(offset..offset + length))
}

/// The bytes from `start` up to `end`.
#[inline]
pub(crate) fn between(data: &[u8], start: usize, end: usize) -> Result<&[u8]> {
    data.get(start..end)
        .ok_or_else(|| error!(Corrupt, "offsets {start} to {end} do not lie within {} bytes", data.len()))
}

#[inline]
pub(crate) fn array<const N: usize>(data: &[u8], offset: usize) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    bytes.copy_from_slice(slice(data, offset, N)?);
    Ok(bytes)
}

#[inline]
pub(crate) fn byte(data: &[u8], offset: usize) -> Result<u8> {
    array(data, offset).map(u8::from_be_bytes)
}

/// A big-endian 32-bit size, count or offset. A negative one comes out too large for any later check.
#[inline]
pub(crate) fn be32(data: &[u8], offset: usize) -> Result<usize> {
    Ok(u32::from_be_bytes(array(data, offset)?) as usize)
}

#[inline]
pub(crate) fn be64(data: &[u8], offset: usize) -> Result<usize> {
    Ok(usize::try_from(u64::from_be_bytes(array(data, offset)?)).unwrap_or(usize::MAX))
}

#[inline]
pub(crate) fn le16(data: &[u8], offset: usize) -> Result<usize> {
    Ok(u16::from_le_bytes(array(data, offset)?).into())
}

#[inline]
pub(crate) fn le32(data: &[u8], offset: usize) -> Result<usize> {
    Ok(u32::from_le_bytes(array(data, offset)?) as usize)
}

pub(crate) fn put_be32(out: &mut Vec<u8>, number: usize) {
    out.extend((number as u32).to_be_bytes());
}

#[inline]
pub(crate) fn set_be32(out: &mut [u8], offset: usize, number: usize) {
    out[offset..offset + 4].copy_from_slice(&(number as u32).to_be_bytes());
}

/// Pinot addresses most indexes with signed 32-bit offsets.
pub(crate) fn within_2_gib(index: Vec<u8>) -> Result<Vec<u8>> {
    match i32::try_from(index.len()) {
        Ok(_) => Ok(index),
        Err(_) => Err(error!(Limit, "an index would pass 2 GiB: write smaller segments")),
    }
}

/// The first index below `count` for which `is_before` is false.
pub(crate) fn partition_point(count: usize, mut is_before: impl FnMut(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low + (high - low) / 2;
        if is_before(middle) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low
}
