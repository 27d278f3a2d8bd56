//! Tables of snapshots, and the decisions that they give.

mod architectures;
mod base_updates;
mod cleanup;
mod jobs;
mod life_cycle;
mod pin;
mod signatures;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use machinist_api::conditions::{State, Update};
use machinist_api::machineconfiguration::MachineConfigPool;
use machinist_api::os_build::{MachineOSBuild, digest_of};
use machinist_image::Digest;
use serde_json::{Value, from_value, json};

use super::*;
use crate::fixtures::{self, image};
use crate::registry::{Access, Login, Source, Work};
use crate::snapshot::Notes;
use crate::state::{Annotations, BuildRecord};
use crate::transition::{self, BuildTransition};

const BASE: &str = "example.com/base:42";

fn digest(number: u8) -> Digest {
    digest_of(&image(number)).parse().unwrap()
}

/// A snapshot, with the executor's effect on it for the actions that a test lets happen.
#[derive(Clone)]
struct World(Snapshot);

impl World {
    /// A new config of a pool whose base has a tag, and whose one file says `one`.
    fn new() -> Self {
        let options = fixtures::options();
        let access = Access::new(Login::default(), Login::default(), &options, None);
        let digest_form = Some(("example.com/os".to_owned(), None));
        Self(Snapshot {
            options: Arc::new(options),
            namespace: "machinist".into(),
            now: Timestamp::UNIX_EPOCH,
            config: Some(Arc::new(fixtures::config())),
            pool: from_value(json!({"metadata": {"name": "worker"}, "spec": {}})).unwrap(),
            policy: None,
            cluster: None,
            builds: Vec::new(),
            renders: HashMap::new(),
            jobs: HashMap::new(),
            signing: Default::default(),
            desired: Err(status::building(String::new())),
            push_access: Ok(access.clone()),
            access: Ok(access),
            base_answer: None,
            node_architectures: Default::default(),
            has_follower: true,
            pinned_arguments: None,
            arguments_in_use: Vec::new(),
            tasks: HashMap::new(),
            notes: Notes { digest_form, ..Notes::default() },
        })
        .edit("one")
    }

    /// With its first image, on the base with digest 100.
    fn ready() -> Self {
        Self::new().resolved(100).built(1)
    }

    fn with(mut self, change: impl FnOnce(&mut Snapshot)) -> Self {
        change(&mut self.0);
        if let Some(config) = self.0.config.clone() {
            let nodes = |_: &_| BTreeMap::from([("arm64".to_owned(), 1)]);
            self.0.desired = Desired::new(&self.0, &config, nodes);
        }
        self
    }

    fn config(self, change: impl FnOnce(&mut MachineOSConfig)) -> Self {
        self.with(|it| change(Arc::make_mut(it.config.as_mut().unwrap())))
    }

    fn pool(self, change: impl FnOnce(&mut MachineConfigPool)) -> Self {
        self.with(|it| change(Arc::make_mut(it.pool.as_mut().unwrap())))
    }

    /// Changes the build that was created last.
    fn last_build(self, change: impl FnOnce(&mut MachineOSBuild)) -> Self {
        self.with(|it| change(Arc::make_mut(it.builds.last_mut().unwrap())))
    }

    fn annotate(self, key: &'static str, value: &str) -> Self {
        self.write([(key, Some(value.to_owned()))].into())
    }

    fn write(self, annotations: Annotations) -> Self {
        self.config(|config| {
            config.metadata.resource_version.get_or_insert_default().push('1');
            for (key, value) in annotations {
                match value {
                    Some(value) => config.annotations_mut().insert(key.into(), value),
                    None => config.annotations_mut().remove(key),
                };
            }
        })
    }

    fn render(self, name: &str, mut spec: Value) -> Self {
        let file = json!({"path": "/etc/motd", "contents": {"source": format!("data:,{name}")}});
        spec["config"] = json!({"ignition": {"version": "3.5.0"}, "storage": {"files": [file]}});
        spec["osImageURL"] = spec.get("osImageURL").cloned().unwrap_or(json!(BASE));
        let render = json!({"metadata": {"name": name}, "spec": spec}).to_string();
        self.with(|it| drop(it.renders.insert(name.into(), serde_json::from_str(&render).unwrap())))
            .pool(|pool| pool.spec.configuration.name = name.into())
    }

    fn edit(self, motd: &str) -> Self {
        self.render(motd, json!({}))
    }

    fn steps(self) -> Self {
        self.config(|it| {
            it.spec.container_file = from_value(json!([{"content": "RUN a"}])).unwrap()
        })
    }

    fn policy(self, job_inputs: Value) -> Self {
        self.policy_spec(json!({"jobInputs": job_inputs}))
    }

    fn policy_spec(self, spec: Value) -> Self {
        self.with(|it| it.policy = from_value(json!({"metadata": {}, "spec": spec})).unwrap())
    }

    fn pool_condition(self, type_: &str) -> Self {
        let update = Update { type_, is_true: true, message: "why", ..Update::default() };
        self.pool(|pool| _ = pool.set_condition(update, Timestamp::UNIX_EPOCH))
    }

    fn decide(&self) -> Decision {
        decide(&self.0, self.0.config.as_ref().unwrap())
    }

    /// Applies decisions until one has a verdict, or has an action that only the server can answer.
    fn settle(mut self) -> Self {
        loop {
            let Decision { actions, verdict, .. } = self.decide();
            for action in actions {
                self = match action {
                    Action::RecordBase(record) => {
                        let config = self.0.config.as_ref().unwrap();
                        let is_empty =
                            config.annotations().get(keys::REBUILD) == Some(&String::new());
                        let mut annotations = record.annotations();
                        annotations.extend(is_empty.then_some((keys::REBUILD, None)));
                        self.write(annotations)
                    }
                    Action::CreateBuild(mut build) => self.with(|it| {
                        build.metadata.uid =
                            Some(format!("{}-{}", build.name_any(), it.builds.len()));
                        it.builds.push(build.into());
                    }),
                    Action::Transition(build, to) => self.transition(&build, &to),
                    Action::ConfirmImage { build, .. } => {
                        self.with(|it| it.notes.confirmed_build = build.uid())
                    }
                    Action::RunTask(_)
                    | Action::NoteAttempts { .. }
                    | Action::WriteJobInput(..) => self,
                    _ => return self,
                };
            }
            if verdict.is_some() {
                return self;
            }
        }
    }

    fn transition(self, build: &MachineOSBuild, to: &BuildTransition) -> Self {
        self.with(|it| {
            let status = transition::advance(build, to, it.job(build).map(AsRef::as_ref), it.now);
            let stored = it.builds.iter_mut().find(|other| other.uid() == build.uid()).unwrap();
            Arc::make_mut(stored).status = status.or(build.status.clone());
            if matches!(to, BuildTransition::Built { .. }) {
                it.notes.confirmed_build = build.uid();
            }
        })
    }

    fn task(&self) -> Task {
        let task = |action| if let Action::RunTask(task) = action { Some(*task) } else { None };
        let mut actions = self.decide().actions.into_iter().chain(self.cleanup());
        actions.find_map(task).unwrap_or_else(|| panic!("no task in: {}", self.decision()))
    }

    /// Settles, and gives the running task this status.
    fn task_is(self, status: TaskStatus<TaskResult>) -> Self {
        let world = self.settle();
        let key = world.task().key();
        world.with(|it| it.tasks = [(key, status)].into())
    }

    fn done(self, result: TaskResult) -> Self {
        self.task_is(TaskStatus::Done(result))
    }

    fn resolved(self, base: u8) -> Self {
        self.done(TaskResult::Resolved(digest(base))).settle()
    }

    fn built(self, image: u8) -> Self {
        self.done(TaskResult::Built { digest: digest(image), warnings: Vec::new() }).synced()
    }

    fn cleanup(&self) -> Vec<Action> {
        super::cleanup(&self.0, wanted_build(&self.0).map(AsRef::as_ref))
    }

    /// Settles, and writes the status and the annotations as a sync does.
    fn synced(self) -> Self {
        let world = self.settle();
        let (verdict, wanted) = (world.decide().verdict.unwrap(), wanted_build(&world.0).cloned());
        let now = world.0.now;
        let world = world
            .config(|it| {
                it.status = Some(status::config_status(it, wanted.as_deref(), &verdict, now))
            })
            .with(|it| (it.notes.confirmed_build, it.tasks) = (None, HashMap::new()));
        match world.cleanup().into_iter().next() {
            Some(Action::AnnotateConfig(annotations)) => world.write(annotations),
            _ => world,
        }
    }

    fn decision(&self) -> String {
        let Decision { actions, verdict, .. } = self.decide();
        let verdict = verdict.map(|it| match it.state {
            State::Stalled => format!("=> Stalled {}", it.reason),
            _ => format!("=> {}", it.reason),
        });
        Vec::from_iter(actions.iter().map(describe).chain(verdict)).join("; ")
    }
}

/// A build as its render and its number: `one#2`.
fn label(build: &MachineOSBuild) -> String {
    let name = build.name_any();
    format!("{}#{}", build.spec.machine_config.name, name.split('-').nth(2).unwrap_or("1"))
}

/// The number that [`image`] or [`digest`] was given.
fn number(reference: impl ToString) -> String {
    reference.to_string().rsplit(':').next().unwrap().trim_start_matches('0').to_owned()
}

fn describe(action: &Action) -> String {
    let numbers = |images: &[_]| Vec::from_iter(images.iter().map(number)).join(",");
    match action {
        Action::RecordBase(record) => format!("record base [{}]", number(&record.digest)),
        Action::AnnotateConfig(all) => {
            let names = all.keys().map(|key| key.rsplit('/').next().unwrap());
            format!("annotate {}", Vec::from_iter(names).join(","))
        }
        Action::CreateBuild(build) => match BuildRecord::of(build) {
            Some(BuildRecord { reused_image: Some(image), .. }) => {
                format!("create {} as {}", label(build), number(image))
            }
            Some(record) => format!("create {} on [{}]", label(build), number(record.base_digest)),
            None => format!("create {} from a seed", label(build)),
        },
        Action::AnnotateBuild(build, _) => format!("annotate {}", label(build)),
        Action::Transition(build, to) => format!("{} is {}", label(build), to.state().as_str()),
        Action::DeleteBuild(build, _) => format!("delete {}", label(build)),
        Action::RemoveObsoleteFinalizer(build) => format!("release {}", label(build)),
        Action::ProbeDigestForm(_) => "probe the CRD".into(),
        Action::RunTask(task) => match &task.work {
            Work::ResolveBase { .. } => "resolve".into(),
            Work::CheckImage { image, .. } => format!("check {}", number(&image.image)),
            Work::VerifyBase { base, .. } => format!("verify {}", number(base)),
            Work::Sign(all) => {
                format!("sign {}", numbers(&Vec::from_iter(all.iter().map(|it| it.image.clone()))))
            }
            Work::CheckBase { base, .. } => format!("check base {}", number(base)),
            Work::CheckPin(image, _) => format!("check pin {}", number(&image.reference)),
            Work::RemoveScratch(images) => format!("remove {} scratch images", images.len()),
            Work::Assemble(it) => match &it.source {
                Source::Base => format!("assemble on the base in [{}]", numbers(&it.base_copies)),
                Source::EarlierOrJob(images) => {
                    format!("assemble on [{}] or a Job", numbers(images))
                }
                Source::Job { .. } => "assemble on the Job's result".into(),
            },
        },
        Action::ConfirmImage { becomes_current, .. } => format!("confirm, new: {becomes_current}"),
        Action::ReadJob(_) => "read the Job".into(),
        Action::WriteJobInput(_, input) => format!("write {:?}", input.kind),
        Action::CreateJob(it) => {
            format!("create a Job for {}", BuildRecord::of(&it.build).unwrap().job_reason)
        }
        Action::NoteAttempts { job, .. } => format!("note {} failures", job.status.failed),
        Action::DeleteJob(..) => "delete the Job".into(),
        Action::DeleteJobInput(kind, _) => format!("delete {kind:?}"),
        Action::WarnOfScratch(_, cause) => format!("warn: {cause}"),
    }
}

#[track_caller]
fn assert_decisions<const N: usize>(cases: [(&str, World, &str); N]) {
    let wrong = cases.iter().filter(|(_, world, expected)| world.decision() != *expected);
    let wrong: Vec<_> =
        wrong.map(|(case, world, _)| format!("{case}: {}", world.decision())).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}
