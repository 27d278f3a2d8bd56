use std::collections::HashSet;

use futures::FutureExt;
use proptest::prelude::*;
use tokio::time::{advance, sleep};

use super::*;

fn queue() -> Queue {
    Queue::new("test", &Metrics::new().unwrap())
}

fn key(name: impl ToString) -> Key {
    Key::cluster(name.to_string())
}

fn drain(queue: &Queue) -> Vec<String> {
    let next = || {
        let work = queue.next().now_or_never()?;
        let name = work.key.name.clone();
        work.done();
        Some(name)
    };
    std::iter::from_fn(next).collect()
}

async fn time_to_next(queue: &Queue) -> u128 {
    let began = Instant::now();
    queue.next().await.done();
    began.elapsed().as_millis()
}

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

#[tokio::test(start_paused = true)]
async fn keys_come_once_each_in_order() {
    let queue = queue();
    ["b", "a", "b", "c", "a"].into_iter().for_each(|name| queue.add(key(name)));
    assert_eq!(drain(&queue), ["b", "a", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_key_added_while_it_runs_runs_once_more_afterwards() {
    let queue = queue();
    queue.add(key("a"));
    let work = queue.next().await;
    queue.add(key("a"));
    queue.add(key("a"));
    assert!(drain(&queue).is_empty());
    work.done();
    assert_eq!(drain(&queue), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn work_that_is_cut_short_is_not_lost() {
    let queue = queue();
    queue.add(key("a"));
    drop(queue.next().await);
    assert_eq!(drain(&queue), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn the_earlier_of_two_delays_wins() {
    let queue = queue();
    [ms(500), ms(100), Duration::MAX]
        .into_iter()
        .for_each(|delay| queue.add_after(key("a"), delay));
    assert_eq!(time_to_next(&queue).await, 100);
    advance(ms(1000)).await;
    assert!(drain(&queue).is_empty());
}

#[tokio::test(start_paused = true)]
async fn retries_double_up_to_a_limit_and_an_edit_ignores_them() {
    let queue = queue();
    let mut delays = Vec::new();
    for _ in 0..70 {
        queue.add_rate_limited(key("a"));
        delays.push(time_to_next(&queue).await);
    }
    assert_eq!(
        (&delays[..4], delays[17], delays[18], delays[69]),
        (&[5, 10, 20, 40][..], 655_360, 1_000_000, 1_000_000)
    );

    queue.add(key("a"));
    assert_eq!(time_to_next(&queue).await, 0);
    queue.forget(&key("a"));
    queue.add_rate_limited(key("a"));
    assert_eq!(time_to_next(&queue).await, 5);
}

#[tokio::test(start_paused = true)]
async fn after_a_burst_of_100_retries_come_ten_a_second() {
    let queue = queue();
    (0..130).for_each(|name| queue.add_rate_limited(key(name)));
    advance(ms(5)).await;
    assert_eq!(drain(&queue).len(), 100);
    advance(ms(1000)).await;
    assert_eq!(drain(&queue).len(), 10);
}

#[tokio::test(start_paused = true)]
async fn quiet_is_awaited_but_not_for_ever() {
    let queue = queue();
    let edit = async |times| {
        for _ in 0..times {
            queue.add_when_quiet(key("a"), ms(100), ms(2000));
            sleep(ms(60)).await;
        }
    };
    assert_eq!(tokio::join!(edit(3), time_to_next(&queue)).1, 220);
    assert_eq!(tokio::join!(edit(50), time_to_next(&queue)).1, 2000);
}

#[tokio::test(start_paused = true)]
async fn edits_pass_ten_thousand_resyncs_and_nothing_starves() {
    let queue = queue();
    (0..10_000).for_each(|name| queue.add_with(key(name), Priority::Resync));
    queue.add(key(9_999));
    assert_eq!(
        queue.next().await.key,
        key(9_999),
        "an edit promotes a key that waits for its resync"
    );

    let mut resyncs = 0;
    for _ in 0..1000 {
        queue.add(key("edited"));
        let work = queue.next().await;
        resyncs += usize::from(work.priority == Priority::Resync);
        work.done();
    }
    assert_eq!(resyncs, 100);
}

#[tokio::test(start_paused = true)]
async fn metrics_show_waiting_and_running_work() {
    let metrics = Metrics::new().unwrap();
    let queue = Queue::new("q", &metrics);
    ["a", "b", "b"].into_iter().for_each(|name| queue.add(key(name)));
    queue.add_with(key("c"), Priority::Resync);
    let _running = queue.next().await;
    advance(ms(3000)).await;
    let text = metrics.encode().unwrap();
    for line in [
        r#"workqueue_adds_total{controller="q",name="q"} 3"#,
        r#"workqueue_depth{controller="q",name="q",priority="0"} 1"#,
        r#"workqueue_depth{controller="q",name="q",priority="-100"} 1"#,
        r#"workqueue_longest_running_processor_seconds{controller="q",name="q"} 3"#,
    ] {
        assert!(text.lines().any(|found| found == line), "{line} is not in:\n{text}");
    }
}

proptest! {
    #![proptest_config(crate::tests::seeded())]

    #[test]
    fn no_key_runs_twice_at_once_and_every_add_is_followed_by_a_run(
        steps in prop::collection::vec((0..6u8, 0..4u8), 0..100),
    ) {
        let (mut schedule, mut now) = (Schedule::default(), Instant::now());
        let (mut running, mut owed) = (HashSet::new(), HashSet::new());
        let wind_down = (0..3).flat_map(|_| (0..4).flat_map(|name| [(5, name), (4, name)]));
        for (step, name) in steps.into_iter().chain(wind_down) {
            now += ms(10);
            match step {
                0 => schedule.add(key(name), Priority::Edit, now),
                1 => schedule.add(key(name), Priority::Resync, now),
                2 => schedule.add_at(key(name), Priority::Edit, now + ms(25), now),
                3 => schedule.add_when_quiet(key(name), ms(15), ms(30), now),
                4 => if let Some(started) = schedule.start_next(now) {
                    owed.remove(&started.key);
                    prop_assert!(running.insert(started.key));
                },
                _ => if running.remove(&key(name)) {
                    schedule.finish(&key(name));
                },
            }
            if step < 4 {
                owed.insert(key(name));
            }
        }
        prop_assert_eq!(owed, HashSet::new());
    }
}
