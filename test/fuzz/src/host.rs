//! Checks of what the agent reads from its host and its MachineOSNode, and of a policy's windows.

use std::sync::LazyLock;
use std::time::Duration;

use machinist_agent::{Deployments, Record};
use machinist_layer::kargs;
use machinist_osconfig::Schedule;
use machinist_seal::{Destination, PrivateKey, PublicKey};

use crate::Accepted;

/// A reply is read or refused.
pub(crate) fn bootc_status(input: &[u8]) -> Accepted {
    Deployments::parse(&String::from_utf8_lossy(input)).ok().map(drop)
}

/// The agent's record reads back as it was written.
pub(crate) fn agent_record(input: &[u8]) -> Accepted {
    let record = Record::parse(input).ok()?;
    let written = serde_json::to_vec(&record).expect("a record is JSON");
    assert_eq!(Record::parse(&written).expect("what was written"), record);
    Some(())
}

/// The first line is a kernel command line, and the rest a file of `kargs.d`. Only the file's own
/// arguments can be missing, and none is once they are all on the line.
pub(crate) fn command_line(input: &[u8]) -> Accepted {
    let text = String::from_utf8_lossy(input);
    let (line, file) = text.split_once('\n')?;
    let missing = |line: &str| kargs::missing(file, "x86_64", line);
    let all = missing("").ok()?;
    assert!(missing(line).expect("the same file").iter().all(|it| all.contains(it)));
    assert_eq!(missing(&format!("{} {line}", all.join(" "))), Ok(Vec::new()));
    Some(())
}

/// No input opens without having been sealed, and any value opens whole, but only where it belongs.
pub(crate) fn sealed(input: &[u8]) -> Accepted {
    static KEY: LazyLock<PrivateKey> = LazyLock::new(PrivateKey::generate);
    let (text, here) = (String::from_utf8_lossy(input), Destination { node: "a", path: "/run/a" });
    assert_eq!(KEY.open(here, &text), None);
    let sealed = PublicKey::parse(&KEY.public())?.seal(here, input).expect("a sealed value");
    assert_eq!(KEY.open(here, &sealed).as_deref(), Some(input));
    assert_eq!(KEY.open(Destination { node: "b", ..here }, &sealed), None);
    // An agent may publish any key.
    assert_eq!(KEY.open(here, &PublicKey::parse(&text)?.seal(here, b"value")?), None);
    Some(())
}

/// Windows that are closed open within eight days, at the time that they say.
pub(crate) fn windows(input: &[u8]) -> Accepted {
    let (now, windows): (_, Vec<_>) = serde_json::from_slice(input).ok()?;
    let schedule = Schedule::parse(&windows).ok()?;
    let opening = schedule.at(now);
    assert!(opening.until.is_none_or(|until| until > now));
    // Zones have skipped whole days in the past, and time ends with the year 9999.
    if !opening.is_open && (1_500_000_000..100_000_000_000).contains(&now.as_second()) {
        let until = opening.until.expect("a time at which it opens");
        assert!(until <= now + Duration::from_hours(8 * 24) && schedule.at(until).is_open);
    }
    Some(())
}
