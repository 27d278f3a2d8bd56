//! What the report says, and the target of each row.

use self::Target::{AtMost, Gain, Growth};
use self::Unit::{Bytes, Count, Seconds, Share, Times};

pub(super) struct Row {
    pub(super) label: &'static str,
    pub(super) unit: Unit,
    pub(super) figure: &'static str,
    /// The sum of these is what the figure is compared with.
    pub(super) against: &'static [&'static str],
    pub(super) target: Target,
}

#[derive(Clone, Copy)]
pub(super) enum Unit {
    Seconds,
    Bytes,
    Share,
    Times,
    Count,
}

pub(super) enum Target {
    None,
    AtMost(f64),
    /// At least this many times less than the other.
    Gain(f64),
    /// At most this many times the other.
    Growth(f64),
}

const NONE: Target = Target::None;

const fn row(
    label: &'static str,
    unit: Unit,
    figure: &'static str,
    against: &'static [&'static str],
    target: Target,
) -> Row {
    Row { label, unit, figure, against, target }
}

pub(super) const SECTIONS: [(&str, &[Row]); 8] = [
    ("| Measure | machinist | Go | Gain | Target |", BESIDE_GO),
    ("| Images | machinist | Compared with | Gain | Target |", IMAGES),
    ("| Signing | With | Without | Growth | Target |", SIGNING),
    ("| A base like fedora-bootc | machinist | Compared with | Gain | Target |", BOOTC),
    ("| Manager | machinist | | | Target |", ALONE),
    ("| Scale | Full | A tenth | Growth | Target |", SCALE),
    ("| Rollout | Full | A tenth | Growth | Target |", ROLLOUT),
    ("| Agent | machinist | | | Target |", AGENT),
];

#[rustfmt::skip]
pub(super) const BESIDE_GO: &[Row] = &[
    row("Resident memory", Bytes, "memory.resident", &["go.memory.resident"], Gain(10.0)),
    row("Anonymous memory", Bytes, "memory.anonymous", &["go.memory.anonymous"], NONE),
    row("Resident, with a separate operand", Bytes, "apart.resident", &["go.memory.resident"], NONE),
    row("Anonymous, with a separate operand", Bytes, "apart.anonymous", &["go.memory.anonymous"], NONE),
    row("Memory added by 1,000 MachineConfigs", Bytes, "cache.added", &["go.cache.added"], NONE),
    row("Stripped binaries", Bytes, "binary", &["go.binary"], AtMost(20e6)),
    row("First image", Seconds, "small.first", &["go.first_job", "buildah"], Gain(10.0)),
    row("Kernel argument to new digest", Seconds, "small.edit", &["go.first_job", "buildah"], Gain(100.0)),
    row("Admission review: CPU", Seconds, "review.cpu", &["go.review.cpu"], Gain(5.0)),
    row("Admission review: median", Seconds, "review.p50", &["go.review.p50"], NONE),
    row("Admission review: p99", Seconds, "review.p99", &["go.review.p99"], Gain(2.0)),
    row("Observed change to roll", Seconds, "roll", &["go.roll"], Gain(1.0)),
    row("Requests for an observed change", Count, "roll.requests", &["go.roll.requests"], AtMost(2.0)),
    row("Start to ready and first roll", Seconds, "start", &["go.start"], Gain(1.0)),
];

#[rustfmt::skip]
const IMAGES: &[Row] = &[
    row("Small base: compressed size", Bytes, "small.bytes", &[], NONE),
    row("Small base: first image, and `gzip -dc`", Seconds, "small.first", &["small.gzip"], Gain(0.67)),
    row("Small base: edit to digest, and a buildah Job", Seconds, "small.edit", &["buildah"], Gain(20.0)),
    row("Large base: compressed size", Bytes, "large.bytes", &[], NONE),
    row("Large base: paths", Count, "large.paths", &[], NONE),
    row("Large base: first image, and `gzip -dc`", Seconds, "large.first", &["large.gzip"], Gain(0.67)),
    row("Large base: edit to digest, and on the small base", Seconds, "large.edit", &["small.edit"], AtMost(0.3)),
    row("Large base: peak memory", Bytes, "large.peak", &[], AtMost(64e6)),
    row("Containerfile build, and a buildah Job", Seconds, "job", &["buildah"], NONE),
    row("Containerfile build: time beyond that Job", Seconds, "job.extra", &[], AtMost(2.0)),
];

#[rustfmt::skip]
const SIGNING: &[Row] = &[
    row("Edit to digest", Seconds, "signed.edit", &["unsigned.edit"], Growth(1.25)),
];

#[rustfmt::skip]
const BOOTC: &[Row] = &[
    row("First image", Seconds, "bootc.first", &[], NONE),
    row("First image: layers read, of 260", Count, "bootc.first_reads", &[], AtMost(260.0)),
    row("First image for one architecture: layers read", Count, "bootc.one_reads", &[], AtMost(65.0)),
    row("Edit to digest", Seconds, "bootc.edit", &[], NONE),
    row("Edit to digest after a restart", Seconds, "bootc.restart", &[], NONE),
    row("Layers read for edits", Count, "bootc.edit_reads", &[], AtMost(0.0)),
    row("Layers read after a change of leader", Count, "bootc.successor_reads", &[], AtMost(0.0)),
    row("Layers read after a restart", Count, "bootc.restart_reads", &[], AtMost(0.0)),
    row("Peak memory of the manager", Bytes, "bootc.peak", &[], AtMost(48e6)),
    row("Ten times the files: edit to digest, and on the base itself", Seconds, "tenfold.edit", &["bootc.edit"], NONE),
    row("Ten times the files: layers read after the first image", Count, "tenfold.later_reads", &[], AtMost(0.0)),
    row("Ten times the files: peak memory", Bytes, "tenfold.peak", &[], NONE),
    row("`machinist build` for 4 architectures, and `crane append` for one: CPU", Seconds, "build.all.cpu", &["append.cpu"], Gain(1.0)),
    row("The same: wall time", Seconds, "build.all.wall", &["append.wall"], Gain(1.0)),
    row("Both for one architecture: CPU", Seconds, "build.one.cpu", &["append.cpu"], Gain(1.0)),
    row("The same: wall time", Seconds, "build.one.wall", &["append.wall"], Gain(1.0)),
    row("Peak disk use of a Job, and the unpacked base", Bytes, "disk.job", &["disk.base"], Gain(0.5)),
    row("Peak memory for a remote file of 100 MiB in 8 pools, and in one", Bytes, "sources.8", &["sources.1"], Gain(0.95)),
];

#[rustfmt::skip]
const ALONE: &[Row] = &[
    row("Validate, merge and name 100 MachineConfigs", Seconds, "render.alone.100", &[], AtMost(0.0066)),
    row("Validate, merge and name 1,000", Seconds, "render.alone.1000", &[], AtMost(0.072)),
    row("All CPU for that edit of 100, API calls included", Seconds, "render.100", &[], NONE),
    row("All CPU for that edit of 1,000", Seconds, "render.1000", &[], NONE),
    row("Growth from 100 to 1,000", Times, "render.growth", &[], AtMost(10.0)),
    row("`check` on 1,000 MachineConfigs, with 5,000 files", Seconds, "check.1000", &[], AtMost(1.0)),
    row("JSON of 1,000 MachineConfigs and their renders", Bytes, "cache.json", &[], NONE),
    row("Memory that they add, over that JSON", Times, "cache.to_json", &[], AtMost(1.2)),
    row("`render` on 8 MB of MachineConfigs: peak memory", Bytes, "reading.configs", &[], AtMost(150e6)),
    row("`render` on 8 MB of one-letter values: peak memory", Bytes, "reading.dense", &[], AtMost(150e6)),
    row("100 reviews of 6.5 MB at once: peak memory", Bytes, "burst.peak", &[], AtMost(100e6)),
    row("The same: reviews not answered", Count, "burst.unanswered", &[], AtMost(0.0)),
    row("The same: slowest ordinary review meanwhile", Seconds, "burst.ordinary", &[], NONE),
    row("`machinist preview` of 10,000 pods in a cluster: CPU", Seconds, "preview.cluster", &[], AtMost(1.0)),
    row("The same from a file", Seconds, "preview.file", &[], AtMost(1.0)),
    row("Change to roll, with one ConfigObserver", Seconds, "observers.one", &[], NONE),
    row("The same with 1,000", Seconds, "observers.thousand", &[], NONE),
    row("Their ratio", Times, "observers.growth", &[], AtMost(1.2)),
    row("1,000 ConfigObservers: peak memory", Bytes, "observers.peak", &[], AtMost(64e6)),
    row("1,000 ConfigObservers: watches", Count, "observers.watches", &[], NONE),
    row("Watches left once they are deleted", Count, "observers.left", &[], AtMost(0.0)),
    row("Hand-over", Seconds, "handover", &[], NONE),
    row("Hand-over, in API round trips", Count, "handover.round_trips", &[], AtMost(10.0)),
    row("CPU at rest, of one core", Share, "rest.cpu", &[], AtMost(0.001)),
    row("Requests at rest, but for watches and the lease", Count, "rest.requests", &[], AtMost(0.0)),
];

#[rustfmt::skip]
const SCALE: &[Row] = &[
    row("Start to ready", Seconds, "full.ready", &["tenth.ready"], Growth(10.0)),
    row("Start to an image for every pool", Seconds, "full.converged", &["tenth.converged"], Growth(10.0)),
    row("CPU until then", Seconds, "full.cpu", &["tenth.cpu"], Growth(10.0)),
    row("Resident memory", Bytes, "full.resident", &["tenth.resident"], Growth(10.0)),
    row("Peak memory", Bytes, "full.peak", &["tenth.peak"], Growth(10.0)),
    row("One edit: to new digest", Seconds, "full.edit", &["tenth.edit"], Growth(1.2)),
    row("One edit: CPU", Seconds, "full.edit_cpu", &["tenth.edit_cpu"], NONE),
    row("One edit: pools touched", Count, "full.edit_pools", &["tenth.edit_pools"], AtMost(1.0)),
    row("A Node's new label: CPU", Seconds, "full.node_cpu", &["tenth.node_cpu"], Growth(10.0)),
    row("New base: every pool rebuilt", Seconds, "full.rebase", &["tenth.rebase"], Growth(10.0)),
    row("New base: reads of its layer", Count, "full.base_reads", &["tenth.base_reads"], AtMost(1.0)),
    row("New base: most connections to the registry", Count, "full.connections", &["tenth.connections"], NONE),
    row("Longest gap between lease renewals, due every 2 s", Seconds, "full.lease_gap", &["tenth.lease_gap"], AtMost(4.0)),
];

/// Linear growth is tenfold. A tenth more is allowed for retries, which depend on the load.
#[rustfmt::skip]
const ROLLOUT: &[Row] = &[
    row("Nodes", Count, "full.rollout.nodes", &["tenth.rollout.nodes"], NONE),
    row("CPU until every node has joined", Seconds, "full.rollout.joining_cpu", &["tenth.rollout.joining_cpu"], Growth(11.0)),
    row("From an edit until every node is updated", Seconds, "full.rollout.time", &["tenth.rollout.time"], NONE),
    row("CPU until then", Seconds, "full.rollout.cpu", &["tenth.rollout.cpu"], Growth(11.0)),
    row("Writes", Count, "full.rollout.writes", &["tenth.rollout.writes"], Growth(11.0)),
    row("Reads", Count, "full.rollout.reads", &["tenth.rollout.reads"], Growth(11.0)),
    row("Peak memory", Bytes, "full.rollout.peak", &["tenth.rollout.peak"], AtMost(150e6)),
    row("From a freed slot to the next node", Seconds, "full.rollout.slot", &["tenth.rollout.slot"], AtMost(0.2)),
    row("The slowest of those", Seconds, "full.rollout.slowest_slot", &["tenth.rollout.slowest_slot"], AtMost(0.2)),
];

#[rustfmt::skip]
const AGENT: &[Row] = &[
    row("From an edit to a live node", Seconds, "live.edit", &[], NONE),
    row("From the hand-over to a live node", Seconds, "live.handover", &[], AtMost(5.0)),
    row("From the hand-over until the node has passed its gate", Seconds, "live.verified", &[], NONE),
    row("At rest: resident memory", Bytes, "agent.resident", &[], AtMost(15e6)),
    row("At rest: anonymous memory", Bytes, "agent.anonymous", &[], NONE),
    row("At rest: CPU, of one core", Share, "agent.cpu", &[], NONE),
    row("At rest: requests, but for its watch", Count, "agent.requests", &[], AtMost(0.0)),
];
