//! Checks of the readers of objects' fields and annotations.

use machinist_api::os_build::{ImageHistory, ImageLog, SourceHashes};
use machinist_layer::kargs;

use crate::Accepted;

/// Any text is accepted, or refused at one of its lines.
pub(crate) fn containerfile(input: &[u8]) -> Accepted {
    let checked = machinist_osconfig::check_containerfile(&String::from_utf8_lossy(input));
    checked.inspect_err(|cause| assert!(cause.starts_with("invalid at line "), "{cause}")).ok()
}

/// A history and a log read back as they were written, also after one more image.
pub(crate) fn image_log(input: &[u8]) -> Accepted {
    let mut history = ImageHistory::parse(&String::from_utf8_lossy(input));
    history.push("registry.example/os@sha256:aa", Default::default());
    assert_eq!(history.position("sha256:aa"), Some(0));
    assert_eq!(ImageHistory::parse(&history.to_string()).to_string(), history.to_string());

    let mut log: ImageLog = serde_json::from_slice(input).ok()?;
    let sources = SourceHashes([("a".into(), "1".into())].into());
    log.push("registry.example/os@sha256:aa", Default::default(), Some(sources));
    assert_eq!(serde_json::from_str::<ImageLog>(&log.annotation()).expect("a log"), log);
    Some(())
}

/// What an image holds is read back as the same arguments, and a host can update from it to itself.
pub(crate) fn kernel_arguments(input: &[u8]) -> Accepted {
    let declared: Vec<_> = String::from_utf8_lossy(input).lines().map(str::to_owned).collect();
    let spelled = kargs::spell(&declared).ok()?;
    assert_eq!(kargs::literal(&[spelled.join(" ")]).as_ref(), Ok(&spelled));
    assert_eq!(kargs::check_updates(&[("itself".into(), spelled)], &declared), Ok(()));
    Some(())
}

/// Any JSON can be held to the schemas of our kinds.
pub(crate) fn object(input: &[u8]) -> Accepted {
    let object = serde_json::from_slice(input).ok()?;
    machinist_osconfig::schema::violations(&object).is_empty().then_some(())
}
