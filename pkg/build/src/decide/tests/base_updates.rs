use machinist_api::os_build::BASE_UPDATE_AVAILABLE;
use machinist_image::{Error, ErrorKind};
use machinist_runtime::RetryableError;

use super::*;
use crate::base_polls::PollAnswer;
use crate::state::NewerBases;

type Check = TaskStatus<TaskResult>;

fn usable(_: &str) -> Check {
    let (architectures, time) = (Default::default(), Timestamp::UNIX_EPOCH);
    TaskStatus::Done(TaskResult::Described {
        architectures,
        trusted_keys: Default::default(),
        time,
    })
}

/// The check of the base `number` fails for this reason.
fn failing(number: &'static str, reason: &'static str) -> impl Fn(&str) -> Check {
    move |base| match base == number {
        true => TaskStatus::Retrying(RetryableError::new(reason, "no")),
        false => usable(base),
    }
}

impl World {
    /// With its first image on the base 100, and a minimum age of 60 s.
    fn following() -> Self {
        Self::ready().policy_spec(json!({"base": {"follow": {"minimumAge": "1m"}}}))
    }

    /// Syncs with this answer of a poll at `second`. `check` answers for each base's number.
    fn polled(
        self,
        second: i64,
        digest: Result<Digest, Error>,
        check: impl Fn(&str) -> Check,
    ) -> Self {
        let time = Timestamp::from_second(second).unwrap();
        let answer = PollAnswer { digest, asked: time, answered: time };
        let mut world = self.with(|it| (it.base_answer, it.tasks) = (Some(answer), HashMap::new()));
        loop {
            world = world.settle();
            let update = base_update(&world.0, &world.decide().verdict.unwrap());
            world = world.config(|config| {
                let (list, value) =
                    (&mut config.status.as_mut().unwrap().conditions, update.condition);
                status::set_condition(list, BASE_UPDATE_AVAILABLE, value.as_ref(), None, time);
            });
            let mut has_changed = false;
            for action in update.actions {
                world = match action {
                    Action::RunTask(task) if world.0.tasks.contains_key(&task.key()) => continue,
                    Action::RunTask(task) => {
                        let Work::CheckBase { base, .. } = &task.work else { unreachable!() };
                        world.with(|it| drop(it.tasks.insert(task.key(), check(&number(base)))))
                    }
                    Action::AnnotateConfig(annotations) => world.write(annotations),
                    Action::RecordBase(record) => world.write(record.annotations()),
                    other => panic!("{}", describe(&other)),
                };
                has_changed = true;
            }
            if !has_changed {
                return world;
            }
        }
    }

    fn sees(self, second: i64, base: u8) -> Self {
        self.polled(second, Ok(digest(base)), usable)
    }

    fn fails(self, second: i64, kind: ErrorKind) -> Self {
        self.polled(second, Err(Error::new(kind, "no")), usable)
    }

    /// The recorded base, those that wait, and the condition.
    fn base_state(&self) -> String {
        let config = self.0.config.as_ref().unwrap();
        let base = self.0.base_record(config);
        let newer = NewerBases::of(config, &base).into_iter().map(|it| number(it.digest));
        let list = &config.status.as_ref().unwrap().conditions;
        let condition = machinist_api::conditions::find(list, BASE_UPDATE_AVAILABLE);
        let condition = condition.map(|it| format!("{} {}", it.status, it.reason));
        let newer = Vec::from_iter(newer).join(",");
        format!("{} [{newer}] {}", number(base.digest), condition.unwrap_or_default())
    }
}

#[test]
fn a_newer_base_is_always_reported_and_adopted_only_as_the_policy_says() {
    use ErrorKind::{Denied, Unavailable};
    let (ready, following) = (World::ready, World::following);
    let one = || following().sees(0, 101);
    let two = || one().sees(10, 102);
    let adopted = || one().sees(60, 101);
    let by_digest = following().render("two", json!({"osImageURL": image(7)})).built(2);
    let seeded = World::new().annotate(keys::PRE_BUILT, &image(9)).synced();
    let rebuilt = two().annotate(keys::REBUILD, "").resolved(103).built(2);
    let failed = adopted().done(TaskResult::Failed("no".into())).synced();
    let checked = |check| two().polled(70, Ok(digest(102)), failing("102", check));
    for (case, world, expected) in [
        ("the same digest", ready().sees(0, 100), "100 [] False UpToDate"),
        ("no policy", ready().sees(0, 101).sees(999, 102), "100 [102] True NewerBase"),
        ("too young", one().sees(59, 101), "100 [101] True WaitingForMinimumAge"),
        ("old enough", adopted(), "101 [] True Adopting"),
        ("built", adopted().built(2).sees(61, 101), "101 [] False UpToDate"),
        ("its build fails", failed.clone().sees(61, 101), "101 [] True Adopting"),
        ("a later base mends it", failed.sees(61, 102).sees(121, 102), "102 [] True Adopting"),
        ("a build runs", adopted().sees(61, 102).sees(121, 102), "101 [102] True Adopting"),
        ("only the older is old", two().sees(60, 102), "101 [102] True WaitingForMinimumAge"),
        ("both are old", two().sees(70, 102), "102 [] True Adopting"),
        ("withdrawn", two().sees(70, 100), "100 [] False UpToDate"),
        ("the later is withdrawn", two().sees(70, 101), "101 [] True Adopting"),
        ("a rebuild overtakes both", rebuilt.sees(70, 103), "103 [] False UpToDate"),
        ("an outage", one().fails(99, Unavailable), "100 [101] True WaitingForMinimumAge"),
        ("an outage at rest", ready().fails(0, Unavailable), "100 [] False UpToDate"),
        (
            "a refusal",
            ready().fails(0, Denied).fails(1, Unavailable),
            "100 [] Unknown BaseCheckFailed",
        ),
        ("a refusal ends", ready().fails(0, Denied).sees(1, 100), "100 [] False UpToDate"),
        (
            "an outage in the check",
            checked("RegistryUnavailable"),
            "100 [101,102] True WaitingForMinimumAge",
        ),
        ("the newer is unsigned", checked("BaseUnverified"), "101 [102] True BaseUnverified"),
        (
            "unsigned",
            one().polled(60, Ok(digest(101)), failing("101", "BaseUnverified")),
            "100 [101] True BaseUnverified",
        ),
        (
            "the older is gone",
            two().polled(60, Ok(digest(102)), failing("101", "ImageNotFound")),
            "100 [102] True WaitingForMinimumAge",
        ),
        ("by digest", by_digest.sees(0, 101), "7 [] False BaseHasNoTag"),
        ("seeded", seeded.sees(0, 101), " [] Unknown BaseUnknown"),
    ] {
        assert_eq!(world.base_state(), expected, "{case}");
    }
}

#[test]
fn a_tag_that_moves_each_second_is_followed_with_a_bounded_record() {
    let (mut world, mut adoptions) = (World::following(), Vec::new());
    for second in 1..=150 {
        world = world.sees(second.into(), 100 + second);
        let config = world.0.config.clone().unwrap();
        let base = world.0.base_record(&config);
        assert!(NewerBases::of(&config, &base).len() <= 32);
        if world.0.current().and_then(|it| BuildRecord::of(it)).unwrap().base_digest != base.digest
        {
            let first_seen = number(base.digest).parse::<u8>().unwrap() - 100;
            assert!(second - first_seen >= 60, "adopted at {second}, seen at {first_seen}");
            adoptions.push(second);
            world = world.built(second + 1);
        }
    }
    assert_eq!(adoptions[0], 61);
    assert!(adoptions.last() > Some(&140), "{adoptions:?}");
}
