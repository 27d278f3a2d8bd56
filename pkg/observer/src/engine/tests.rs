use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn config(value: Value) -> Config {
    Config(serde_json::from_value(value).unwrap())
}

struct Fixed(&'static [&'static str], fn() -> Result<Config, Hold<&'static str>>);

impl Observer<()> for Fixed {
    type Error = &'static str;

    fn paths(&self) -> &[&str] {
        self.0
    }

    fn observe(&self, _: &()) -> Result<Config, Hold<&'static str>> {
        self.1()
    }
}

fn run(observers: &[Fixed], previous: Value) -> (Value, Vec<&'static str>) {
    let mut observed = observe(observers, &(), &config(previous));
    observed.errors.extend(observed.has_disagreement.then_some("disagreement"));
    (json!(observed.config), observed.errors)
}

const SETS_A: Fixed = Fixed(&["top.a"], || Ok(Config::default().with("top.a", "new")));
const FAILS_B: Fixed = Fixed(&["top.b"], || Err("broken".into()));

#[test]
fn a_failure_holds_exactly_that_observers_paths() {
    let previous = json!({"top": {"a": "old", "b": "old", "c": "old"}, "stray": 1});
    let expected = json!({"top": {"a": "new", "b": "old"}});
    assert_eq!(run(&[FAILS_B, SETS_A], previous), (expected, vec!["broken"]));
}

#[test]
fn an_observer_cannot_set_what_it_does_not_own() {
    let greedy = Fixed(&["a"], || Ok(config(json!({"a": 1, "b": 2}))));
    assert_eq!(run(&[greedy], json!({})), (json!({"a": 1}), vec![]));
}

#[test]
fn observers_that_disagree_are_reported_and_the_first_wins() {
    let rival = Fixed(&["top.a"], || Ok(Config::default().with("top.a", "other")));
    let errors = vec!["disagreement"];
    assert_eq!(run(&[SETS_A, rival], json!({})), (json!({"top": {"a": "new"}}), errors));
}

#[test]
fn an_empty_or_equal_value_is_no_disagreement() {
    let empty = Fixed(&["top.a"], || Ok(Config::default().with("top.a", "")));
    assert_eq!(run(&[empty, SETS_A, SETS_A], json!({})), (json!({"top": {"a": "new"}}), vec![]));
}

#[test]
fn lists_are_not_joined() {
    let fragments = [config(json!({"list": [1]})), config(json!({"list": [2]}))];
    assert_eq!(Config::merged(fragments.iter()), fragments[0]);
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
