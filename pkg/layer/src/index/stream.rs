//! Walks the members of a compressed tar stream in bounded memory.

use std::cell::Cell;
use std::io::{self, BufReader, Read};

use super::IndexError;

/// The limit on a layer's uncompressed size.
const MAX_LAYER_BYTES: u64 = 64 << 30;
/// The limit on one member's headers, which the tar parser holds in memory. Go has the same limit.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// The zstd window is held in memory. Image tools use 8 to 32 MiB, and `zstd --long` 128 MiB.
const MAX_WINDOW_LOG: u32 = 27;
const BUFFER_BYTES: usize = 128 << 10;

/// How a layer's tar stream is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// A plain tar archive.
    None,
    /// gzip, in one stream or several.
    Gzip,
    /// Zstandard, in one frame or several.
    Zstd,
}

impl Compression {
    /// The compression of an OCI or Docker layer, or `None` if `media_type` is not a layer's.
    pub fn of_media_type(media_type: &str) -> Option<Self> {
        let (family, suffix) = media_type.split_once(".tar")?;
        let is_layer = matches!(
            family,
            "application/vnd.oci.image.layer.v1"
                | "application/vnd.oci.image.layer.nondistributable.v1"
                | "application/vnd.docker.image.rootfs.diff"
                | "application/vnd.docker.image.rootfs.foreign.diff"
        );
        match suffix {
            _ if !is_layer => None,
            "" => Some(Self::None),
            "+gzip" | ".gzip" => Some(Self::Gzip),
            "+zstd" | ".zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    fn decode<'a>(self, blob: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
        let blob = BufReader::with_capacity(BUFFER_BYTES, blob);
        Ok(match self {
            Self::None => Box::new(blob),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(blob)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(blob)?;
                decoder.window_log_max(MAX_WINDOW_LOG)?;
                Box::new(decoder)
            }
        })
    }
}

pub(crate) type Member<'a, 'b> = tar::Entry<'a, Metered<'b>>;

/// Calls `visit` with each member and its position. Then reads `blob` to its end, so that a reader
/// can verify the digest.
pub(crate) fn for_each_member(
    mut blob: impl Read,
    compression: Compression,
    visit: impl FnMut(u32, &mut Member) -> Result<(), IndexError>,
) -> Result<(), IndexError> {
    let mut source = Source { blob: &mut blob, failure: None };
    let result = walk(&mut source, compression, visit);
    if let Err(IndexError::Malformed(_)) = result {
        // A damaged download also looks malformed. Read on, so that the reader checks the digest.
        let _ = io::copy(&mut source.by_ref().take(MAX_LAYER_BYTES), &mut io::sink());
    }
    source.failure.map_or(result, |failure| Err(IndexError::Read(failure)))
}

fn walk(
    source: &mut Source,
    compression: Compression,
    mut visit: impl FnMut(u32, &mut Member) -> Result<(), IndexError>,
) -> Result<(), IndexError> {
    let meter = Meter::default();
    let explain = |cause| meter.explain(cause);
    let plain = compression.decode(source).map_err(explain)?;
    let plain = BufReader::with_capacity(BUFFER_BYTES, plain);
    let mut archive = tar::Archive::new(Metered { plain, meter: &meter });
    meter.allow(MAX_HEADER_BYTES);
    for (member, position) in archive.entries_with_seek().map_err(explain)?.zip(0..=u32::MAX) {
        let mut member = member.map_err(explain)?;
        meter.allow(member.size());
        visit(position, &mut member)?;
        meter.allow(MAX_HEADER_BYTES);
    }
    archive.into_inner().skip(u64::MAX).map_err(explain)?;
    Ok(())
}

/// Saves the error of the caller's reader, so that it is not mistaken for a decoder's error.
struct Source<'a> {
    blob: &'a mut dyn Read,
    failure: Option<io::Error>,
}

impl Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.failure.is_none() {
            match self.blob.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => self.failure = Some(error),
                read => return read,
            }
        }
        Err(io::ErrorKind::Other.into())
    }
}

#[derive(Default)]
struct Meter {
    position: Cell<u64>,
    /// How much more may be read. What is skipped does not count, since it takes no memory.
    allowance: Cell<u64>,
}

impl Meter {
    fn allow(&self, bytes: u64) {
        self.allowance.set(bytes);
    }

    fn advance(&self, bytes: usize) -> io::Result<()> {
        self.position.update(|position| position + bytes as u64);
        if self.position.get() > MAX_LAYER_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(())
    }

    fn explain(&self, cause: io::Error) -> IndexError {
        if self.position.get() > MAX_LAYER_BYTES {
            IndexError::TooLarge(format!("it unpacks to over {} GiB", MAX_LAYER_BYTES >> 30))
        } else if cause.kind() == io::ErrorKind::QuotaExceeded {
            IndexError::TooLarge(format!("a tar header is over {} MiB", MAX_HEADER_BYTES >> 20))
        } else {
            IndexError::malformed(cause)
        }
    }
}

pub(crate) struct Metered<'a> {
    plain: BufReader<Box<dyn Read + 'a>>,
    meter: &'a Meter,
}

impl Metered<'_> {
    /// Drops up to `bytes` without copying them, and returns how many there were.
    fn skip(&mut self, bytes: u64) -> io::Result<u64> {
        use io::BufRead;
        let mut left = bytes;
        while left > 0 {
            let step = self.plain.fill_buf()?.len().min(left.try_into().unwrap_or(usize::MAX));
            if step == 0 {
                break;
            }
            self.plain.consume(step);
            self.meter.advance(step)?;
            left -= step as u64;
        }
        Ok(bytes - left)
    }
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.plain.read(buffer)?;
        let left = self.meter.allowance.get().checked_sub(read as u64);
        self.meter.allow(left.ok_or(io::ErrorKind::QuotaExceeded)?);
        self.meter.advance(read)?;
        Ok(read)
    }
}

/// The tar parser seeks only forwards, past contents that were not read.
impl io::Seek for Metered<'_> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        if let io::SeekFrom::Current(bytes @ 0..) = to {
            let bytes = bytes.unsigned_abs();
            let start = self.meter.position.get();
            let skipped = self.skip(bytes)?;
            // umoci and others end a layer without padding its last member.
            let is_padding = bytes - skipped < 512;
            if !is_padding {
                return Err(io::Error::other("the archive ends inside a file"));
            }
            return Ok(start + bytes);
        }
        Err(io::ErrorKind::Unsupported.into())
    }
}
