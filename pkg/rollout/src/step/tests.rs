use serde_json::{Value, from_value, json};

use super::*;
use crate::fixtures::{self, LATER, LONG_AGO, image, merged, now};

fn decide(edits: &[&Value]) -> Next {
    let staged = fixtures::staged("a", "worker");
    let all = merged(&[&[&staged], edits].concat());
    let pool = fixtures::pool("worker", &all);
    let grant: Option<Grant> = from_value(all["grant"].clone()).unwrap();
    let pods = Pods {
        all: from_value::<Option<_>>(all["pods"].clone()).unwrap().unwrap_or_default(),
        remaining: from_value(all["remaining"].clone()).unwrap(),
    };
    next(Situation {
        node: &from_value(all["node"].clone()).unwrap(),
        object: &from_value(all["object"].clone()).unwrap(),
        rollout: pool.rollout.as_deref().filter(|_| all["leaves"] != true),
        progress: Progress { is_halted: all["halted"] == true, is_proved: true },
        grant: grant.as_ref(),
        has_turn: all["turn"] == true,
        pods: Some(&pods),
        now: now(),
        watching_since: if all["restarted"] == true { now() } else { LONG_AGO.parse().unwrap() },
    })
}

/// The step, the request, the target's digest, the slot and the reason that come next.
fn next_of(edits: &[&Value]) -> String {
    let Next { spec, has_left, .. } = decide(edits);
    let slot =
        spec.slot.filter(|it| it.is_held).map(|it| if it.cordons { "cordon" } else { "slot" });
    let words = [
        Some(format!("{:?}", spec.step)),
        action(&spec).map(|action| format!("{action:?}")),
        spec.target.as_ref().map(|target| crate::words::short(target).to_owned()),
        slot.map(Into::into),
        spec.waiting_for.map(|cause| cause.reason),
        spec.failure.map(|failure| format!("({})", failure.cause.reason)),
    ];
    if has_left { "gone".into() } else { Vec::from_iter(words.into_iter().flatten()).join(" ") }
}

fn check(cases: &[(&[&Value], &str)]) {
    for (edits, expected) in cases {
        assert_eq!(next_of(edits), *expected, "{edits:?}");
    }
}

fn spec(spec: Value) -> Value {
    json!({"object": {"spec": spec}})
}

fn status(status: Value) -> Value {
    json!({"object": {"status": status}})
}

/// A node that holds a slot and is cordoned, at a step with this request and the agent's answer.
fn at(step: &str, action: &str, state: &str) -> Value {
    let slot = json!({"id": 5, "isHeld": true, "cordons": true});
    let metadata = json!({"annotations": {machinist_api::keys::SLOT: "5 cordoned"}});
    merged(&[
        &json!({"node": {"metadata": metadata, "spec": {"unschedulable": true}}}),
        &spec(
            json!({"step": step, "request": {"action": action}, "slot": slot, "deadline": LATER}),
        ),
        &status(json!({"attempt": {"action": action, "state": state}})),
    ])
}

fn not_ready() -> Value {
    json!({"node": {"status": {"conditions": []}}})
}

#[test]
fn up_to_the_reboot() {
    let idle = spec(json!({"step": "Idle", "request": null, "target": null}));
    let grant = json!({"grant": {"id": now().as_millisecond(), "image": "new"}});
    let (paused, halted) = (json!({"pool": {"paused": true}}), json!({"halted": true}));
    let closed = json!({"rollout": {"windows": [{"start": "01:00", "end": "02:00"}]}});
    let live = merged(&[
        &status(json!({"attempt": {"plan": {"isLive": true}}})),
        &json!({"grant": {"isLive": true}}),
    ]);
    let newer = json!({"record": {"target": image("newer")}});
    let child = json!({"record": {"target": {"manifests": ["sha256:old"]}}});
    let failed = status(json!({"attempt": {"state": "Failed", "failure": {"reason": "Pull"}}}));
    let (draining, old) =
        (at("Draining", "Prepare", "Succeeded"), spec(json!({"since": LONG_AGO})));
    let blocked = json!({"remaining": {"reason": "DrainBlocked"}});
    check(&[
        (&[&idle], "Idle new StagingTurn"),
        (&[&idle, &json!({"turn": true})], "Staging Prepare new Pulling"),
        (&[&idle, &json!({"turn": true}), &paused], "Idle new Paused"),
        (&[&idle, &not_ready()], "Idle new NodeNotReady"),
        (
            &[
                &idle,
                &child,
                &status(json!({"booted": {"reference": "os:1", "digest": "sha256:old"}})),
            ],
            "Idle new",
        ),
        (&[&idle, &json!({"object": {"status": null}}), &old], "Idle AgentMissing"),
        (&[&failed], "Idle new Pull"),
        (&[], "Staged Prepare new Slot"),
        (&[&grant], "Draining Prepare new cordon Evicting"),
        (&[&grant, &json!({"grant": {"isAlone": true}})], "Draining Prepare new slot Evicting"),
        (&[&grant, &json!({"grant": {"id": 1}})], "Staged Prepare new Slot"),
        (&[&grant, &json!({"grant": {"image": "old"}})], "Staged Prepare new Slot"),
        (&[&grant, &paused], "Staged Prepare new Paused"),
        (&[&grant, &halted], "Staged Prepare new Halted"),
        (&[&grant, &closed], "Staged Prepare new OutsideWindow"),
        (&[&grant, &newer], "Idle newer StagingTurn"),
        (&[&grant, &live, &closed], "ApplyingLive ApplyLive new slot Applying"),
        (&[&grant, &live, &paused], "Staged Prepare new Paused"),
        (&[&draining], "Rebooting Reboot new cordon Rebooting"),
        (&[&draining, &paused, &closed], "Rebooting Reboot new cordon Rebooting"),
        (&[&draining, &json!({"node": {"spec": null}})], "Draining Prepare new cordon"),
        (&[&draining, &blocked], "Draining Prepare new cordon DrainBlocked"),
        (&[&draining, &blocked, &old], "Idle new DrainBlocked"),
        (&[&draining, &newer], "Idle newer StagingTurn"),
        (&[&draining, &halted], "Idle new Halted"),
        (&[&draining, &json!({"leaves": true})], "Idle Release new Leaving"),
    ]);
}

#[test]
fn from_the_reboot_on() {
    let rebooting = at("Rebooting", "Reboot", "Running");
    let booted = status(json!({"booted": image("new"), "attempt": {"state": "Succeeded"}}));
    let stale_ready = status(json!({"bootID": "2"}));
    let (late, leaves) = (spec(json!({"deadline": LONG_AGO})), json!({"leaves": true}));
    let failed = status(json!({"attempt": {"state": "Failed", "failure": {"reason": "Why"}}}));
    let at_fault = status(json!({"attempt": {"isImageAtFault": true}}));
    let third =
        spec(json!({"baseline": {"bootID": "0"}, "backoff": {"attempts": 2, "until": LONG_AGO}}));
    let overdue = spec(json!({"step": "Failed", "waitingFor": {"reason": "NodeNotReturned"}}));
    let restored = spec(json!({"writtenFor": "another"}));
    let newer = json!({"record": {"target": image("newer")}});
    let uncordoned = json!({"node": {"spec": null}});
    check(&[
        (&[&rebooting, &booted], "Verifying Verify new cordon Gate"),
        (&[&rebooting, &booted, &stale_ready], "Rebooting Reboot new cordon Gate"),
        (
            &[&rebooting, &booted, &not_ready(), &late],
            "RollingBack Prepare old cordon Pulling (GateTimedOut)",
        ),
        (&[&rebooting, &late], "Failed Reboot new cordon NodeNotReturned"),
        (
            &[&rebooting, &late, &json!({"restarted": true})],
            "Rebooting Reboot new cordon Rebooting",
        ),
        (&[&rebooting, &late, &overdue, &booted, &stale_ready], "Rebooting Reboot new cordon Gate"),
        (&[&rebooting, &overdue, &json!({"record": {"round": 1}})], "Idle new StagingTurn"),
        (&[&rebooting, &overdue, &uncordoned], "Failed Cancel new cordon NodeNotReturned"),
        (&[&rebooting, &failed], "Idle new Why"),
        (&[&rebooting, &failed, &third], "Failed new Why"),
        (&[&rebooting, &failed, &at_fault], "Failed Why (Why)"),
        (&[&rebooting, &newer], "Rebooting Cancel new cordon Cancelling"),
        (&[&rebooting, &uncordoned], "Rebooting Cancel new cordon Cancelling"),
        (&[&rebooting, &restored], "Rebooting Cancel new cordon Cancelling"),
        (
            &[&rebooting, &restored, &json!({"node": {"metadata": {"annotations": null}}})],
            "Idle new",
        ),
        (&[&at("Rebooting", "Cancel", "Succeeded"), &newer], "Idle newer StagingTurn"),
        (&[&at("Rebooting", "Cancel", "Succeeded"), &booted], "Verifying Verify new cordon Gate"),
        (&[&rebooting, &leaves], "Idle Release new cordon Leaving"),
        (&[&at("Idle", "Release", "Succeeded")], "gone"),
        (&[&at("Idle", "Release", "Running"), &late], "gone"),
    ]);
}

#[test]
fn the_gate_and_the_soak() {
    let health = |health| status(json!({"health": health}));
    let back = merged(&[
        &at("Verifying", "Verify", "Succeeded"),
        &status(json!({"booted": image("new"), "health": {"isStarted": true}})),
    ]);
    let (canary, late) =
        (spec(json!({"slot": {"isCanary": true}})), spec(json!({"deadline": LONG_AGO})));
    let soaking = spec(
        json!({"step": "Soaking", "slot": {"isHeld": false, "cordons": false, "isCanary": true}}),
    );
    let unit = health(json!({"newlyFailedUnits": ["a.service"]}));
    let daemon = |ready| {
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": true});
        let container = json!({"containerID": "c1", "state": {"running": {}}});
        let status = json!({"conditions": [{"type": "Ready", "status": ready}], "containerStatuses": [container]});
        json!({"pods": [{"metadata": {"namespace": "n", "ownerReferences": [owner]}, "status": status}]})
    };
    let baseline = |baseline| spec(json!({"baseline": baseline}));
    let bad = json!({"record": {"bad": [{"image": image("new")}]}});
    let (homeless, good) =
        (spec(json!({"previous": null})), json!({"record": {"lastGood": image("good")}}));
    let returning = merged(&[
        &bad,
        &spec(json!({"isReturning": true, "target": image("old")})),
        &status(json!({"booted": image("old")})),
    ]);
    let backoff = spec(json!({"backoff": {"attempts": 1, "until": LONG_AGO}}));
    check(&[
        (&[&back], "Idle new"),
        (&[&back, &canary], "Soaking Verify new Soak"),
        (&[&back, &soaking, &spec(json!({"since": LONG_AGO}))], "Idle new"),
        (&[&back, &soaking, &not_ready()], "Verifying Verify new Gate"),
        (&[&back, &soaking, &unit], "RollingBack old StagingTurn (UnitFailed)"),
        (&[&back, &unit], "RollingBack Prepare old cordon Pulling (UnitFailed)"),
        (&[&back, &unit, &homeless, &good], "RollingBack Prepare good cordon Pulling (UnitFailed)"),
        (&[&back, &unit, &homeless], "Failed new UnitFailed (UnitFailed)"),
        (
            &[&back, &health(json!({"missingKernelArguments": ["a"]})), &homeless],
            "Failed new KernelArgumentsMissing (KernelArgumentsMissing)",
        ),
        (&[&back, &health(json!({"isStarted": false}))], "Verifying Verify new cordon Gate"),
        (
            &[&back, &status(json!({"attempt": {"id": "0"}})), &late],
            "Failed Verify new cordon NodeNotReturned",
        ),
        (&[&back, &daemon("True")], "Idle new"),
        (&[&back, &daemon("False")], "Verifying Verify new cordon Gate"),
        (
            &[&back, &daemon("False"), &late],
            "RollingBack Prepare old cordon Pulling (GateTimedOut)",
        ),
        (&[&back, &daemon("False"), &baseline(json!({"unreadyDaemonSets": ["n/d"]}))], "Idle new"),
        (
            &[&back, &daemon("True"), &baseline(json!({"bootID": "0", "containers": ["c1"]}))],
            "Verifying Verify new cordon Gate",
        ),
        (&[&back, &bad], "RollingBack Prepare old cordon Pulling"),
        (&[&back, &bad, &homeless, &backoff], "Failed new NoWayBack"),
        (&[&back, &returning], "Idle old"),
        (&[&back, &returning, &unit], "Failed old UnitFailed"),
    ]);
}

#[test]
fn a_live_change_that_is_lost_during_a_halt_is_applied_again() {
    let bad = json!({"record": {"bad": [{"image": image("new")}]}});
    let earlier = spec(json!({"previous": image("live")}));
    let live = merged(&[
        &earlier,
        &spec(json!({"previousBooted": "sha256:old"})),
        &status(json!({"booted": {"digest": "sha256:old"}})),
    ]);
    let idle = spec(json!({"step": "Idle", "request": null, "target": null}));
    let applied = status(json!({"applied": image("live")}));
    let left = decide(&[&idle, &live, &applied, &spec(json!({"previousBooted": null}))]).spec;
    assert_eq!(left.previous_booted.unwrap(), "sha256:old");
    let rolled_back = merged(&[
        &at("Rebooting", "Reboot", "Failed"),
        &status(json!({"attempt": {"isImageAtFault": true, "failure": {"reason": "Timer"}}})),
    ]);
    check(&[
        (&[&rolled_back, &live], "RollingBack Prepare live cordon Pulling (Timer)"),
        (&[&idle, &bad, &live], "RollingBack live StagingTurn"),
        (&[&idle, &bad, &live, &applied], "Idle"),
        (&[&idle, &bad], "Idle"),
        // It was on trial for the image that it runs when the bad one came.
        (&[&idle, &bad, &earlier], "Idle"),
        // It has passed with a later image, and never had the bad one as its target.
        (&[&idle, &bad, &live, &spec(json!({"target": image("old")}))], "Idle old"),
    ]);
}

#[test]
fn a_node_that_leaves_in_its_reboot_is_kept_until_its_timer_has_fired() {
    let timer = spec(json!({"request": {"rollBackAfter": "1h"}}));
    let next = decide(&[&at("Rebooting", "Reboot", "Running"), &timer, &json!({"leaves": true})]);
    assert_eq!(json!(next.spec.deadline), "2026-01-02T01:00:00Z");
}

#[test]
fn a_canary_that_cannot_try_again_makes_way_for_another() {
    let canary = spec(json!({"slot": {"id": 5, "isCanary": true}}));
    let idle = spec(json!({"step": "Idle", "request": null}));
    let staging = spec(json!({"step": "Staging", "since": LONG_AGO}));
    let silent = status(json!({"attempt": null}));
    for (edits, stays) in [
        (&[&canary][..], true),
        (&[&canary, &idle], true),
        (&[&canary, &not_ready()], false),
        (&[&canary, &idle, &not_ready()], false),
        (&[&canary, &staging, &silent], false),
    ] {
        assert_eq!(decide(edits).spec.slot.unwrap().is_canary, stays, "{edits:?}");
    }
}

#[test]
fn what_an_agent_says_is_cut_short() {
    let long = "é".repeat(100_000);
    let failure = json!({"reason": long, "message": long});
    let attempt =
        json!({"attempt": {"state": "Failed", "failure": failure, "isImageAtFault": true}});
    let next = decide(&[&at("Rebooting", "Reboot", "Running"), &status(attempt)]);
    assert!(next.spec.failure.is_some() && json!(next.spec).to_string().len() < 4000);
}
