use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Component, Path, PathBuf};

use tar::EntryType;

use crate::error::{Context, Result, ensure, error};

/// The most that one archive may unpack to.
const MAX_UNPACKED_BYTES: u64 = 64 << 30;

/// The v1 layout has a few files for each column.
const MAX_ENTRIES: usize = 100_000;

/// The most that tar headers may take between two files. A long name is otherwise read whatever its size.
const MAX_HEADER_BYTES: u64 = 1 << 20;

const GZIP: &[u8] = &[0x1F, 0x8B];
const LZ4_FRAME: &[u8] = &[0x04, 0x22, 0x4D, 0x18];
const ZSTANDARD: &[u8] = &[0x28, 0xB5, 0x2F, 0xFD];

/// Whether a file that starts with `head` is compressed as Pinot compresses archives. Names say nothing.
pub fn is_archive(head: &[u8]) -> bool {
    [GZIP, LZ4_FRAME, ZSTANDARD].iter().any(|magic| head.starts_with(magic))
}

fn decompressed<'a>(mut archive: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let mut head = Vec::new();
    archive.by_ref().take(4).read_to_end(&mut head)?;
    let input = BufReader::with_capacity(256 << 10, io::Cursor::new(head.clone()).chain(archive));
    Ok(match head.as_slice() {
        head if head.starts_with(GZIP) => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        LZ4_FRAME => Box::new(lz4_flex::frame::FrameDecoder::new(input)),
        ZSTANDARD => Box::new(zstd::Decoder::with_buffer(input)?),
        _ => return Err(error!(Corrupt, "the file is not a gzip, LZ4 or Zstandard archive")),
    })
}

/// Fails a read once `allowance` is spent.
struct Rationed<'a, R> {
    inner: R,
    allowance: &'a std::cell::Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("too much data lies between or after the files"))?);
        Ok(count)
    }
}

/// Unpacks the archive's one top folder as `target`, and returns the bytes written.
pub(super) fn unpack(archive: impl Read, target: &Path) -> Result<u64> {
    let mut source = Watched { inner: archive, failure: None };
    let result = unpack_entries(&mut source, target);
    source.failure.map_or(result, |failure| Err(failure.into()))
}

/// Keeps the source's own failure, such as a cut connection, apart from damage to what it holds.
struct Watched<R> {
    inner: R,
    failure: Option<io::Error>,
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::Interrupted => error,
            _ => self.failure.insert(error).kind().into(),
        })
    }
}

fn unpack_entries(archive: impl Read, target: &Path) -> Result<u64> {
    let damaged = |cause: io::Error| error!(Corrupt, "the archive cannot be read: {cause}");
    let allowance = std::cell::Cell::new(MAX_HEADER_BYTES);
    let mut tar = tar::Archive::new(Rationed { inner: decompressed(archive)?, allowance: &allowance });
    let (mut total, mut top, mut buffer) = (0_u64, None, vec![0; 256 << 10]);
    for (number, entry) in tar.entries().map_err(damaged)?.enumerate() {
        let mut entry = entry.map_err(damaged)?;
        let name = entry.path().map_err(damaged)?.into_owned();
        let kind = entry.header().entry_type();
        ensure!(
            matches!(kind, EntryType::Regular | EntryType::Directory | EntryType::XGlobalHeader),
            "the entry {name:?} is a link or a special file"
        );
        let mut parts = inside_parts(&name)?;
        total = total.saturating_add(entry.size());
        if total > MAX_UNPACKED_BYTES || number >= MAX_ENTRIES {
            return Err(error!(
                Limit,
                "the archive exceeds the limit of {MAX_UNPACKED_BYTES} bytes or {MAX_ENTRIES} entries"
            ));
        }
        allowance.set(entry.size() + MAX_HEADER_BYTES);
        // macOS adds a `._` twin for each entry when a user repacks a segment.
        if kind != EntryType::Regular || parts.last().is_none_or(|part| part.to_string_lossy().starts_with("._")) {
            continue;
        }
        let folder = parts.remove(0);
        ensure!(
            !parts.is_empty() && *top.get_or_insert_with(|| folder.clone()) == folder,
            "the entry {name:?} is outside the segment's folder"
        );
        let path = target.join(parts.iter().collect::<PathBuf>());
        fs::create_dir_all(path.parent().unwrap_or(target)).in_file(&path)?;
        let mut file = File::create_new(&path).in_file(&path)?;
        let mut written = 0;
        loop {
            // Not `io::copy`, which would not tell a damaged archive from a full disk.
            let count = entry.read(&mut buffer).map_err(damaged)?;
            if count == 0 {
                break;
            }
            io::Write::write_all(&mut file, &buffer[..count]).in_file(&path)?;
            written += count as u64;
        }
        ensure!(written == entry.size(), "the archive ends inside {name:?}");
    }
    // The stream's own checksum comes after the last entry.
    io::copy(&mut tar.into_inner(), &mut io::sink()).map_err(damaged)?;
    ensure!(top.is_some(), "the archive holds no files");
    Ok(total)
}

fn inside_parts(name: &Path) -> Result<Vec<PathBuf>> {
    let parts = name.components().filter(|part| *part != Component::CurDir);
    parts
        .map(|part| match part {
            Component::Normal(part) => Ok(part.into()),
            _ => Err(error!(Corrupt, "the entry {name:?} leads outside the segment's folder")),
        })
        .collect()
}
