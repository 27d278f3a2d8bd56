//! A fault that strikes requests.

use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Call;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effect {
    /// Answers with this status, in the server's place.
    Refuse(u16),
    /// Keeps the request until released, and then sends it on, even if its sender is gone.
    Detain,
    /// Keeps the request until released, and then closes the connection. It never arrives.
    Discard,
    /// Lets it succeed and keeps the reply. Once released, closes the connection.
    Withhold,
    /// Closes the connection halfway through the reply.
    Cut,
    /// Sends half of the reply, and then nothing.
    Stall,
    /// Changes the byte of the reply at this position, modulo its length.
    Corrupt(usize),
}

impl Effect {
    /// Whether it strikes before the server sees the request.
    pub(super) fn is_early(self) -> bool {
        matches!(self, Self::Refuse(_) | Self::Detain | Self::Discard)
    }
}

pub(crate) enum Aim {
    /// The call with this label that would be the nth to succeed, from 1.
    Call(String, usize),
    /// Every call with this label, but not its repetitions.
    Each(String),
    /// The first write after this many other writes.
    WriteAfter(AtomicUsize),
}

pub(crate) struct Trap {
    aim: Aim,
    pub(super) effect: Effect,
    /// The bodies of the calls that it has caught.
    caught: Mutex<Vec<Bytes>>,
    pub(crate) sprung: CancellationToken,
    pub(crate) released: CancellationToken,
}

impl Trap {
    pub(super) fn new(aim: Aim, effect: Effect) -> Self {
        let (caught, sprung, released) = Default::default();
        Self { aim, effect, caught, sprung, released }
    }

    /// Whether the trap targets this call. If so, it records the call as caught.
    pub(super) fn catches(&self, call: &Call, position: usize) -> bool {
        let mut caught = self.caught.lock();
        let is_target = match &self.aim {
            Aim::Each(label) => *label == call.label && !caught.contains(&call.body),
            _ if !caught.is_empty() => false,
            Aim::Call(label, nth) => *label == call.label && *nth == position,
            Aim::WriteAfter(others) => {
                call.is_write() && others.fetch_sub(1, Ordering::Relaxed) == 0
            }
        };
        if is_target {
            caught.push(call.body.clone());
            self.sprung.cancel();
        }
        is_target
    }

    /// The body that the manager gets in place of `body`.
    pub(super) fn damage(&self, body: Bytes) -> Body {
        let half = stream::iter([Ok(body.slice(..body.len() / 2))]);
        match self.effect {
            Effect::Corrupt(position) => {
                let mut bytes = body.to_vec();
                bytes[position % body.len()] ^= 0x55;
                bytes.into()
            }
            Effect::Stall => Body::from_stream(half.chain(stream::pending())),
            _ => Body::from_stream(half.chain(stream::once(async {
                // The first half is sent while this waits.
                tokio::task::yield_now().await;
                Err("cut short")
            }))),
        }
    }
}

pub(super) fn refusal(call: &Call, code: u16) -> Response {
    let (reason, registry_code) = match code {
        409 => ("Conflict", "UNKNOWN"),
        429 => ("TooManyRequests", "TOOMANYREQUESTS"),
        _ => ("InternalError", "UNKNOWN"),
    };
    let message = "a fault of the test's";
    let body = match call.is_for_registry() {
        true => json!({"errors": [{"code": registry_code, "message": message}]}),
        false => json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure",
            "code": code, "reason": reason, "message": message,
        }),
    };
    let retry_after = (code == 429).then_some([("retry-after", "1")]);
    (StatusCode::from_u16(code).unwrap(), retry_after, axum::Json(body)).into_response()
}
