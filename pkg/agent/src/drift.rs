//! The node's drift.

use std::convert::Infallible;

use crate::host::Host;
use crate::link::Link;

pub(crate) async fn keep(_host: &Host, _link: &Link) -> Infallible {
    std::future::pending().await
}
