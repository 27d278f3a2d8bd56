use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::core::ApiResource;
use parking_lot::Mutex;
use proptest::prelude::*;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

pub(crate) use super::feed::Feed;
use super::*;

/// An informer, and the end at which its watch would feed it.
pub(crate) fn informer() -> (Informer<ConfigMap>, Feed) {
    let informer = Informer::new(CacheStatus::new("configmaps", Locality::Local));
    (informer.clone(), Feed::new(informer, ApiResource::erase::<ConfigMap>(&())))
}

/// A `value` that is not a string does not decode.
pub(crate) fn object(name: &str, uid: u32, version: u32, value: impl Into<Value>) -> Box<RawValue> {
    let metadata =
        json!({"name": name, "uid": uid.to_string(), "resourceVersion": version.to_string()});
    to_raw_value(&json!({"metadata": metadata, "data": {"value": value.into()}})).unwrap()
}

pub(crate) fn list(feed: &mut Feed, objects: &[Box<RawValue>]) {
    feed.begin_list();
    objects.iter().for_each(|object| feed.listed(object));
    feed.end_list("1");
}

pub(crate) fn value(object: &ConfigMap) -> String {
    object.data.as_ref().unwrap()["value"].clone()
}

fn record(informer: &Informer<ConfigMap>) -> (impl Fn() -> Vec<String> + use<>, Subscription) {
    let events = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&events);
    let show = |object: &ConfigMap| format!("{}={}", object.name_any(), value(object));
    let subscription = informer.subscribe(move |event| {
        seen.lock().push(match event {
            Event::Existing(object) => format!("existing {}", show(object)),
            Event::Added(object) => format!("added {}", show(object)),
            Event::Updated { old, new } => format!("updated {} {}", show(old), show(new)),
            Event::Resynced(object) => format!("resynced {}", show(object)),
            Event::Deleted(object) => format!("deleted {}", show(object)),
            Event::Undecodable { object, .. } => {
                format!("undecodable {}", Key::from(&*object.metadata))
            }
        });
    });
    (move || std::mem::take(&mut *events.lock()), subscription)
}

#[test]
fn a_relist_reports_only_what_changed_unseen() {
    let (informer, mut feed) = informer();
    let (events, _subscription) = record(&informer);
    let same = || object("same", 1, 1, "a");
    list(
        &mut feed,
        &[
            same(),
            object("edited", 2, 1, "a"),
            object("gone", 3, 1, "a"),
            object("remade", 4, 1, "a"),
        ],
    );
    assert_eq!(
        events(),
        ["existing edited=a", "existing gone=a", "existing remade=a", "existing same=a"]
    );

    list(
        &mut feed,
        &[
            same(),
            object("edited", 2, 2, "b"),
            object("remade", 5, 3, "b"),
            object("new", 6, 4, "b"),
        ],
    );
    assert_eq!(
        events(),
        [
            "deleted gone=a",
            "updated edited=a edited=b",
            "added new=b",
            "deleted remade=a",
            "added remade=b"
        ]
    );
}

#[test]
fn an_unfinished_list_leaves_no_trace() {
    let (informer, mut feed) = informer();
    feed.begin_list();
    feed.listed(&object("ghost", 1, 1, "a"));
    assert_eq!((informer.state(), informer.list().len()), (CacheState::Pending, 0));
    list(&mut feed, &[]);
    assert_eq!((informer.state(), informer.list().len()), (CacheState::Synced, 0));
}

#[test]
fn a_late_handler_sees_every_object_until_it_is_dropped() {
    let (informer, mut feed) = informer();
    list(&mut feed, &[object("a", 1, 1, "x")]);
    let (events, subscription) = record(&informer);
    feed.changed(&object("b", 2, 2, "y"), "2");
    drop(subscription);
    feed.changed(&object("c", 3, 3, "z"), "3");
    assert_eq!(events(), ["existing a=x", "added b=y"]);
}

#[test]
fn a_follower_wakes_for_its_own_object_for_a_list_and_for_a_new_refusal() {
    let (informer, mut feed) = informer();
    let wakes = Arc::new(Mutex::new(0));
    let counted = Arc::clone(&wakes);
    let is_fourth = |_: &ObjectMeta, new: &ObjectMeta| new.resource_version.as_deref() == Some("4");
    let subscription = informer.follow(Key::cluster("a"), is_fourth, move || *counted.lock() += 1);
    let refuse = |feed: &mut Feed| feed.failed("forbidden", Some(Box::default()));
    type Step<'a> = &'a dyn Fn(&mut Feed);
    let steps: [(Step, u32); 9] = [
        (&|feed| list(feed, &[object("a", 1, 1, "x")]), 1),
        (&|feed| feed.changed(&object("b", 2, 2, "x"), "2"), 0),
        (&|feed| feed.changed(&object("a", 1, 3, "x"), "3"), 0),
        (&|feed| feed.changed(&object("a", 1, 4, "x"), "4"), 1),
        (&|feed| feed.deleted(&object("a", 1, 5, "x"), "5"), 1),
        (&|feed| feed.failed("connection reset", None), 0),
        (&refuse, 1),
        (&refuse, 0),
        (&|feed| list(feed, &[]), 1),
    ];
    for (index, (step, expected)) in steps.into_iter().enumerate() {
        step(&mut feed);
        assert_eq!(std::mem::take(&mut *wakes.lock()), expected, "step {index}");
    }
    drop(subscription);
    feed.changed(&object("a", 3, 6, "x"), "6");
    assert_eq!(*wakes.lock(), 0);
}

#[test]
fn the_cache_changes_before_handlers_are_told() {
    let (informer, mut feed) = informer();
    let (reader, sizes) = (informer.clone(), Arc::new(Mutex::new(Vec::new())));
    let seen = Arc::clone(&sizes);
    let _subscription = informer.subscribe(move |_| seen.lock().push(reader.list().len()));
    list(&mut feed, &[object("a", 1, 1, "x"), object("b", 2, 1, "x")]);
    feed.deleted(&object("a", 1, 2, "x"), "2");
    assert_eq!(*sizes.lock(), [2, 2, 1]);
}

#[test]
fn an_undecodable_object_is_reported_and_is_not_taken_for_deleted() {
    let (informer, mut feed) = informer();
    list(&mut feed, &[object("a", 1, 1, "good"), object("bad", 2, 1, 5)]);
    let error = informer.get(&Key::cluster("bad")).unwrap_err().to_string();
    assert_eq!(error, "ConfigMap bad: data.value: invalid type: integer `5`, expected a string");

    let (events, _subscription) = record(&informer);
    assert_eq!(events(), ["existing a=good", "undecodable bad"]);
    feed.changed(&object("a", 1, 2, true), "2");
    assert!(informer.get(&Key::cluster("a")).is_err());
    assert_eq!(value(&informer.last_good(&Key::cluster("a")).unwrap()), "good");

    feed.changed(&object("a", 1, 3, "mended"), "3");
    feed.deleted(&object("bad", 2, 4, 5), "4");
    assert_eq!(
        events(),
        ["undecodable a", "undecodable a", "updated a=good a=mended", "undecodable bad"]
    );
    assert!(informer.undecodable().is_empty());
}

#[test]
fn bulky_metadata_is_not_cached() {
    let (informer, mut feed) = informer();
    let annotations =
        json!({"kubectl.kubernetes.io/last-applied-configuration": "{}", "kept": "yes"});
    let metadata =
        json!({"name": "a", "annotations": annotations, "managedFields": [{"manager": "x"}]});
    list(&mut feed, &[to_raw_value(&json!({"metadata": metadata})).unwrap()]);
    let cached = serde_json::to_value(&informer.list()[0].metadata).unwrap();
    assert_eq!(cached, json!({"name": "a", "annotations": {"kept": "yes"}}));
}

#[tokio::test(start_paused = true)]
async fn waiting_for_our_own_write_ends_when_it_is_seen_or_gives_up() {
    let (informer, mut feed) = informer();
    let written = ObjectMeta { resource_version: Some("10".into()), ..Default::default() };
    feed.changed(&object("a", 1, 9, "x"), "9");
    assert!(!informer.wait_for_version(&written).await);
    let (seen, ()) = tokio::join!(informer.wait_for_version(&written), async {
        feed.changed(&object("a", 1, 11, "y"), "11")
    });
    assert!(seen);
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_never_syncs_is_named_with_its_error() {
    let (informer, mut feed) = informer();
    feed.failed("forbidden", None);
    let caches = [informer.status().clone(), CacheStatus::new("remote", Locality::Remote)];
    let error = CacheStatus::settle(&caches, Duration::from_secs(120)).await.unwrap_err();
    assert_eq!(error.to_string(), "caches did not sync within 120s: configmaps: forbidden");
    feed.not_served();
    CacheStatus::settle(&caches, Duration::from_secs(120)).await.unwrap();
}

proptest! {
    #![proptest_config(crate::tests::seeded())]

    #[test]
    fn an_index_always_equals_a_scan(steps in prop::collection::vec((0..3u8, 0..5u8, 0..2u32, 0..3u8), 0..60)) {
        let (informer, mut feed) = informer();
        let index = informer.index(|object| vec![value(object), "any".into()]);
        for (version, (step, name, uid, content)) in (1..).zip(steps) {
            let object = object(&name.to_string(), uid, version, content.to_string());
            match step {
                0 => feed.changed(&object, "1"),
                1 => feed.deleted(&object, "1"),
                _ => list(&mut feed, &[object]),
            }
            prop_assert_eq!(index.get("any"), informer.list());
            let scanned: Vec<_> = informer.list().into_iter().filter(|object| value(object) == "1").collect();
            prop_assert_eq!(index.get("1"), scanned);
        }
    }
}
