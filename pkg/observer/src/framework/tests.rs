use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn config(value: Value) -> Config {
    Config(serde_json::from_value(value).unwrap())
}

fn run(observers: &[Observer], previous: Value) -> (Value, Vec<String>) {
    let observed = observe(observers, Sink::Resource, &Sources::default(), &config(previous));
    (json!(observed.config), observed.errors)
}

const SETS_A: Observer = Observer::new(&["top.a"], |_| Ok(Config::default().with("top.a", "new")));
const FAILS_B: Observer = Observer::new(&["top.b"], |_| Err("b is\nbroken".to_owned().into()));

#[test]
fn a_failure_holds_exactly_that_observers_paths() {
    let previous = json!({"top": {"a": "old", "b": "old", "c": "old"}, "stray": 1});
    let expected = json!({"top": {"a": "new", "b": "old"}});
    assert_eq!(run(&[FAILS_B, SETS_A], previous), (expected, vec!["b is broken".into()]));
}

#[test]
fn an_observer_cannot_set_what_it_does_not_own() {
    let greedy = Observer::new(&["a"], |_| Ok(config(json!({"a": 1, "b": 2}))));
    assert_eq!(run(&[greedy], json!({})), (json!({"a": 1}), vec![]));
}

#[test]
fn observers_that_disagree_are_reported_and_the_first_wins() {
    let rival = Observer::new(&["top.a"], |_| Ok(Config::default().with("top.a", "other")));
    let errors = vec!["non-deterministic config observation detected".into()];
    assert_eq!(run(&[SETS_A, rival], json!({})), (json!({"top": {"a": "new"}}), errors));
}

#[test]
fn an_empty_or_equal_value_is_no_disagreement() {
    let empty = Observer::new(&["top.a"], |_| Ok(Config::default().with("top.a", "")));
    assert_eq!(run(&[empty, SETS_A, SETS_A], json!({})), (json!({"top": {"a": "new"}}), vec![]));
}

#[test]
fn lists_are_not_joined() {
    let fragments = [config(json!({"list": [1]})), config(json!({"list": [2]}))];
    assert_eq!(Config::merged(fragments.iter()), fragments[0]);
}

#[test]
fn only_a_change_is_announced() {
    let notices = |previous| {
        let observers = [SETS_A.announced_as("Changed")];
        observe(&observers, Sink::Resource, &Sources::default(), &config(previous)).notices
    };
    let message = r#"top.a changed to "new""#.into();
    assert_eq!(notices(json!({})), [Notice { warning: false, reason: "Changed", message }]);
    assert_eq!(notices(json!({"top": {"a": "new"}})), []);
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop::sample::select(vec![json!(null), json!(5), json!(""), json!("x"), json!([1])]);
    leaf.prop_recursive(3, 16, 3, |inner| {
        prop::collection::btree_map("[abc]", inner, 0..4).prop_map(|fields| json!(fields))
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_previous_config_settles_in_one_pass(top in any_json()) {
        let (first, errors) = run(&[SETS_A, FAILS_B], json!({"top": top}));
        prop_assert_eq!(&first["top"]["a"], "new");
        prop_assert_eq!(first["top"].get("b"), top.get("b"));
        prop_assert_eq!(run(&[SETS_A, FAILS_B], first.clone()), (first, errors));
    }
}
