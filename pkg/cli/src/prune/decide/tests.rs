use serde_json::{Value, from_value, json};

use super::*;

const DAY: Duration = Duration::from_secs(24 * 3600);
const NOW: &str = "2026-03-01T00:00:00Z";

/// Images are known by one letter: `a` has the digest `sha256:aaa…` and the tag `worker-aaa…`.
fn digest(image: char) -> Digest {
    format!("sha256:{}", image.to_string().repeat(64)).parse().unwrap()
}

fn tag(image: char) -> String {
    format!("worker-{}", image.to_string().repeat(32))
}

fn by_digest(image: char) -> String {
    format!("mirror.example/other/name@{}", digest(image))
}

fn origin(image: char) -> Origin {
    let (pool, render) = (Some("worker".into()), Some(format!("rendered-{image}")));
    Origin { pool, render, is_scratch: false, started: None }
}

struct World {
    contents: Contents,
    objects: Vec<(&'static str, Value)>,
    history: String,
    current: Option<char>,
    keep: usize,
    older_than: Duration,
}

impl World {
    /// `a` was current until 50 days ago, `b` until 40 days ago, `c` until 10 days ago, and `d` is.
    fn new() -> Self {
        let since = [('d', "02-19"), ('c', "01-20"), ('b', "01-10"), ('a', "01-01")];
        let lines = since.map(|(image, day)| format!("{} 2026-{day}T00:00:00Z", digest(image)));
        let mut world = Self {
            contents: Contents::default(),
            objects: Vec::new(),
            history: lines.join("\n"),
            current: Some('d'),
            keep: 0,
            older_than: Duration::ZERO,
        };
        "abcd".chars().for_each(|image| world.push(image));
        world
    }

    fn push(&mut self, image: char) {
        self.put(image, Some(origin(image)));
        self.tag(image, &tag(image));
    }

    fn put(&mut self, image: char, origin: Option<Origin>) {
        self.contents.manifests.insert(digest(image), Manifest::Image(origin));
    }

    fn tag(&mut self, image: char, tag: &str) {
        self.contents.tags.insert(tag.into(), digest(image));
    }

    fn list(&mut self, index: char, parts: &str, is_ours: bool) {
        let parts = parts.chars().map(digest).collect();
        self.contents.manifests.insert(digest(index), Manifest::Index { parts, is_ours });
    }

    /// Makes the image an index of ours.
    fn split(&mut self, index: char, parts: &str) {
        parts.chars().for_each(|part| self.put(part, Some(origin(index))));
        self.list(index, parts, true);
    }

    /// Adds the image `5` as a scratch image of the build `e`.
    fn scratch(&mut self, suffix: &str, started: Option<&str>) {
        self.put(
            '5',
            Some(Origin { is_scratch: true, started: started.map(Into::into), ..origin('e') }),
        );
        self.tag('5', &format!("{}-{suffix}", tag('e')));
    }

    fn build(&mut self, name: char, render: char, state: Option<&str>) -> &mut Value {
        let conditions = Vec::from_iter(state.map(|it| json!({"type": it, "status": "True"})));
        let spec = json!({
            "machineConfig": {"name": format!("rendered-{render}")},
            "renderedImagePushSpec": format!("registry.example:5000/os:{}", tag(name)),
        });
        self.add("MachineOSBuild", json!({"spec": spec, "status": {"conditions": conditions}}))
    }

    fn add(&mut self, kind: &'static str, mut object: Value) -> &mut Value {
        object["metadata"]["name"] = "x".into();
        self.objects.push((kind, object));
        &mut self.objects.last_mut().unwrap().1
    }

    fn decide(&self) -> Vec<Decision> {
        let annotations = json!({
            "machinist/image-history": self.history,
            "kubectl.kubernetes.io/last-applied-configuration": json!([self.history]).to_string(),
        });
        let config = json!({
            "metadata": {"name": "worker", "annotations": annotations},
            "status": {"currentImagePullSpec": self.current.map(by_digest)},
        });
        let mut usage = Usage::default();
        for (kind, object) in self.objects.iter().cloned().chain([("MachineOSConfig", config)]) {
            usage.add(kind, &from_value(object).unwrap());
        }
        let Self { keep, older_than, .. } = *self;
        let rules = Rules { pool: "worker", config: "worker", keep, older_than };
        decide(rules, &self.contents, &usage, NOW.parse().unwrap())
    }

    /// The images that go, each followed by its parts in brackets.
    fn doomed(&self) -> String {
        let letter = |digest: &Digest| digest.parts().1[..1].to_owned();
        let describe = |decision: &Decision| match &decision.verdict {
            Verdict::Keep(_) => String::new(),
            Verdict::Delete { parts, .. } if parts.is_empty() => letter(&decision.digest),
            Verdict::Delete { parts, .. } => {
                format!(
                    "{}[{}]",
                    letter(&decision.digest),
                    String::from_iter(parts.iter().map(letter))
                )
            }
        };
        self.decide().iter().map(describe).collect()
    }

    /// Why the image stays. Empty if it goes, or is not the pool's.
    fn reason(&self, image: char) -> String {
        match self.decide().into_iter().find(|decision| decision.digest == digest(image)) {
            Some(Decision { verdict: Verdict::Keep(reason), .. }) => reason.to_string(),
            _ => String::new(),
        }
    }
}

/// A change to the world, the images that then go, and why the table's subject stays.
type Case = (fn(&mut World), &'static str, &'static str);

fn check(subject: char, cases: &[Case]) {
    for (row, (change, doomed, reason)) in cases.iter().enumerate() {
        let mut world = World::new();
        change(&mut world);
        assert_eq!((&*world.doomed(), &*world.reason(subject)), (*doomed, *reason), "row {row}");
    }
}

#[test]
fn an_image_goes_once_it_is_neither_recent_nor_young() {
    for (keep, days, doomed) in [
        (0, 0, "cbae"),
        (1, 0, "bae"),
        (3, 0, "e"),
        (4, 0, ""),
        (0, 1, "cba"),
        (0, 10, "cba"),
        (0, 11, "ba"),
        (0, 45, "a"),
        (0, 55, ""),
        (2, 30, "a"),
        (10, 30, ""),
    ] {
        let mut world = World { keep, older_than: DAY * days, ..World::new() };
        world.push('e');
        assert_eq!(world.doomed(), doomed, "--keep {keep} --older-than {days}d");
    }
}

#[test]
fn the_current_image_stays_whatever_a_restore_or_an_upgrade_left() {
    check(
        'd',
        &[
            (|_| {}, "cba", "the current image"),
            (|w| w.current = None, "cba", "the current image"),
            (|w| w.history.clear(), "abc", "the current image"),
            (|w| w.current = Some('a'), "cb", "the current image"),
            (
                |w| (w.current, w.history) = (None, String::new()),
                "",
                "the pool has no current image yet",
            ),
            (
                |w| (w.history, w.older_than) = (w.history.replace("2026", "2027"), DAY),
                "",
                "the current image",
            ),
        ],
    );
}

#[test]
fn an_image_that_the_cluster_names_anywhere_stays() {
    let by_tag = format!("mirror.example:5000/os:{}", tag('b'));
    for name in [by_digest('b'), digest('b').to_string(), by_tag] {
        let annotated = |key: &str| json!({"metadata": {"annotations": {key: name}}});
        for (kind, object) in [
            ("MachineConfig", json!({"spec": {"osImageURL": name}})),
            ("ControllerConfig", json!({"spec": {"baseOSContainerImage": name}})),
            ("MachineOSConfig", json!({"status": {"currentImagePullSpec": name}})),
            ("MachineOSConfig", annotated("machineconfiguration.openshift.io/pre-built-image")),
            (
                "MachineOSConfig",
                json!({"spec": {"containerFile": [{"content": format!("FROM {name} AS old\n")}]}}),
            ),
            ("MachineOSBuild", json!({"status": {"digestedImagePushSpec": name}})),
            ("Node", annotated("machineconfiguration.openshift.io/currentImage")),
            ("BootcNodePool", json!({"spec": {"image": {"ref": name}}})),
            ("BootcNodePool", json!({"status": {"deployedDigest": name}})),
            ("BootcNode", json!({"spec": {"desiredImage": name}})),
            ("BootcNode", json!({"status": {"rollback": {"imageDigest": name}}})),
        ] {
            let mut world = World::new();
            world.add(kind, object.clone());
            let expected = ("ca".into(), format!("{kind} x names it"));
            assert_eq!((world.doomed(), world.reason('b')), expected, "{object}");
        }
    }
}

#[test]
fn marks_tags_and_builds_keep_an_image() {
    const MARKED: &str = "the history of worker marks it with machinist/keep-image";
    check(
        'b',
        &[
            (|w| w.tag('b', "production"), "ca", "it has the tag production"),
            (|w| w.tag('b', "kept-sha256-bb"), "ca", "it has the tag kept-sha256-bb"),
            (|w| w.tag('b', &format!("{}-2", tag('b'))), "cba", ""),
            (
                |w| w.history = w.history.replace("01-10T00:00:00Z", "01-10T00:00:00Z keep"),
                "ca",
                MARKED,
            ),
            (|w| w.history = w.history.replace("2026-01-10T00:00:00Z", "keep"), "ca", MARKED),
            (
                |w| {
                    w.build('b', 'f', None)["metadata"]["annotations"] =
                        json!({"machinist/keep-image": ""})
                },
                "ca",
                "MachineOSBuild x marks it with machinist/keep-image",
            ),
            (|w| _ = w.build('e', 'b', None), "ca", "MachineOSBuild x has not ended"),
            (|w| _ = w.build('e', 'b', Some("Building")), "ca", "MachineOSBuild x has not ended"),
            (|w| _ = w.build('e', 'b', Some("Failed")), "cba", ""),
        ],
    );
}

#[test]
fn only_what_machinist_made_for_the_pool_goes() {
    const NOT_OURS: &str = "machinist did not make it for this pool";
    check(
        'b',
        &[
            (|w| w.put('b', None), "ca", NOT_OURS),
            (
                |w| w.put('b', Some(Origin { pool: Some("master".into()), ..origin('b') })),
                "ca",
                NOT_OURS,
            ),
            (
                |w| {
                    w.split('b', "12");
                    w.list('b', "12", false)
                },
                "ca",
                NOT_OURS,
            ),
            (
                |w| {
                    w.split('b', "12");
                    w.put('2', None)
                },
                "ca",
                NOT_OURS,
            ),
            (
                |w| {
                    w.put('1', None);
                    w.tag('1', "mine")
                },
                "cba",
                "",
            ),
            (|w| w.put('1', None), "cba", ""),
            // Its deletion was interrupted after its tag.
            (|w| _ = w.contents.tags.remove(&tag('b')), "cba", ""),
        ],
    );
}

#[test]
fn an_index_goes_with_the_parts_that_nothing_else_uses() {
    check(
        'b',
        &[
            (|w| w.split('b', "12"), "cb[12]a", ""),
            (
                |w| {
                    w.split('b', "12");
                    w.split('d', "23")
                },
                "cb[1]a",
                "",
            ),
            // `a` may yet be kept when `b` has gone, so their shared part goes in a later step.
            (
                |w| {
                    w.split('b', "12");
                    w.split('a', "23")
                },
                "cb[1]a[3]",
                "",
            ),
            (
                |w| {
                    w.split('b', "1");
                    w.list('b', "12", true)
                },
                "cb[1]a",
                "",
            ),
            (|w| w.list('b', "12", true), "cba", ""),
            (
                |w| {
                    w.split('b', "12");
                    w.tag('2', "arm")
                },
                "ca",
                "for one architecture, it has the tag arm",
            ),
            (
                |w| {
                    w.split('b', "12");
                    w.add("BootcNode", json!({"status": {"booted": {"imageDigest": digest('1')}}}));
                },
                "ca",
                "for one architecture, BootcNode x names it",
            ),
            (
                |w| {
                    w.split('b', "12");
                    w.list('9', "2", false);
                    w.tag('9', "mine")
                },
                "ca",
                "for one architecture, the index mine lists it",
            ),
            (
                |w| {
                    w.split('b', "12");
                    w.list('9', "2", true);
                    w.tag('9', "copy")
                },
                "ca",
                "for one architecture, the index copy lists it",
            ),
            (
                |w| {
                    w.list('9', "b", false);
                    w.tag('9', "mine")
                },
                "ca",
                "the index mine lists it",
            ),
            (
                |w| {
                    w.split('b', "12");
                    w.list('9', "b", false);
                    w.tag('9', "outer")
                },
                "ca",
                "the index outer lists it",
            ),
        ],
    );
}

#[test]
fn scratch_images_go_once_no_job_can_need_them() {
    const RUNNING: &str = "MachineOSBuild x has not ended";
    const ELSEWHERE: &str = "its Job may be running in another cluster";
    fn defaults(world: &mut World, suffix: &str, started: Option<&str>) {
        (world.keep, world.older_than) = (10, DAY * 30);
        world.scratch(suffix, started);
    }
    check(
        '5',
        &[
            (
                |w| {
                    defaults(w, "configs", None);
                    w.build('e', 'e', Some("Failed"));
                },
                "5",
                "",
            ),
            (
                |w| {
                    defaults(w, "job", None);
                    w.build('e', 'e', Some("Interrupted"));
                },
                "5",
                "",
            ),
            (
                |w| {
                    defaults(w, "job", None);
                    w.build('e', 'e', Some("Succeeded"));
                },
                "5",
                "",
            ),
            (
                |w| {
                    w.scratch("job", None);
                    w.build('e', 'e', Some("Building"));
                },
                "cba",
                RUNNING,
            ),
            (
                |w| {
                    w.scratch("configs", None);
                    w.build('e', 'e', None);
                },
                "cba",
                RUNNING,
            ),
            (
                |w| {
                    w.scratch("configs", None);
                    w.tag('5', &format!("{}-configs", tag('f')));
                    w.build('e', 'e', Some("Failed"));
                    w.build('f', 'e', Some("Prepared"));
                },
                "cba",
                RUNNING,
            ),
            (|w| defaults(w, "configs", None), "", ELSEWHERE),
            (|w| defaults(w, "configs", Some("2026-02-28T00:00:00Z")), "", ELSEWHERE),
            (|w| defaults(w, "configs", Some("2026-01-01T00:00:00Z")), "5", ""),
            (|w| w.scratch("configs", None), "cba5", ""),
            (
                |w| {
                    w.scratch("job", None);
                    w.tag('5', "debug")
                },
                "cba",
                "it has the tag debug",
            ),
            (
                |w| {
                    w.scratch("job", None);
                    w.put('5', None)
                },
                "cba",
                "machinist did not make it for this pool",
            ),
        ],
    );
}
