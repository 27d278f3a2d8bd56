//! Groups of arguments that affect one another. The order between groups has no effect.

use std::collections::{BTreeMap, HashSet};

use super::argument::Argument;
use super::console::{self, Consoles};
use super::huge_pages::HugePages;

/// Keys whose last value replaces the earlier values, besides those that start with `sysctl.`.
const LAST_WINS: &[&str] = &[
    "audit",
    "audit_backlog_limit",
    "clocksource",
    "enforcing",
    "fips",
    "init_on_alloc",
    "init_on_free",
    "intel_idle.max_cstate",
    "ipv6.disable",
    "irqaffinity",
    "mitigations",
    "net.ifnames",
    "nohz",
    "numa_balancing",
    "panic",
    "preempt",
    "processor.max_cstate",
    "psi",
    "pti",
    "rcu_nocbs",
    "selinux",
    "skew_tick",
    "systemd.unified_cgroup_hierarchy",
    "systemd.unit",
    "transparent_hugepage",
    "vsyscall",
];

/// Keys of which each repeat adds a device, a module or a unit.
const ANY_ORDER: &[&str] = &[
    "bond",
    "bridge",
    "cgroup_disable",
    "ifname",
    "ip",
    "modprobe.blacklist",
    "rd.dasd",
    "rd.dm.uuid",
    "rd.driver.blacklist",
    "rd.luks.name",
    "rd.luks.uuid",
    "rd.lvm.lv",
    "rd.lvm.vg",
    "rd.md.uuid",
    "rd.route",
    "rd.zfcp",
    "rd.znet",
    "systemd.mask",
    "systemd.wants",
    "vlan",
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Group {
    HugePages,
    Console,
    LastWins(String),
    AnyOrder(String),
    /// Any other key. Its meaning is unknown, so a host must get every value, in the declared
    /// order.
    Ordered(String),
}

impl Group {
    pub(super) fn of(argument: &Argument) -> Self {
        match (argument.key(), argument.value()) {
            ("hugepages" | "hugepagesz" | "default_hugepagesz", Some(_)) => Self::HugePages,
            ("console", Some(value)) if console::is_device(value) => Self::Console,
            // These keys set the same variable of the kernel.
            ("quiet" | "debug" | "loglevel", _) => Self::Ordered("loglevel".into()),
            ("ro" | "rw", None) => Self::LastWins("rw".into()),
            (key, Some(_)) if LAST_WINS.contains(&key) || key.starts_with("sysctl.") => {
                Self::LastWins(key.into())
            }
            (key, _) if ANY_ORDER.contains(&key) => Self::AnyOrder(key.into()),
            (key, _) => Self::Ordered(key.into()),
        }
    }

    pub(super) fn members(&self, arguments: &[Argument]) -> Vec<Argument> {
        arguments.iter().filter(|argument| Self::of(argument) == *self).cloned().collect()
    }

    /// Rewrites `members` without repeats and with the same meaning, in the form that survives the
    /// most bootc updates.
    pub(super) fn spell(&self, members: &[Argument]) -> Vec<Argument> {
        match self {
            Self::HugePages => HugePages::read(members).0.spell(),
            Self::Console => console::spell(members),
            Self::LastWins(_) => members.last().into_iter().cloned().collect(),
            Self::AnyOrder(_) | Self::Ordered(_) => last_of_each(members),
        }
    }

    /// The base's members followed by the declared members, which win where the two conflict.
    pub(super) fn merge(&self, base: &[Argument], declared: &[Argument]) -> Vec<Argument> {
        match self {
            Self::HugePages => HugePages::read(declared).0.over(HugePages::read(base).0).spell(),
            Self::Console => [&console::not_replaced(base, declared), declared].concat(),
            _ => [base, declared].concat(),
        }
    }

    /// What a host that has `held` gets from an update, if that does not mean what is `wanted`.
    pub(super) fn misordered(
        &self,
        held: &[Argument],
        wanted: &[Argument],
    ) -> Option<Vec<Argument>> {
        let got = super::bootc::switch(&self.members(held), wanted);
        (!self.means_the_same(&got, wanted)).then_some(got)
    }

    pub(super) fn means_the_same(&self, a: &[Argument], b: &[Argument]) -> bool {
        match self {
            Self::HugePages => HugePages::read(a).0 == HugePages::read(b).0,
            Self::Console => Consoles::read(a) == Consoles::read(b),
            Self::LastWins(_) => a.last() == b.last(),
            Self::AnyOrder(_) => a.iter().collect::<HashSet<_>>() == b.iter().collect(),
            Self::Ordered(_) => last_of_each(a) == last_of_each(b),
        }
    }
}

pub(super) fn partition(arguments: &[Argument]) -> BTreeMap<Group, Vec<Argument>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for argument in arguments {
        groups.entry(Group::of(argument)).or_default().push(argument.clone());
    }
    groups
}

/// Drops repeats. The last one stays, since most readers take the last value.
fn last_of_each(members: &[Argument]) -> Vec<Argument> {
    let mut seen = HashSet::new();
    let mut kept: Vec<_> = members.iter().rev().filter(|it| seen.insert(*it)).cloned().collect();
    kept.reverse();
    kept
}
