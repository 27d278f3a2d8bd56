//! Keeps a [`Sink`] equal to a collection on the server: list, then watch from that version.
//!
//! `kube::runtime::watcher` resumes an interrupted watch unseen. A server that was restored from a
//! backup accepts such a watch and stays silent, so this loop looks at how each watch ends.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt};
use kube::api::{ListParams, WatchParams};
use kube::core::{Request, Status};
use kube::{Client, Error};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::ApiErrorExt;

const FIRST_PAGE_OBJECTS: u32 = 50;
const PAGE_BYTES: usize = 512 << 10;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// How long after the timeout that it was given a server may take to end a watch.
const WATCH_MARGIN: Duration = Duration::from_secs(5);
/// A distant or silent server must not make other requests queue for long.
const LONGEST_QUEUING: Duration = Duration::from_millis(250);

/// Lets a few lists and watches of one cluster start at a time. Clones share the turns.
///
/// Requests that start together would each open a connection, at the cost of a signature by the
/// server. A few at a time share connections, and let later ones resume their TLS sessions.
#[derive(Clone)]
pub(crate) struct Turns(Arc<Semaphore>);

impl Default for Turns {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(4)))
    }
}

impl Turns {
    async fn take<F: Future>(&self, request: F) -> F::Output {
        let _turn = timeout(LONGEST_QUEUING, self.0.acquire()).await;
        request.await
    }
}

/// Receives a collection's objects as JSON.
pub(crate) trait Sink: Send {
    /// Forgets the objects of an unfinished list.
    fn begin_list(&mut self);
    fn listed(&mut self, object: &RawValue);
    /// The listed objects are the whole collection.
    fn end_list(&mut self, version: &str);
    fn changed(&mut self, object: &RawValue, version: &str);
    fn deleted(&mut self, object: &RawValue, version: &str);
    fn watching(&mut self) {}
    /// `refusal` is the server's answer, unless that only asks for another list or a later try.
    fn failed(&mut self, _error: &str, _refusal: Option<Box<Status>>) {}
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Collection {
    pub(crate) path: String,
    pub(crate) labels: Option<String>,
    pub(crate) fields: Option<String>,
    pub(crate) metadata_only: bool,
}

pub(crate) struct ListWatch {
    pub(crate) client: Client,
    pub(crate) collection: Collection,
    pub(crate) watch_timeout: Duration,
    pub(crate) turns: Turns,
}

enum Step {
    List,
    Watch {
        version: String,
    },
    /// The watch was cut short, so the server may be another one now.
    CheckServer {
        version: String,
    },
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Versioned {
    metadata: Position,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: Option<String>,
}

#[derive(Deserialize)]
struct WatchLine<'a> {
    r#type: Change,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
enum Change {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

impl ListWatch {
    /// Returns only when the server says that it does not serve the collection.
    pub(crate) async fn run_while_served(&self, sink: &mut dyn Sink) {
        let mut step = Step::List;
        let mut delay = RetryDelay::new(LONGEST_RETRY);
        loop {
            let began = Instant::now();
            let outcome = match &mut step {
                Step::List => self.list(sink).await.map(|version| Step::Watch { version }),
                Step::CheckServer { version } => self.check_server(version).await,
                Step::Watch { version } => {
                    let outcome = self.watch(version, sink).await;
                    // Only a watch that lasts shows health: a list can succeed before every failure.
                    if outcome.is_ok() || began.elapsed() > LONGEST_RETRY {
                        delay.reset();
                    }
                    outcome.map(|()| Step::Watch { version: version.clone() })
                }
            };
            step = match outcome {
                Ok(next) => next,
                Err(error) if error.is_not_found() => return,
                Err(error) => {
                    let next = step.after(&error);
                    let refusal = match &error {
                        Error::Api(status) if !matches!(status.code, 410 | 429 | 504) => {
                            Some(status.clone())
                        }
                        _ => None,
                    };
                    let error = format!("{:#}", anyhow::Error::from(error));
                    tracing::warn!(
                        collection = self.collection.path,
                        error,
                        "cannot list or watch; retrying"
                    );
                    sink.failed(&error, refusal);
                    sleep(delay.next()).await;
                    next
                }
            };
        }
    }

    async fn list(&self, sink: &mut dyn Sink) -> kube::Result<String> {
        sink.begin_list();
        let (mut limit, mut token) = (FIRST_PAGE_OBJECTS, None);
        loop {
            let text = self.page(limit, token).await?;
            let Page { metadata, items } =
                serde_json::from_str(&text).map_err(Error::SerdeError)?;
            let items = items.unwrap_or_default();
            items.iter().for_each(|object| sink.listed(object));
            token = metadata.r#continue.filter(|token| !token.is_empty());
            if token.is_none() {
                sink.end_list(&metadata.resource_version);
                return Ok(metadata.resource_version);
            }
            // Pages of even size bound the memory of a list, whatever the size of its objects.
            limit = (items.len() * PAGE_BYTES / text.len()).clamp(10, 1000) as u32;
        }
    }

    async fn page(&self, limit: u32, continue_token: Option<String>) -> kube::Result<String> {
        let Collection { path, labels, fields, metadata_only } = self.collection.clone();
        let params = ListParams {
            label_selector: labels,
            field_selector: fields,
            limit: Some(limit),
            continue_token,
            ..ListParams::default()
        };
        let request = Request::new(path);
        let request =
            if metadata_only { request.list_metadata(&params) } else { request.list(&params) };
        self.turns.take(self.client.request_text(request.map_err(Error::BuildRequest)?)).await
    }

    async fn check_server(&self, version: &str) -> kube::Result<Step> {
        let current = version_of(&self.page(1, None).await?)?;
        Ok(if is_at_least(&current, version) {
            Step::Watch { version: version.to_owned() }
        } else {
            Step::List
        })
    }

    /// Succeeds if the server ended the watch when it was asked to.
    async fn watch(&self, version: &mut String, sink: &mut dyn Sink) -> kube::Result<()> {
        let Collection { path, labels, fields, metadata_only } = self.collection.clone();
        // Jitter keeps watches from reopening together. kube refuses more than 294 s.
        let seconds =
            self.watch_timeout.mul_f64(1.0 - fastrand::f64() / 4.0).as_secs().clamp(1, 290);
        let params = WatchParams {
            label_selector: labels,
            field_selector: fields,
            timeout: Some(seconds as u32),
            ..WatchParams::default()
        };
        let request = Request::new(path);
        let request = if metadata_only {
            request.watch_metadata(&params, version)
        } else {
            request.watch(&params, version)
        };

        let due = Instant::now() + Duration::from_secs(seconds);
        let follow = async {
            let opening = self.client.request_stream(request.map_err(Error::BuildRequest)?);
            let mut lines = pin!(self.turns.take(opening).await?.lines());
            sink.watching();
            while let Some(line) = lines.next().await {
                deliver(&line.map_err(Error::ReadEvents)?, version, sink)?;
            }
            Ok(())
        };
        match timeout_at(due + WATCH_MARGIN, follow).await {
            Err(_) => Err(Error::Service("the connection went silent".into())),
            Ok(Ok(())) if Instant::now() < due => {
                Err(Error::Service("the watch was closed early".into()))
            }
            Ok(outcome) => outcome,
        }
    }
}

impl Step {
    fn after(self, error: &Error) -> Self {
        // 410: our version is too old. 504: it is too new.
        let version_refused = matches!(error.code(), Some(410 | 504));
        match self {
            Self::Watch { version } | Self::CheckServer { version } if !version_refused => {
                Self::CheckServer { version }
            }
            _ => Self::List,
        }
    }
}

fn deliver(line: &str, version: &mut String, sink: &mut dyn Sink) -> kube::Result<()> {
    let WatchLine { r#type: change, object } =
        serde_json::from_str(line).map_err(Error::SerdeError)?;
    if change == Change::Error {
        return Err(Error::Api(
            serde_json::from_str::<Status>(object.get()).map_err(Error::SerdeError)?.boxed(),
        ));
    }
    *version = version_of(object.get())?;
    match change {
        Change::Added | Change::Modified => sink.changed(object, version),
        Change::Deleted => sink.deleted(object, version),
        Change::Bookmark | Change::Error => {}
    }
    Ok(())
}

fn version_of(json: &str) -> kube::Result<String> {
    Ok(serde_json::from_str::<Versioned>(json)
        .map_err(Error::SerdeError)?
        .metadata
        .resource_version)
}

/// Resource versions of one kind are decimal numbers without leading zeros.
pub(super) fn is_at_least(version: &str, other: &str) -> bool {
    (version.len(), version) >= (other.len(), other)
}

/// Doubles from 100 ms to a limit, with jitter.
pub(super) struct RetryDelay {
    next: Duration,
    longest: Duration,
}

impl RetryDelay {
    pub(super) fn new(longest: Duration) -> Self {
        Self { next: FIRST_RETRY, longest }
    }

    pub(super) fn reset(&mut self) {
        self.next = FIRST_RETRY;
    }

    pub(super) fn next(&mut self) -> Duration {
        let delay = self.next.mul_f64(1.0 - fastrand::f64() / 4.0);
        self.next = (self.next * 2).min(self.longest);
        delay
    }
}
