use serde_json::json;
use tokio::time::advance;

use super::*;

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn lease(version: u32, spec: serde_json::Value) -> Lease {
    serde_json::from_value(
        json!({"metadata": {"resourceVersion": version.to_string()}, "spec": spec}),
    )
    .unwrap()
}

fn wait(observed: &ObservedLease) -> Duration {
    observed.free_at() - Instant::now()
}

#[tokio::test(start_paused = true)]
async fn expiry_counts_from_the_last_change_seen_whatever_the_lease_says_the_time_is() {
    for renewed in ["1999-01-01T00:00:00.000000Z", "2999-01-01T00:00:00.000000Z"] {
        let spec =
            json!({"holderIdentity": "other", "leaseDurationSeconds": 30, "renewTime": renewed});
        let mut observed = ObservedLease::new(secs(15));
        observed.see(Some(&lease(1, spec.clone())));
        advance(secs(20)).await;
        observed.see(Some(&lease(1, spec.clone())));
        assert_eq!(wait(&observed), secs(10));
        observed.see(Some(&lease(2, spec)));
        assert_eq!(wait(&observed), secs(30));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_without_a_holder_is_free_and_one_without_a_duration_has_ours() {
    for (spec, expected) in [
        (json!({}), 0),
        (json!({"holderIdentity": "", "leaseDurationSeconds": 30}), 0),
        (json!({"holderIdentity": "other"}), 15),
    ] {
        let mut observed = ObservedLease::new(secs(15));
        observed.see(Some(&lease(1, spec)));
        assert_eq!(wait(&observed), secs(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_vanishes_is_held_for_one_more_duration() {
    let mut observed = ObservedLease::new(secs(15));
    observed.see(None);
    assert!(observed.is_free(), "none was ever seen");

    observed.see(Some(&lease(1, json!({"holderIdentity": "other", "leaseDurationSeconds": 30}))));
    // The holder may have gone on renewing all this time, unseen.
    advance(secs(100)).await;
    observed.see(None);
    advance(secs(10)).await;
    observed.see(None);
    assert_eq!(wait(&observed), secs(20));
}

#[tokio::test(start_paused = true)]
async fn a_term_that_has_lapsed_never_resumes() {
    let leadership = Leadership::new();
    assert!(leadership.guard(async {}).await.is_err());
    assert!(leadership.hold_until(Instant::now() + secs(10)));
    advance(secs(9)).await;
    assert!(leadership.hold_until(Instant::now() + secs(10)));
    advance(secs(10)).await;
    assert!(!leadership.is_leading());
    assert!(!leadership.hold_until(Instant::now() + secs(10)));
}

#[tokio::test(start_paused = true)]
async fn guarded_work_that_is_due_after_a_freeze_does_not_run() {
    let leadership = Leadership::new();
    leadership.hold_until(Instant::now() + secs(10));
    let (outcome, ()) = tokio::join!(leadership.guard(sleep(secs(1))), advance(secs(60)));
    assert!(outcome.is_err());
}

#[test]
fn timing_that_would_allow_two_leaders_is_refused() {
    for (lease_duration, renew_deadline, retry_period, valid) in [
        (15, 10, 2, true),
        (137, 107, 26, true),
        (10, 10, 2, false),
        (15, 6, 5, false),
        (15, 10, 0, false),
    ] {
        let options = ElectionOptions {
            lease: Key::default(),
            lease_duration: secs(lease_duration),
            renew_deadline: secs(renew_deadline),
            retry_period: secs(retry_period),
        };
        assert_eq!(options.validate().is_ok(), valid, "{options:?}");
    }
}
