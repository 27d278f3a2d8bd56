use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha512};

use crate::unit::{self, Install};
use crate::{ContentsError, Resource, Verification, data_url};

#[test]
fn data_urls_decode_as_in_ignition() {
    for (url, bytes) in [
        ("data:,", &b""[..]),
        ("data:,a+b%20%ff,;", b"a+b \xff,;"),
        ("data:text/plain;charset=utf-8;base64,YQ==", b"a"),
        ("data:;base64,YR==", b"a"),
    ] {
        assert_eq!(data_url::decode(url).as_deref(), Ok(bytes), "{url}");
    }
    for rest in ["", ",a b", ",a#b", ",%4", ",é", "text,a", ";base64,YQ", ";base64,YQ==\n", ";x,a"]
    {
        assert!(data_url::decode(&format!("data:{rest}")).is_err(), "{rest}");
    }
}

#[test]
fn gzip_is_bounded_and_hashed_after_decompression() {
    let plain = vec![b'x'; 100_000];
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&plain).unwrap();
    let packed = encoder.finish().unwrap();
    let resource = |stored: &[u8], hashed: &[u8]| Resource {
        source: Some(format!("data:;base64,{}", BASE64_STANDARD.encode(stored))),
        compression: Some("gzip".into()),
        verification: Verification {
            hash: Some(format!("sha512-{}", hex::encode(Sha512::digest(hashed)))),
        },
        ..Default::default()
    };
    assert_eq!(resource(&packed, &plain).inline(100_000).unwrap().unwrap(), plain);
    assert!(matches!(resource(&packed, &plain).inline(99_999), Err(ContentsError::TooLarge(_))));
    assert!(matches!(resource(&packed, &packed).inline(1 << 20), Err(ContentsError::HashMismatch)));
    assert!(matches!(resource(&packed[..50], &plain).inline(1 << 20), Err(ContentsError::Gzip(_))));
}

#[test]
fn unit_syntax_errors_give_their_line() {
    let long = format!("[A]\nk={}", "v".repeat(2046));
    for (text, line) in [
        ("", None),
        ("anything\n[A]\n\n # note\n; note\nk=v \\\n  more\n", None),
        ("[A]\n# note \\\ncontinued\nk=\\", None),
        ("[A\nk=v", Some(1)),
        ("[A] # note", Some(1)),
        ("[A]\nk=a\\\nb\nword\n", Some(4)),
        (&long, Some(2)),
    ] {
        assert_eq!(unit::check(text).err().map(|error| error.line), line, "{text:?}");
    }
}

#[test]
fn install_sections_read_the_same_however_the_file_was_saved() {
    let clean = "[Install]\nWantedBy = a.target \\\n# note\n b.target\nAlias=x\nAlias=\nDefaultInstance=i\n\
                 [Unit]\nWantedBy=no.target\n";
    let wanted_by = vec!["a.target".into(), "b.target".into()];
    let expected = Install { wanted_by, default_instance: Some("i".into()), ..Default::default() };
    for text in [clean.to_owned(), format!("\u{feff}{}", clean.replace('\n', "\r\n"))] {
        assert_eq!(unit::check(&text), Ok(()));
        assert_eq!(Install::read([text.as_str()]), expected);
    }
}
