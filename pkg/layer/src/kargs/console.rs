//! `console=`. Each driver serves the first of its devices on the command line, with that
//! argument's options. The last argument selects the device behind `/dev/console`.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};

use super::argument::{Argument, split_digits};

/// The consoles that the kernel sets up for a list of `console=` arguments.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Consoles<'a> {
    first_of_driver: BTreeMap<&'a str, (Device<'a>, &'a str)>,
    devices: BTreeSet<Device<'a>>,
    primary: Option<Device<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Device<'a> {
    driver: &'a str,
    index: u32,
}

struct Console<'a> {
    name: &'a str,
    device: Device<'a>,
    options: &'a str,
}

impl<'a> Console<'a> {
    fn of(argument: &'a Argument) -> Self {
        let (name, options) = match argument.value().unwrap_or_default() {
            "" | "null" => ("ttynull", ""),
            value => value.split_once(',').unwrap_or((value, "")),
        };
        let (driver, number) = match name.find(|c: char| c.is_ascii_digit()) {
            // A hardware address, such as 0000:00:04.0:0.0.
            _ if name.contains(':') => (name, ""),
            Some(0) => ("ttyS", name),
            Some(position) => name.split_at(position),
            None => (name, ""),
        };
        let index = split_digits(number, 10).0.parse().unwrap_or(0);
        Self { name, device: Device { driver, index }, options }
    }
}

impl<'a> Consoles<'a> {
    pub(super) fn read(members: &'a [Argument]) -> Self {
        let mut consoles = Self::default();
        for Console { device, options, .. } in members.iter().map(Console::of) {
            consoles.first_of_driver.entry(device.driver).or_insert((device, options));
            consoles.devices.insert(device);
            consoles.primary = Some(device);
        }
        consoles
    }
}

/// Whether the value of a `console=` names a device. A braille display is never the primary.
pub(super) fn is_device(value: &str) -> bool {
    !value.starts_with("brl") && !value.contains([' ', '"'])
}

/// Spells the `console=` arguments so that they keep their meaning after a bootc update. The first
/// argument of each driver stays as it was declared, and the order of these has no effect.
///
/// The other arguments, and a repeat of the primary console, get one more option: a hash of the
/// whole group. The kernel ignores the options of these arguments. Whenever the group changes,
/// bootc sees them as new, and appends them in order. The repeat also overrides the consoles that
/// an installer set.
pub(super) fn spell(members: &[Argument]) -> Vec<Argument> {
    let mut drivers = BTreeSet::new();
    let (mut spelled, mut marked) = (Vec::new(), Vec::new());
    for (position, member) in members.iter().enumerate() {
        let console = Console::of(member);
        let is_first = drivers.insert(console.device.driver);
        if is_first {
            spelled.push(member.clone());
        }
        if !is_first || position + 1 == members.len() {
            marked.push(console);
        }
    }
    let values: Vec<_> = members.iter().filter_map(Argument::value).collect();
    let hash = hex::encode(&Sha256::digest(values.join(" "))[..4]);
    // The mark starts with `m` and a hex digit, which a serial driver does not read as a setting.
    let mark = |(position, Console { name, options, .. })| {
        Argument::new(format!("console={name},{options},m{hash}{position}"))
    };
    spelled.extend(marked.into_iter().enumerate().map(mark));
    spelled
}

/// The base's arguments, except those that would override a driver's declared device or options.
pub(super) fn not_replaced(base: &[Argument], declared: &[Argument]) -> Vec<Argument> {
    let declared = Consoles::read(declared).first_of_driver;
    let stays = |member: &&Argument| {
        let Console { device, .. } = Console::of(member);
        declared.get(device.driver).is_none_or(|first| *first == (device, ""))
    };
    base.iter().filter(stays).cloned().collect()
}
