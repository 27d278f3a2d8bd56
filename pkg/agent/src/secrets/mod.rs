//! Secrets on the host: the files of `rollout.secrets`, and the pull Secret.
//!
//! The values come sealed in the MachineOSNode's spec, and go only to the tmpfs at `/run`.

mod deliver;
mod files;
mod folder;
mod key;
mod logins;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::time::Duration;

use machinist_api::node::{Action, Cause, SealedSecrets, SecretsStatus};
use machinist_seal::PrivateKey;

use self::deliver::Wanted;
pub(crate) use self::logins::auth_file;
use crate::host::Host;
use crate::link::{Link, Seen};

/// How soon a file comes back after the host has removed it, or has gained its owner.
const INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Secrets {
    host: Host,
    /// `None` until the API server has answered, so that an outage removes no file.
    wanted: RefCell<Option<Wanted>>,
    pulls: Cell<usize>,
}

impl Secrets {
    pub(crate) fn new(host: &Host) -> Self {
        Self { host: host.clone(), wanted: RefCell::default(), pulls: Cell::default() }
    }

    /// Follows the MachineOSNode. Nothing is awaited between a change and its files.
    pub(crate) async fn keep(&self, link: &Link, node: &str) -> Infallible {
        let key = self.key(link, node).await;
        let (mut seen, mut opened) = (link.node(), None);
        let mut status = SecretsStatus { public_key: key.public(), ..SecretsStatus::default() };
        loop {
            let sealed = sealed(&seen.borrow_and_update());
            if let Some(sealed) = sealed.filter(|it| opened.as_ref() != Some(it)) {
                self.wanted.replace(Some(Wanted::open(&sealed, &key, node)));
                let is_readable = sealed.public_key == status.public_key;
                status.revision = is_readable.then(|| sealed.revision.clone());
                opened = Some(sealed);
            }
            let mut problems = self.deliver();
            problems.truncate(SecretsStatus::MAX_PROBLEMS);
            for new in problems.iter().filter(|it| !status.problems.contains(it)) {
                tracing::warn!(reason = new.reason, "{}", new.message);
            }
            status.problems = problems;
            link.report(|all| all.secrets = Some(status.clone()));
            let _ = tokio::time::timeout(INTERVAL, seen.changed()).await;
        }
    }

    /// bootc finds the pool's logins until the result is dropped.
    pub(crate) fn lend_logins(&self) -> Loan<'_> {
        self.pulls.set(self.pulls.get() + 1);
        self.deliver();
        Loan(self)
    }

    fn deliver(&self) -> Vec<Cause> {
        let wanted = self.wanted.borrow();
        wanted.as_ref().map(|it| it.deliver(&self.host, self.pulls.get() > 0)).unwrap_or_default()
    }

    /// Nothing is written to a host that has not been seen to run bootc.
    async fn key(&self, link: &Link, node: &str) -> PrivateKey {
        if let Some(key) = key::load(&self.host, node) {
            return key;
        }
        let _ = link.reported().wait_for(|status| status.booted.is_some()).await;
        key::create(&self.host, node)
    }
}

/// See [`Secrets::lend_logins`].
#[must_use]
pub(crate) struct Loan<'a>(&'a Secrets);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.pulls.set(self.0.pulls.get() - 1);
        self.0.deliver();
    }
}

/// What the host should have, if that is known. A node that leaves the rollout keeps nothing.
fn sealed(seen: &Seen) -> Option<SealedSecrets> {
    let is_leaving =
        seen.node().and_then(|it| it.request()).is_some_and(|it| it.action == Action::Release);
    let sealed = seen.node().filter(|_| !is_leaving).and_then(|node| node.spec.secrets.clone());
    (*seen != Seen::Unknown).then(|| sealed.unwrap_or_default())
}
