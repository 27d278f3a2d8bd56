//! The bytes of a file. Compressed sources stay compressed until they are packed.

use std::collections::HashMap;
use std::io::{self, Read, Write};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use machinist_ignition::{Config, ContentsError, Resource};
use sha2::{Digest, Sha256};

use super::{MAX_CONTENT_BYTES, StepResult};
use crate::index::BaseFile;

/// The remote sources and base files that the caller has fetched for [`write`](super::write).
#[derive(Clone, Default)]
pub struct Supplied {
    /// By URL. One URL may be fetched with several sets of headers.
    remote: HashMap<String, Vec<(Resource, Bytes)>>,
    pub(super) base: HashMap<BaseFile, Bytes>,
}

impl Supplied {
    /// Adds the body of one of the [`remote_sources`], as it was served.
    pub fn add_remote(&mut self, resource: &Resource, body: Bytes) {
        let url = resource.source.clone().unwrap_or_default();
        self.remote.entry(url).or_default().push((resource.clone(), body));
    }

    /// Adds the contents of a file that [`WriteOutcome::Needs`](super::WriteOutcome::Needs) named.
    pub fn add_base_file(&mut self, file: BaseFile, contents: Bytes) {
        self.base.insert(file, contents);
    }

    pub(super) fn remote(&self, url: &str, resource: &Resource) -> Option<Bytes> {
        let mut bodies = self.remote.get(url)?.iter();
        let (_, body) = bodies.find(|(other, _)| other.http_headers == resource.http_headers)?;
        Some(body.clone())
    }
}

/// Every source of a file that is not a data URL, each with the file's path.
pub fn remote_sources(config: &Config) -> Vec<(&str, &Resource)> {
    let resources = config.storage.files.iter().flat_map(|file| {
        std::iter::once(&file.contents).chain(&file.append).map(|part| (&*file.path, part))
    });
    resources.filter(|(_, part)| part.remote().is_some()).collect()
}

#[derive(Clone, Default)]
pub(super) struct Contents {
    pieces: Vec<Piece>,
    size: u64,
}

#[derive(Clone)]
struct Piece {
    bytes: Bytes,
    gzip: bool,
}

impl Piece {
    fn reader(&self) -> Box<dyn Read + '_> {
        if self.gzip { Box::new(MultiGzDecoder::new(&*self.bytes)) } else { Box::new(&*self.bytes) }
    }
}

impl Contents {
    pub(super) fn of(bytes: impl Into<Bytes>) -> Self {
        let mut contents = Self::default();
        contents.push(bytes);
        contents
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    pub(super) fn push(&mut self, bytes: impl Into<Bytes>) {
        let bytes = bytes.into();
        self.size += bytes.len() as u64;
        self.pieces.push(Piece { bytes, gzip: false });
    }

    /// Appends `resource`, once its decompressed bytes are known to fit and to match its hash.
    pub(super) fn push_resource(&mut self, resource: &Resource, supplied: &Supplied) -> StepResult {
        let bytes = match resource.remote() {
            Some(url) => supplied.remote(url, resource).ok_or("its source was not fetched")?,
            None => match resource.stored().map_err(|error| error.to_string())? {
                Some(bytes) => bytes.into(),
                None => return Ok(()),
            },
        };
        let room = MAX_CONTENT_BYTES.saturating_sub(self.size);
        let mut size = Counter(0);
        resource.decode_into(&bytes, room, &mut size).map_err(|error| match error {
            ContentsError::TooLarge(_) => too_large(),
            other => other.to_string(),
        })?;
        let gzip = resource.compression.as_deref() == Some("gzip");
        if size.0 > 0 {
            self.size += size.0;
            self.pieces.push(Piece { bytes, gzip });
        }
        Ok(())
    }

    pub(super) fn reader(&self) -> impl Read + '_ {
        Concatenated { rest: self.pieces.iter(), current: Box::new(io::empty()) }
    }

    /// Reads the contents into memory. Check [`Self::size`] first.
    pub(super) fn to_vec(&self) -> StepResult<Vec<u8>> {
        let mut bytes = Vec::new();
        self.reader().read_to_end(&mut bytes).map_err(|error| error.to_string())?;
        Ok(bytes)
    }

    pub(super) fn sha256(&self) -> String {
        let mut hashed = Hashed::new(io::sink());
        // Reading cannot fail: every piece was read once before it was accepted.
        let _ = io::copy(&mut self.reader(), &mut hashed);
        hex::encode(hashed.hasher.finalize())
    }
}

pub(super) fn too_large() -> String {
    format!("the config layer would hold over {} MiB", MAX_CONTENT_BYTES >> 20)
}

struct Concatenated<'a> {
    rest: std::slice::Iter<'a, Piece>,
    current: Box<dyn Read + 'a>,
}

impl Read for Concatenated<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.current.read(buffer)?;
            if read > 0 || buffer.is_empty() {
                return Ok(read);
            }
            let Some(piece) = self.rest.next() else { return Ok(0) };
            self.current = piece.reader();
        }
    }
}

struct Counter(u64);

impl Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A writer that hashes what passes through it.
pub(super) struct Hashed<W> {
    pub inner: W,
    pub hasher: Sha256,
}

impl<W> Hashed<W> {
    pub(super) fn new(inner: W) -> Self {
        Self { inner, hasher: Sha256::new() }
    }
}

impl<W: Write> Write for Hashed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
