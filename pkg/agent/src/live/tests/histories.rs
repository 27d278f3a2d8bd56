//! After any history, a host holds what its image says, and its administrator's edits.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::machine::{Image, Machine, Tree, put, read_tree};
use super::{apply_and_stage, rule};
use crate::live::{apply, drop_carried_keys, recover};

const IN_ETC: [&str; 5] = ["a", "base.conf", "d/b", "d/e/-c $(x) '*'", "link"];
const IN_VAR: [&str; 2] = ["app/a", "b"];
const KEYS: &str = "usr/share/machinist/authorized_keys/";

/// An image, with what it says as the test's own model has it.
struct Version {
    image: Image,
    etc: Tree,
    var: Tree,
    keys: Tree,
}

fn version(rng: &mut Rng) -> Version {
    let (mut files, mut links, mut directories) = (Vec::new(), Vec::new(), Vec::new());
    let mut var = Tree::new();
    let paths = IN_ETC.map(|it| ("/etc", it)).into_iter().chain(IN_VAR.map(|it| ("/var", it)));
    for (top, name) in paths {
        let (path, text, mode) =
            (format!("{top}/{name}"), rng.u8(..2), [0o600, 0o644][rng.usize(..2)]);
        match rng.u8(..4) {
            0 => continue,
            1 if name == "link" => {
                links.push(json!({"path": path, "target": format!("to {text}")}))
            }
            _ => {
                let contents = json!({"source": format!("data:,{text}")});
                files.push(
                    json!({"path": path, "mode": mode, "overwrite": true, "contents": contents}),
                );
            }
        }
        if top == "/var" {
            var.insert(name.into(), format!("{mode:o} {text}"));
        }
    }
    if rng.bool() {
        let mode = [0o700, 0o750][rng.usize(..2)];
        directories.push(json!({"path": "/etc/empty", "mode": mode}));
    }
    if rng.u8(..5) == 0 {
        files.push(json!({"path": "/etc/broken"}));
    }
    let key = ["A", "B"].get(rng.usize(..3));
    let users =
        Value::from_iter(key.map(|key| json!({"name": "root", "sshAuthorizedKeys": [key]})));
    let keys = Tree::from_iter(key.map(|key| ("root".into(), format!("644 {key}\n"))));
    let storage = json!({"files": files, "links": links, "directories": directories});
    let image = Image::new(json!({"storage": storage, "passwd": {"users": users}}));
    Version { etc: image.etc(), image, var, keys }
}

/// What the administrator has put at each path, or `None` for a deletion.
type Edits = BTreeMap<String, Option<String>>;

struct History<'a> {
    rng: Rng,
    versions: &'a [Version],
    machine: Machine,
    edits: Edits,
    /// Those of the rollback deployment.
    other_edits: Edits,
    seen: &'a mut BTreeMap<&'static str, usize>,
}

impl<'a> History<'a> {
    fn version(&self, digest: &str) -> &'a Version {
        self.versions.iter().find(|it| it.image.name.digest == digest).unwrap()
    }

    fn any_version(&mut self) -> &'a Version {
        &self.versions[self.rng.usize(..self.versions.len())]
    }

    fn note(&mut self, event: &'static str) {
        println!("{event}");
        *self.seen.entry(event).or_default() += 1;
    }

    /// As with bootc, an edit ends once the booted image, and `next`, have just that.
    fn forget_edits(&mut self, next: &Version) {
        let booted = self.version(&self.machine.booted.name.digest);
        self.edits.retain(|path, state| {
            [booted, next].iter().any(|it| it.etc.get(path) != state.as_ref())
        });
    }

    async fn change(&mut self) {
        let (next, before) = (self.any_version(), self.machine.in_effect());
        let is_staged = self.rng.u8(..5) > 0;
        let rules = [rule("/etc", "app.service"), rule("/var", "")];
        match apply_and_stage(&mut self.machine, &next.image, &rules, is_staged).await {
            Err(failure) if failure.cause.reason == "NotLive" => {
                self.machine.staged = Some(next.image.clone());
                self.reboot();
                return self.note("planned reboot");
            }
            Err(failure) => {
                assert_eq!(failure.cause.reason, "RestartFailed", "{failure:?}");
                assert_eq!(self.machine.in_effect(), before);
                self.note("failed restart");
            }
            Ok(()) if is_staged || next.image.name == self.machine.booted.name => {
                assert_eq!(self.machine.in_effect(), next.image.name.digest);
                self.note("live change");
            }
            Ok(()) => self.note("failed staging"),
        }
        self.forget_edits(next);
    }

    /// The agent's way back dies too, as if the agent itself had.
    async fn crash(&mut self) {
        let next = self.any_version();
        let booted = self.version(&self.machine.booted.name.digest);
        // Whether such an edit ends depends on how far the change gets.
        if self.edits.iter().any(|(path, state)| booted.etc.get(path) == state.as_ref()) {
            return;
        }
        let Machine { host, .. } = &self.machine;
        self.machine.fetch(&next.image);
        self.machine.set_fuse(Some(self.rng.usize(..20)));
        let (deployments, rules) =
            (self.machine.deployments(), [rule("/etc", ""), rule("/var", "")]);
        let outcome =
            apply(host, &deployments, &next.image.target(), &rules, false, async { Ok(()) }).await;
        self.machine.set_fuse(None);
        if outcome.is_err_and(|it| it.cause.reason == "WriteFailed") && self.rng.bool() {
            recover(host).await.unwrap();
            self.note("crash of the agent");
        } else {
            self.cut_power();
        }
    }

    fn edit(&mut self, step: usize) {
        let (path, etc) = (IN_ETC[self.rng.usize(..IN_ETC.len())], self.machine.etc());
        let booted = &self.version(&self.machine.booted.name.digest).etc;
        let state = match self.rng.u8(..3) {
            0 if !self.edits.contains_key(path) => None,
            1 if !self.edits.contains_key(path) => booted.get(path).cloned(),
            _ => Some(format!("644 edit {step}")),
        };
        let has_parent = path.rsplit_once('/').is_none_or(|(parent, _)| etc.contains_key(parent));
        if has_parent && etc.get(path) != state.as_ref() {
            self.note(if state.as_ref() == booted.get(path) { "reversion" } else { "edit" });
            put(&self.machine.path("etc"), path, state.as_deref());
            self.edits.insert(path.into(), state);
        }
    }

    fn reboot(&mut self) {
        let booted = self.version(&self.machine.booted.name.digest);
        // systemd ends a step that hangs, and ostree then merges what is left.
        let has_reversion = self.edits.iter().any(|(path, it)| booted.etc.get(path) == it.as_ref());
        let is_cut = !has_reversion && self.rng.u8(..3) == 0;
        self.machine.set_fuse(is_cut.then(|| self.rng.usize(..8)));
        assert!(self.machine.script("live", "close") || is_cut);
        if self.machine.staged.is_some() {
            self.other_edits = self.edits.clone();
        }
        self.machine.finalize();
        self.boot();
    }

    fn cut_power(&mut self) {
        self.note("power cut");
        self.machine.staged = None;
        self.boot();
    }

    fn roll_back(&mut self) {
        if self.machine.rollback.is_some() {
            self.note("rollback");
            self.machine.staged = None;
            assert!(self.rng.bool() || self.machine.script("live", "close"));
            self.machine.swap_deployments();
            std::mem::swap(&mut self.edits, &mut self.other_edits);
            self.boot();
        }
    }

    fn boot(&mut self) {
        self.machine.set_fuse(self.rng.bool().then(|| self.rng.usize(..8)));
        self.machine.boot();
        drop_carried_keys(&self.machine.host).unwrap();
        assert_eq!(self.machine.in_effect(), self.machine.booted.name.digest);
        assert!(!self.machine.path("etc/.machinist-live").exists());
        self.forget_edits(self.version(&self.machine.booted.name.digest));
    }

    fn check(&self) {
        let version = self.version(&self.machine.in_effect());
        let mut expected = version.etc.clone();
        for (path, state) in &self.edits {
            expected.remove(path);
            expected.extend(state.clone().map(|state| (path.clone(), state)));
        }
        let mut etc = self.machine.etc();
        etc.retain(|path, _| !path.starts_with(".machinist-live"));
        // A directory that has held an edit may stay.
        for tree in [&mut etc, &mut expected] {
            tree.retain(|path, _| !["d", "d/e"].contains(&&**path));
        }
        assert_eq!(etc, expected);
        let mut var = read_tree(&self.machine.path("var"));
        var.retain(|path, state| !path.starts_with("lib") && !state.starts_with("directory"));
        assert_eq!(var, version.var);
        assert_eq!(read_tree(&self.machine.path(KEYS)), version.keys);
    }
}

#[tokio::test]
async fn a_host_holds_its_image_and_its_administrators_edits() {
    let seeds = std::env::var("MACHINIST_LIVE_SEEDS").map_or(6, |count| count.parse().unwrap());
    let mut seen = BTreeMap::new();
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let versions = [(); 5].map(|()| version(&mut rng));
        let machine = Machine::install(&versions[0].image);
        let (edits, other_edits) = Default::default();
        let mut history =
            History { rng, versions: &versions, machine, edits, other_edits, seen: &mut seen };
        for step in 0..24 {
            match history.rng.u8(..14) {
                0..5 => history.change().await,
                5..7 => history.crash().await,
                7..11 => history.edit(step),
                11 => {
                    history.note("stray reboot");
                    history.reboot();
                }
                12 => history.cut_power(),
                _ => history.roll_back(),
            }
            history.check();
        }
    }
    assert_eq!(seen.len(), 10, "some event never happened: {seen:?}");
}
