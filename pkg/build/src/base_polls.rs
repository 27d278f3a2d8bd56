//! Asks what each base's tag names, once for all the pools that use it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use machinist_image::{Digest, Error, Images, Remote, Settings};
use machinist_runtime::{Key, Queue};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The most that a registry's `Retry-After` can delay a poll.
const LONGEST_REQUESTED_PAUSE: Duration = Duration::from_secs(3600);

/// A tag, and the way to it. Other credentials or mirrors could give another answer.
#[derive(Clone, PartialEq)]
pub(crate) struct PollTarget {
    pub(crate) base: Remote,
    pub(crate) settings: Settings,
}

/// What one config needs of a poll.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PollRequest {
    pub(crate) interval: Duration,
    /// The digest that the config has recorded.
    pub(crate) recorded: String,
    /// When each of the newer digests reaches its minimum age.
    pub(crate) adoption_times: Vec<Timestamp>,
}

/// The outcome of one poll.
#[derive(Clone, Debug)]
pub(crate) struct PollAnswer {
    pub(crate) digest: Result<Digest, Error>,
    pub(crate) asked: Timestamp,
    pub(crate) answered: Timestamp,
}

struct Subscriber {
    request: PollRequest,
    /// When the config was first seen with the digest that it has recorded.
    since: Timestamp,
}

impl Subscriber {
    /// An answer from before the config took its digest may name an older one. Following that
    /// would undo an update.
    fn can_use(&self, answer: &PollAnswer) -> bool {
        answer.asked >= self.since
            || answer.digest.as_ref().is_ok_and(|it| it.as_str() == self.request.recorded)
    }

    /// How long after `answer` the config needs the next. `jitter` is between 0 and 1.
    fn pause_after(&self, answer: &PollAnswer, jitter: f64) -> Duration {
        if !self.can_use(answer) {
            return Duration::ZERO;
        }
        let PollRequest { interval, adoption_times, .. } = &self.request;
        let ahead = adoption_times.iter().filter(|time| **time > answer.answered);
        let waits = ahead.map(|time| time.duration_since(answer.answered).unsigned_abs());
        waits.fold(interval.saturating_add((*interval / 10).mul_f64(jitter)), Duration::min)
    }
}

type Subscribers = HashMap<Key, Subscriber>;

/// Dropping this ends its task.
struct Poll {
    target: PollTarget,
    subscribers: watch::Sender<Subscribers>,
    latest: Arc<Mutex<Option<PollAnswer>>>,
}

/// The polls that some config needs. Each answer queues those configs.
pub(crate) struct BasePolls {
    images: Images,
    queue: Queue,
    polls: Mutex<Vec<Poll>>,
}

impl BasePolls {
    pub(crate) fn new(images: Images, queue: Queue) -> Self {
        Self { images, queue, polls: Mutex::default() }
    }

    /// Replaces what a config has asked for. Gives the latest answer that the config can use.
    pub(crate) fn subscribe(
        &self,
        config: &Key,
        wanted: Option<(PollTarget, PollRequest)>,
    ) -> Option<PollAnswer> {
        let mut polls = self.polls.lock();
        polls.retain(|poll| {
            let is_wanted = wanted.as_ref().is_some_and(|(target, _)| *target == poll.target);
            poll.subscribers.send_if_modified(|all| !is_wanted && all.remove(config).is_some());
            !poll.subscribers.borrow().is_empty()
        });
        let (target, request) = wanted?;
        let mut subscriber = Subscriber { request, since: Timestamp::now() };
        let Some(poll) = polls.iter().find(|poll| poll.target == target) else {
            polls.push(self.start(target, [(config.clone(), subscriber)].into()));
            return None;
        };
        if let Some(known) = poll.subscribers.borrow().get(config)
            && known.request.recorded == subscriber.request.recorded
        {
            subscriber.since = known.since;
        }
        let answer = poll.latest.lock().clone().filter(|answer| subscriber.can_use(answer));
        poll.subscribers.send_modify(|all| drop(all.insert(config.clone(), subscriber)));
        answer
    }

    fn start(&self, target: PollTarget, subscribers: Subscribers) -> Poll {
        let (subscribers, receiver) = watch::channel(subscribers);
        let latest = Arc::<Mutex<_>>::default();
        let (images, queue) = (self.images.clone(), self.queue.clone());
        tokio::spawn(run(target.clone(), images, queue, receiver, latest.clone()));
        Poll { target, subscribers, latest }
    }
}

async fn run(
    target: PollTarget,
    images: Images,
    queue: Queue,
    mut subscribers: watch::Receiver<Subscribers>,
    latest: Arc<Mutex<Option<PollAnswer>>>,
) {
    let mut source = None;
    loop {
        let asked = Timestamp::now();
        let ask = async {
            let client = images.client(target.settings.clone())?;
            client.tag_digest(&target.base, source.as_deref()).await
        };
        let found = ask.await;
        let digest = found.map(|found| {
            source = Some(found.source);
            found.digest
        });
        let (answer, ended) =
            (PollAnswer { digest, asked, answered: Timestamp::now() }, Instant::now());
        let before = latest.lock().replace(answer.clone());
        if let Err(error) = &answer.digest
            && before.is_none_or(|before| before.digest.is_ok())
        {
            tracing::warn!(%error, "cannot check for a newer base image");
        }
        subscribers.borrow().keys().for_each(|config| queue.add(config.clone()));

        let jitter = fastrand::f64();
        loop {
            let pause = pause_after(&answer, &subscribers.borrow_and_update(), jitter);
            match timeout(pause.saturating_sub(ended.elapsed()), subscribers.changed()).await {
                Ok(Ok(())) => {}
                Ok(Err(_unwanted)) => return,
                Err(_due) => break,
            }
        }
    }
}

fn pause_after(answer: &PollAnswer, subscribers: &Subscribers, jitter: f64) -> Duration {
    let wanted = subscribers.values().map(|it| it.pause_after(answer, jitter)).min();
    let requested = answer.digest.as_ref().err().and_then(Error::retry_after).unwrap_or_default();
    wanted.unwrap_or(Duration::MAX).max(requested.min(LONGEST_REQUESTED_PAUSE)).max(SHORTEST_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn the_next_poll_comes_when_the_first_config_needs_it() {
        let [named, other] = [b"named", b"other"].map(|bytes| Digest::of(bytes));
        let answer = PollAnswer { digest: Ok(named.clone()), asked: at(100), answered: at(101) };
        let config = |interval, recorded: &Digest, since, adoptions: &[i64]| Subscriber {
            request: PollRequest {
                interval: Duration::from_secs(interval),
                recorded: recorded.to_string(),
                adoption_times: adoptions.iter().copied().map(at).collect(),
            },
            since: at(since),
        };
        for (case, configs, seconds) in [
            ("the interval and its jitter", vec![config(600, &named, 0, &[])], 660),
            ("two intervals", vec![config(600, &named, 0, &[]), config(60, &other, 0, &[])], 66),
            ("a minimum age ends", vec![config(600, &other, 0, &[50, 131, 200])], 30),
            ("a new config has the digest", vec![config(600, &named, 200, &[])], 660),
            ("a new config has another", vec![config(600, &other, 200, &[])], 1),
        ] {
            let keys = (0..).map(|number: u8| Key::cluster(number.to_string()));
            let pause = pause_after(&answer, &keys.zip(configs).collect(), 1.0);
            assert_eq!(pause.as_secs(), seconds, "{case}");
        }
        assert!(!config(600, &other, 200, &[]).can_use(&answer));
    }
}
