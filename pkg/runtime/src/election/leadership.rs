//! Whether this process may write. A term ends at its deadline, and never resumes.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

#[derive(Clone, Copy, PartialEq)]
enum Term {
    NotBegun,
    Until(Instant),
    /// There is no election.
    Unlimited,
    Ended,
}

impl Term {
    fn is_running(self) -> bool {
        match self {
            Self::Until(deadline) => Instant::now() < deadline,
            other => other == Self::Unlimited,
        }
    }
}

/// Work was refused or cut short because this process does not lead.
#[derive(Debug, thiserror::Error)]
#[error("this process does not hold the leader lease")]
pub struct NotLeading;

/// Tells whether this process leads. Clones share the answer.
#[derive(Clone)]
pub struct Leadership(watch::Sender<Term>);

impl Leadership {
    pub(crate) fn new() -> Self {
        Self(watch::Sender::new(Term::NotBegun))
    }

    /// Whether this process leads now. It reads the clock, so it is right even just after a freeze.
    pub fn is_leading(&self) -> bool {
        self.0.borrow().is_running()
    }

    /// Runs `work` only while this process leads: it is never polled after the renew deadline.
    ///
    /// Controllers and fenced clients do this already. Use it for tasks that you spawn and that write elsewhere.
    pub async fn guard<F: Future>(&self, work: F) -> Result<F::Output, NotLeading> {
        let (mut work, mut ended) = (pin!(work), pin!(self.ended()));
        poll_fn(|context| match self.is_leading() && ended.as_mut().poll(context).is_pending() {
            true => work.as_mut().poll(context).map(Ok),
            false => Poll::Ready(Err(NotLeading)),
        })
        .await
    }

    /// Begins or extends the term. Returns `false` if it has lapsed: someone else may have led since.
    pub(crate) fn hold_until(&self, deadline: Instant) -> bool {
        self.0.send_modify(|term| {
            *term = if *term == Term::NotBegun || term.is_running() {
                Term::Until(deadline)
            } else {
                Term::Ended
            };
        });
        self.is_leading()
    }

    pub(crate) fn hold_without_election(&self) {
        self.0.send_replace(Term::Unlimited);
    }

    pub(crate) fn end(&self) {
        self.0.send_replace(Term::Ended);
    }

    async fn ended(&self) {
        let mut changes = self.0.subscribe();
        loop {
            let term = *changes.borrow_and_update();
            match term {
                Term::Until(deadline) if term.is_running() => {
                    drop(timeout_at(deadline, changes.changed()).await)
                }
                Term::Unlimited => drop(changes.changed().await),
                _ => return,
            }
        }
    }
}
