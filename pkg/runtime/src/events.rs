//! Kubernetes events, published in the background so that no sync waits for one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{self, Event, EventType, Reporter};
use kube::{Client, Resource};
use tokio::sync::{mpsc, oneshot};

use crate::ApiErrorExt;

/// The server refuses longer notes.
const LONGEST_NOTE: usize = 1024;
const PENDING_EVENTS: usize = 1000;
const REMEMBERED_EVENTS: usize = 128;
const TRIES: u32 = 3;

struct Source {
    client: Client,
    component: String,
}

enum Message {
    Publish(Arc<Source>, Box<(ObjectReference, Event)>),
    Flush(oneshot::Sender<()>),
}

/// Records events about objects, in `events.k8s.io`. The default one only logs them, at debug level.
///
/// Recording never waits and never fails: an event that the server will not take is logged and dropped.
/// A repeat raises the first event's count. A note is cut at 1,024 bytes. Events about cluster-scoped
/// objects land in the `default` namespace.
#[derive(Clone, Default)]
pub struct Recorder(Option<(Arc<Source>, mpsc::Sender<Message>)>);

impl Recorder {
    /// Records that something went as it should.
    pub fn normal(
        &self,
        object: &impl Resource<DynamicType = ()>,
        reason: &str,
        note: impl Into<String>,
    ) {
        self.record(object.object_ref(&()), EventType::Normal, reason, note.into());
    }

    /// Records that something needs attention.
    pub fn warning(
        &self,
        object: &impl Resource<DynamicType = ()>,
        reason: &str,
        note: impl Into<String>,
    ) {
        self.record(object.object_ref(&()), EventType::Warning, reason, note.into());
    }

    /// Records an event about an object that is not at hand.
    pub fn record(
        &self,
        mut object: ObjectReference,
        type_: EventType,
        reason: &str,
        note: String,
    ) {
        tracing::debug!(kind = object.kind, name = object.name, reason, note, "event");
        let Some((source, sender)) = &self.0 else { return };
        object.resource_version = None;
        let event = Event {
            type_,
            reason: reason.into(),
            note: Some(shorten(note)),
            action: reason.into(),
            secondary: None,
        };
        if sender.try_send(Message::Publish(Arc::clone(source), Box::new((object, event)))).is_err()
        {
            tracing::warn!(reason, "too many events are waiting; dropping this one");
        }
    }
}

fn shorten(mut note: String) -> String {
    if note.len() > LONGEST_NOTE {
        note.truncate(note.floor_char_boundary(LONGEST_NOTE - '…'.len_utf8()));
        note.push('…');
    }
    note
}

/// Publishes the events of every recorder, in order.
pub(crate) struct Broadcaster(mpsc::Sender<Message>);

impl Broadcaster {
    pub(crate) fn start() -> Self {
        let (sender, mut messages) = mpsc::channel(PENDING_EVENTS);
        tokio::spawn(async move {
            let mut recent = RecentEvents::default();
            while let Some(message) = messages.recv().await {
                match message {
                    Message::Publish(source, event) => {
                        recent.publish(&source, &event.0, &event.1).await
                    }
                    Message::Flush(done) => drop(done),
                }
            }
        });
        Self(sender)
    }

    pub(crate) fn recorder(&self, client: Client, component: &str) -> Recorder {
        Recorder(Some((
            Arc::new(Source { client, component: component.to_owned() }),
            self.0.clone(),
        )))
    }

    /// Waits until the events recorded so far have been dealt with.
    pub(crate) async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        if self.0.send(Message::Flush(done)).await.is_ok() {
            let _ = flushed.await;
        }
    }
}

/// The latest events, kept to count their repeats. Each has its own kube recorder. A shared
/// recorder would treat an event with a different note as a repeat, and would keep an unbounded
/// number of events for 6 minutes.
#[derive(Default)]
struct RecentEvents(VecDeque<(Series, events::Recorder)>);

/// What repeats have in common: the component, the object, the reason and the note.
type Series = (String, ObjectReference, String, Option<String>);

impl RecentEvents {
    async fn publish(&mut self, source: &Source, object: &ObjectReference, event: &Event) {
        let series =
            (source.component.clone(), object.clone(), event.reason.clone(), event.note.clone());
        let known = self.0.iter().position(|(recent, _)| *recent == series);
        let mut known =
            known.and_then(|position| self.0.remove(position)).map(|(_, recorder)| recorder);
        for tried in 1..=TRIES {
            // A retry starts a new series, since the Event to update may have expired.
            let recorder = known.take().unwrap_or_else(|| {
                let instance = gethostname::gethostname().into_string().ok();
                events::Recorder::new(
                    source.client.clone(),
                    Reporter { controller: source.component.clone(), instance },
                )
            });
            match recorder.publish(event, object).await {
                Ok(()) => {
                    self.0.truncate(REMEMBERED_EVENTS - 1);
                    return self.0.push_front((series, recorder));
                }
                Err(error) if tried == TRIES || matches!(error.code(), Some(400..=403 | 422)) => {
                    return tracing::warn!(reason = event.reason, %error, "cannot record an event");
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(100) * tried).await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_note_is_cut_between_characters() {
        assert_eq!(shorten("a".repeat(1024)), "a".repeat(1024));
        assert_eq!(shorten("é".repeat(600)), "é".repeat(510) + "…");
    }
}
