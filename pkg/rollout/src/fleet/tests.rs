use std::collections::HashMap;

use machinist_runtime::Key;
use serde_json::{Value, from_value, json};

use super::choice::Choice;
use super::*;
use crate::drain::Demand;
use crate::fixtures::{self, LATER, LONG_AGO, image, merged, now};

/// The choice among the staged nodes `a` to `d`. `settings` edits both pools and has
/// the disruptions that the one budget has `allowed`. A node's edits may give it `pods` of that budget.
fn choice(settings: &Value, nodes: [&Value; 4], fresh_from: Timestamp) -> Choice {
    let (mut fleet, mut surveys) = (Fleet::default(), HashMap::new());
    let mut settings = settings.clone();
    if settings["rollout"].is_null() {
        settings["rollout"] = json!({"canary": {"nodes": 0}});
    }
    for pool in ["worker", "other"] {
        fleet.set_pool(pool, Some(fixtures::pool(pool, &settings)));
    }
    for (name, edits) in ["a", "b", "c", "d"].into_iter().zip(nodes) {
        let all =
            merged(&[&fixtures::staged(name, edits["in"].as_str().unwrap_or("worker")), edits]);
        fleet.set_node(name, from_value(all["node"].clone()).unwrap());
        fleet.set_object(name, from_value(all["object"].clone()).unwrap());
        let pods = all["pods"].as_i64().map(|count| (Key::default(), count as i32));
        let demand =
            Demand { pods: pods.into_iter().collect(), has_refused_pod: all["bare"] == true };
        surveys.insert(name.to_owned(), Survey { demand, at: now() });
    }
    choose(
        &fleet,
        &Surroundings {
            surveys: &surveys,
            fresh_from,
            valid_from: now(),
            allowed: &|_| settings["allowed"].as_i64().unwrap_or(0) as i32,
            is_superseded: &|_| settings["superseded"] == true,
            now: now(),
        },
    )
}

/// The nodes that get a slot, with canaries in capitals.
fn chosen(settings: &Value, nodes: [&Value; 4]) -> String {
    let choice = choice(settings, nodes, now());
    assert!(choice.unsurveyed.is_empty());
    let name =
        |(name, grant): (String, Grant)| if grant.is_canary { name.to_uppercase() } else { name };
    choice.grants.into_iter().map(name).collect()
}

fn limit(limit: Value) -> Value {
    json!({"pool": {"maxUnavailable": limit}})
}

fn label(key: &str, value: &str) -> Value {
    json!({"node": {"metadata": {"labels": {key: value}}}})
}

fn holding() -> Value {
    json!({"object": {"spec": {"step": "Draining", "slot": {"id": 1, "isHeld": true, "cordons": true}}}})
}

#[test]
fn every_unavailable_node_counts() {
    let (n, two, all) = (&json!({}), &limit(json!(2)), &limit(json!("100%")));
    let cordoned = &json!({"node": {"spec": {"unschedulable": true}}});
    let down = &json!({"node": {"status": {"conditions": []}}});
    let condition = |type_| {
        let conditions = ["Ready", type_].map(|type_| json!({"type": type_, "status": "True"}));
        json!({"node": {"status": {"conditions": conditions}}})
    };
    let foreign = &merged(&[down, &label("bootc.dev/managed", "")]);
    let master = &label("node-role.kubernetes.io/control-plane", "");
    let other_master = |more: &Value| merged(&[master, &json!({"in": "other"}), more]);
    let broken = &merged(&[
        down,
        &json!({"object": {
            "spec": {"isReturning": true, "target": image("old"), "failure": {"image": image("new")}},
            "status": {"booted": image("new")},
        }}),
    ]);
    let canaries = |nodes| merged(&[all, &json!({"rollout": {"canary": {"nodes": nodes}}})]);
    let on_trial =
        &merged(&[&holding(), &json!({"object": {"spec": {"slot": {"isCanary": true}}}})]);
    for (settings, nodes, expected) in [
        (n, [n, n, n, n], "a"),
        (two, [n, n, n, n], "ab"),
        (&limit(json!("74%")), [n, n, n, n], "ab"),
        (&limit(json!("1%")), [n, n, n, n], "a"),
        (&limit(json!(0)), [n, n, n, n], "a"),
        (&limit(json!("many")), [n, n, n, n], ""),
        (&limit(json!(-1)), [n, n, n, n], ""),
        (&json!({"pool": {"paused": true}}), [n, n, n, n], ""),
        (&json!({"superseded": true}), [n, n, n, n], ""),
        (&json!({"pool": {"nodeSelector": {"matchLabels": null}}}), [n, n, n, n], ""),
        (two, [n, n, n, &holding()], "a"),
        (two, [down, n, n, n], "b"),
        (n, [n, n, n, foreign], ""),
        (n, [n, n, n, &condition("DiskPressure")], "d"),
        (n, [n, n, n, &condition("NetworkUnavailable")], ""),
        (two, [n, n, n, cordoned], "da"),
        (n, [n, n, cordoned, cordoned], ""),
        (n, [n, down, broken, broken], "c"),
        (all, [master, master, n, &other_master(n)], "dc"),
        (all, [master, n, n, &other_master(down)], "bc"),
        (all, [master, n, n, &other_master(&holding())], "bc"),
        (&canaries(2), [n, n, n, n], "AB"),
        (&canaries(2), [n, n, n, on_trial], "A"),
        (&canaries(1), [n, n, n, on_trial], ""),
    ] {
        assert_eq!(chosen(settings, nodes), expected, "{settings} {nodes:?}");
    }
}

#[test]
fn nodes_go_by_their_budgets_then_zone_then_age() {
    let (n, all) = (&json!({}), &limit(json!(4)));
    let zone = |zone| label("topology.kubernetes.io/zone", zone);
    let oldest = &json!({"node": {"metadata": {"creationTimestamp": LONG_AGO}}});
    let allowed = |allowed| merged(&[all, &json!({"allowed": allowed})]);
    let (one, two, bare) = (&json!({"pods": 1}), &json!({"pods": 2}), &json!({"bare": true}));
    let done = &json!({"object": {"spec": {"request": null}, "status": {"booted": image("new")}}});
    let pulling = &json!({"object": {"status": {"attempt": null}}});
    let gave_way = &json!({"pods": 1, "object": {"spec": {"backoff": {"cause": {"reason": "DrainBlocked"}, "until": LONG_AGO}}}});
    let live = &json!({"pods": 1, "object": {"status": {"attempt": {"plan": {"isLive": true}}}}});
    for (settings, nodes, expected) in [
        (all, [n, oldest, &zone("y"), &zone("x")], "dcba"),
        (n, [one, bare, n, n], "c"),
        (&allowed(1), [one, one, n, one], "ac"),
        (&allowed(3), [two, two, one, one], "ac"),
        (&allowed(1), [one, n, done, &merged(&[&holding(), one])], "b"),
        (&allowed(1), [one, done, done, &merged(&[&holding(), one, &json!({"in": "other"})])], ""),
        (&allowed(1), [bare, two, done, pulling], "b"),
        (&allowed(0), [one, one, done, done], "a"),
        (&allowed(0), [one, done, done, pulling], ""),
        (&allowed(0), [gave_way, done, done, done], ""),
        (&allowed(1), [gave_way, n, done, done], "ba"),
        (&allowed(0), [live, live, done, done], "ab"),
    ] {
        assert_eq!(chosen(settings, nodes), expected, "{settings} {nodes:?}");
    }
}

#[test]
fn only_nodes_that_their_budgets_could_bear_together_are_surveyed_again() {
    let (one, none) = (&json!({"pods": 1}), &json!({}));
    let settings = merged(&[&limit(json!(4)), &json!({"allowed": 1})]);
    let choice = choice(&settings, [one, one, none, one], LATER.parse().unwrap());
    assert_eq!(choice.unsurveyed, ["a", "c"]);
}
