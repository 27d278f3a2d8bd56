//! The bytes that a resource stands for.

use std::io::{self, Read, Write};

use flate2::bufread::MultiGzDecoder;
use sha2::{Digest, Sha256, Sha512};

use crate::{Resource, data_url};

/// The most that [`parse`](crate::parse) decompresses from one config in order to compare hashes.
pub const MAX_CONTENT_BYTES: u64 = 256 << 20;

/// Why a resource gives no bytes.
#[derive(Debug, thiserror::Error)]
pub enum ContentsError {
    /// The source is a malformed `data:` URL.
    #[error("malformed data URL: {0}")]
    DataUrl(String),
    /// The compression is not one that Ignition knows.
    #[error("compression must be \"gzip\" or empty")]
    Compression,
    /// The bytes are not the gzip stream that they are said to be.
    #[error("compression is gzip, but the contents do not decompress: {0}")]
    Gzip(#[from] io::Error),
    /// There are more bytes than the limit.
    #[error("the contents are over the limit of {0} bytes")]
    TooLarge(u64),
    /// The hash is malformed.
    #[error("the hash must be sha256- and 64 hex digits, or sha512- and 128")]
    MalformedHash,
    /// The bytes have another hash. It is not given, since the hash of a short secret reveals it.
    #[error("the hash does not match the contents, taken after any decompression")]
    HashMismatch,
}

impl Resource {
    /// The source, if it has to be fetched.
    pub fn remote(&self) -> Option<&str> {
        let is_data = |url: &str| url.get(..5).is_some_and(|s| s.eq_ignore_ascii_case("data:"));
        self.source.as_deref().filter(|source| !source.is_empty() && !is_data(source))
    }

    /// The decoded bytes of a `data:` or empty source, or `None` if it is unset or remote.
    pub fn inline(&self, limit: u64) -> Result<Option<Vec<u8>>, ContentsError> {
        self.stored()?.map(|stored| self.decode(&stored, limit)).transpose()
    }

    /// Decompresses the bytes that the source gave, to at most `limit` bytes, and checks the hash.
    pub fn decode(&self, stored: &[u8], limit: u64) -> Result<Vec<u8>, ContentsError> {
        let mut contents = Vec::new();
        self.decode_into(stored, limit, &mut contents)?;
        Ok(contents)
    }

    /// The bytes in an inline source, still compressed.
    pub fn stored(&self) -> Result<Option<Vec<u8>>, ContentsError> {
        match self.source.as_deref() {
            Some(_) if self.remote().is_some() => Ok(None),
            None => Ok(None),
            Some("") => Ok(Some(Vec::new())),
            Some(url) => data_url::decode(url).map(Some).map_err(ContentsError::DataUrl),
        }
    }

    /// As [`decode`](Self::decode), writing the bytes as they come, before the hash is known.
    pub fn decode_into(
        &self,
        stored: &[u8],
        limit: u64,
        out: &mut dyn Write,
    ) -> Result<(), ContentsError> {
        let mut hash = self.verification.hash.as_deref().map(Hash::parse).transpose()?;
        let mut reader: Box<dyn Read> = match self.compression.as_deref().unwrap_or_default() {
            "gzip" if self.source.as_deref() != Some("") => Box::new(MultiGzDecoder::new(stored)),
            "" | "gzip" => Box::new(stored),
            _ => return Err(ContentsError::Compression),
        };
        let (mut buffer, mut left) = ([0; 16 << 10], limit);
        loop {
            let length = reader.read(&mut buffer)?;
            if length == 0 {
                return hash.map_or(Ok(()), Hash::verify);
            }
            left = left.checked_sub(length as u64).ok_or(ContentsError::TooLarge(limit))?;
            hash.iter_mut().for_each(|hash| hash.update(&buffer[..length]));
            out.write_all(&buffer[..length])?;
        }
    }
}

/// An expected hash, and the state of computing the real one.
pub(crate) enum Hash {
    Sha256([u8; 32], Sha256),
    Sha512([u8; 64], Sha512),
}

impl Hash {
    pub(crate) fn parse(text: &str) -> Result<Self, ContentsError> {
        use hex::FromHex;
        let hash = match text.split_once('-') {
            Some(("sha256", sum)) => FromHex::from_hex(sum).map(|x| Self::Sha256(x, Sha256::new())),
            Some(("sha512", sum)) => FromHex::from_hex(sum).map(|x| Self::Sha512(x, Sha512::new())),
            _ => return Err(ContentsError::MalformedHash),
        };
        hash.map_err(|_| ContentsError::MalformedHash)
    }

    fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha256(_, state) => state.update(bytes),
            Self::Sha512(_, state) => state.update(bytes),
        }
    }

    fn verify(self) -> Result<(), ContentsError> {
        let matches = match self {
            Self::Sha256(expected, state) => state.finalize()[..] == expected[..],
            Self::Sha512(expected, state) => state.finalize()[..] == expected[..],
        };
        if matches { Ok(()) } else { Err(ContentsError::HashMismatch) }
    }
}
