use machinist_api::observer::ObservedSource;
use serde_json::json;

use super::*;

fn observer(name: &str, values: &[(&str, &str)]) -> Arc<ConfigObserver> {
    let value =
        |(path, field): &(&str, &str)| json!({"path": path, "from": "db", "jsonPath": field});
    let spec = json!({
        "serviceAccountName": "reader", "configMap": {"name": "app", "key": "config.yaml"},
        "values": values.iter().map(value).collect::<Vec<_>>(), "rollOn": ["login"],
    });
    let object = json!({"metadata": {"namespace": "shop", "name": name, "uid": "1"}, "spec": spec});
    Arc::new(serde_json::from_value(object).unwrap())
}

fn reference(kind: &str, name: &str) -> Reference {
    let source = json!({"name": "", "apiVersion": "v1", "kind": kind, "objectName": name});
    Reference::source(&serde_json::from_value::<ObservedSource>(source).unwrap(), "shop")
}

fn key() -> ChecksumKey {
    ChecksumKey::new(&[7; 32]).unwrap()
}

/// A ConfigMap and a workload that take each plan's writes, as the server would.
struct World {
    text: String,
    claims: Value,
    annotations: Value,
    rolls: usize,
    sources: Sources,
}

impl World {
    fn new(text: &str) -> Self {
        let db = (reference("Service", "db"), json!({"ip": "10.0.0.1", "port": 5432}));
        let login = (reference("Secret", "login"), json!({"data": {"password": "b25l"}}));
        let sources = [("db".to_owned(), db), ("login".to_owned(), login)].into();
        Self { text: text.into(), claims: json!(""), annotations: Value::Null, rolls: 0, sources }
    }

    fn decide(&self, observers: &[&Arc<ConfigObserver>]) -> (Plan, Vec<Obstacle>) {
        let metadata = json!({"annotations": {OBSERVED_PATHS: self.claims}});
        let metadata = if self.claims.is_null() { json!({}) } else { metadata };
        let config_map = json!({"metadata": metadata, "data": {"config.yaml": self.text}});
        let template = json!({"metadata": {"annotations": self.annotations}});
        let workload = json!({"metadata": {}, "spec": {"template": template}});
        let snapshot = Snapshot {
            sources: self.sources.clone(),
            config_map: serde_json::from_value(config_map).unwrap(),
            workloads: vec![(WorkloadKind::Deployment, serde_json::from_value(workload).unwrap())],
        };
        let peers: Vec<_> = observers.iter().copied().cloned().collect();
        decide(observers[0], &snapshot, &peers, Some(&key()))
    }

    /// Syncs the first of the observers that exist. A second sync must find nothing to write.
    fn sync(&mut self, observers: &[&Arc<ConfigObserver>]) -> Vec<Reason> {
        let (plan, obstacles) = self.decide(observers);
        let (patch, rolls) = plan.writes();
        if !patch.is_null() {
            self.claims = patch["metadata"]["annotations"][OBSERVED_PATHS].clone();
        }
        if let Some(text) = patch["data"]["config.yaml"].as_str() {
            self.text = text.into();
        }
        for annotations in rolls {
            (self.annotations, self.rolls) = (annotations.clone(), self.rolls + 1);
        }
        let (again, same) = self.decide(observers);
        assert_eq!((again.writes(), &same), ((&Value::Null, vec![]), &obstacles));
        obstacles.iter().map(|obstacle| obstacle.reason).collect()
    }

    fn source(&mut self, name: &str) -> &mut Value {
        &mut self.sources.get_mut(name).unwrap().1
    }
}

/// Another name or value here would roll every workload at an upgrade.
#[test]
fn the_stored_forms_are_fixed() {
    let mut world = World::new("");
    world.sync(&[&observer("app", &[("db.host", ".ip")])]);
    assert_eq!(world.claims, r#"{"config.yaml":{"db.host":"app/1"}}"#);
    let expected = json!({
        "checksum.machinist.dev/configmap.app-484c25b1": "c743bcbee9662185ab7d0307ba1af4ec",
        "checksum.machinist.dev/secret.login-797d6953": "186400306a1a944d7093eb2b7be104f3",
    });
    assert_eq!(world.annotations, expected);
}

#[test]
fn a_failing_source_or_field_keeps_its_value_while_the_rest_advance() {
    let (mut world, app) = (World::new(""), observer("app", &[("a", ".ip"), ("b", ".port")]));
    world.sync(&[&app]);
    *world.source("db") = json!({"port": 1});
    assert_eq!(world.sync(&[&app]), [Reason::FieldNotFound]);
    assert_eq!((world.text.as_str(), world.rolls), ("a: 10.0.0.1\nb: 1\n", 2));
    world.sources.clear();
    world.sync(&[&app]);
    assert_eq!((world.text.as_str(), world.rolls), ("a: 10.0.0.1\nb: 1\n", 2));
}

#[test]
fn the_first_roll_waits_until_every_source_has_been_read() {
    for unread in ["db", "login"] {
        let (mut world, app) = (World::new(""), observer("app", &[("a", ".ip")]));
        let source = world.sources.remove_entry(unread);
        world.sync(&[&app]);
        assert_eq!(world.rolls, 0, "{unread}");
        world.sources.extend(source);
        world.sync(&[&app]);
        assert_eq!((world.text.as_str(), world.rolls), ("a: 10.0.0.1\n", 1), "{unread}");
    }
}

#[test]
fn the_file_follows_edits_of_the_spec() {
    let mut world = World::new("mine: 1\n");
    for (values, reasons, expected) in [
        (&[("a.b", ".ip"), ("c", ".port")][..], &[][..], "a:\n  b: 10.0.0.1\nc: 5432\n"),
        (&[("a", ".port")], &[], "a: 5432\n"),
        (&[("a.b", ".port")], &[], "a:\n  b: 5432\n"),
        (&[("a..b", ".port")], &[Reason::InvalidPath], "a:\n  b: 5432\n"),
        (&[("a.b", "port")], &[Reason::InvalidPath], "a:\n  b: 5432\n"),
        (&[("a.b", ".port"), ("a", ".ip")], &[Reason::InvalidPath], "a:\n  b: 5432\n"),
        (&[("mine.x", ".port")], &[Reason::InvalidPath], "a:\n  b: 5432\n"),
        (&[("renamed", ".prot")], &[Reason::FieldNotFound], "a:\n  b: 5432\n"),
        (&[], &[], ""),
    ] {
        assert_eq!(world.sync(&[&observer("app", values)]), reasons, "{values:?}");
        assert_eq!(world.text, format!("mine: 1\n{expected}"), "{values:?}");
    }
    assert_eq!(world.claims, Value::Null);
}

#[test]
fn the_first_to_claim_a_path_keeps_it_for_as_long_as_it_declares_it() {
    let first = observer("first", &[("a.b", ".ip")]);
    let second = observer("second", &[("a", ".port"), ("z", ".port")]);
    let mut world = World::new("");
    world.sync(&[&first, &second]);
    assert_eq!(world.sync(&[&second, &first]), [Reason::PathConflict]);
    assert_eq!(world.sync(&[&first, &second]), []);
    assert_eq!((world.text.as_str(), world.rolls), ("a:\n  b: 10.0.0.1\nz: 5432\n", 2));

    assert_eq!(world.sync(&[&second]), []);
    assert_eq!((world.text.as_str(), world.rolls), ("a: 5432\nz: 5432\n", 3));
}

#[test]
fn a_mapping_of_the_users_is_replaced_only_by_a_mapping() {
    let (mut world, app) = (World::new("db:\n  name: shop\n"), observer("app", &[("db", ".at")]));
    assert_eq!(world.sync(&[&app]), [Reason::FieldNotFound]);
    world.source("db")["at"] = json!("10.0.0.1");
    assert_eq!(world.sync(&[&app]), [Reason::InvalidPath]);
    assert_eq!(world.text, "db:\n  name: shop\n");
    world.source("db")["at"] = json!({"port": 1});
    assert_eq!(world.sync(&[&app]), []);
    assert_eq!(world.text, "db:\n  port: 1\n");
}

/// It may be a restored copy, or have nothing to do with the first.
#[test]
fn a_later_observer_of_the_same_name_removes_and_rolls_nothing() {
    let mut world = World::new("");
    world.sync(&[&observer("app", &[("a", ".ip"), ("b", ".port")])]);
    let mut later = observer("app", &[("b", ".port")]);
    Arc::make_mut(&mut later).metadata.uid = Some("2".into());
    let rival = observer("rival", &[("b", ".ip")]);
    assert_eq!(world.sync(&[&rival, &later]), [Reason::PathConflict]);
    assert_eq!(world.sync(&[&later, &rival]), []);
    assert_eq!((world.text.as_str(), world.rolls), ("a: 10.0.0.1\nb: 5432\n", 1));
}

#[test]
fn only_a_change_of_content_rolls() {
    let (mut world, app) = (World::new(""), observer("app", &[]));
    world.sync(&[&app]);
    for (field, rolls) in [("metadata", 1), ("status", 1), ("immutable", 1), ("data", 2)] {
        world.source("login")[field] = json!({"password": "dHdv"});
        world.sync(&[&app]);
        assert_eq!(world.rolls, rolls, "{field}");
    }
}

#[test]
fn a_checksum_cannot_be_had_without_the_key_or_from_another_secret() {
    let (login, object) = (reference("Secret", "login"), json!({"data": {"password": "b25l"}}));
    let real = key().checksum("shop", &login, &object);
    assert_ne!(real, ChecksumKey::new(&[8; 32]).unwrap().checksum("shop", &login, &object));
    assert_ne!(real, key().checksum("other", &login, &object));
    assert_ne!(real, key().checksum("shop", &reference("Secret", "guess"), &object));
}

#[test]
fn nothing_of_a_secret_is_copied() {
    let mut world = World::new("");
    world.sources.get_mut("db").unwrap().0 = reference("Secret", "db");
    assert_eq!(world.sync(&[&observer("app", &[("a", ".ip")])]), [Reason::InvalidSource]);
    assert_eq!(world.text, "");
}

#[test]
fn a_file_that_does_not_parse_is_left_alone_and_rolls_nothing() {
    let mut world = World::new("a: [");
    assert_eq!(world.sync(&[&observer("app", &[("b", ".ip")])]), [Reason::InvalidDocument]);
    assert_eq!((world.text.as_str(), world.rolls), ("a: [", 0));
}
