//! The measures. A figure of a Go original has the name of ours, with `go.` in front.

mod admission;
mod agent;
mod bootc;
mod burst;
mod cache;
mod check;
mod crane;
mod disk;
mod footprint;
mod handover;
mod image;
mod job;
mod observer;
mod observers;
mod preview;
mod reading;
mod render;
mod rollout;
mod scale;
mod signing;
mod sources;

use crate::Bench;
use crate::figures::Figures;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Measure {
    /// Memory on a small cluster, work at rest, and the size of the binary
    Footprint,
    /// Memory added by 1,000 MachineConfigs
    Cache,
    /// CPU to render 100 and 1,000 MachineConfigs
    Render,
    /// `machinist check` on 1,000 MachineConfigs
    Check,
    /// Peak memory of `machinist render` for 8 MB of YAML
    Reading,
    /// CPU and latency of an admission review
    Admission,
    /// Peak memory for 100 large admission reviews at once
    Burst,
    /// CPU of `machinist preview` for 10,000 pods
    Preview,
    /// From an observed change to the roll, and from start to ready
    Observer,
    /// 1,000 ConfigObservers: time to roll against one, memory, and watches left
    Observers,
    /// From SIGTERM to the successor's first sync
    Handover,
    /// From a change to its image, with no Job
    Image,
    /// The same for an image that is signed
    Signing,
    /// The manager's reads and memory on a base shaped like fedora-bootc
    Bootc,
    /// The same with ten times the files
    Tenfold,
    /// `machinist build` beside `crane append`, on a base shaped like fedora-bootc
    Crane,
    /// The disk that a Job uses for that base, on a real node
    Disk,
    /// Peak memory for one large remote file, in one pool and in eight
    Sources,
    /// 100 pools, 10,000 MachineConfigs, 5,000 Nodes and 10,000 namespaces, and a tenth of that
    Scale,
    /// A rollout to 5,000 nodes with simulated agents, and to a tenth of them
    Rollout,
    /// An idle agent, and the time from an edit to a node that has it live
    Agent,
    /// A Containerfile build beside plain buildah, on a real node
    Job,
}

impl Measure {
    pub(crate) async fn take(self, bench: &Bench, figures: &mut Figures) {
        match self {
            Self::Footprint => footprint::measure(bench, figures).await,
            Self::Cache => cache::measure(bench, figures).await,
            Self::Render => render::measure(bench, figures).await,
            Self::Reading => reading::measure(bench, figures),
            Self::Check => check::measure(bench, figures),
            Self::Admission => admission::measure(bench, figures).await,
            Self::Burst => burst::measure(bench, figures).await,
            Self::Preview => preview::measure(bench, figures).await,
            Self::Observer => observer::measure(bench, figures).await,
            Self::Observers => observers::measure(bench, figures).await,
            Self::Handover => handover::measure(bench, figures).await,
            Self::Image => image::measure(bench, figures).await,
            Self::Signing => signing::measure(bench, figures).await,
            Self::Bootc => bootc::measure(bench, "bootc", 1, figures).await,
            Self::Tenfold => bootc::measure(bench, "tenfold", 10, figures).await,
            Self::Crane => crane::measure(bench, figures).await,
            Self::Disk => disk::measure(bench, figures).await,
            Self::Sources => sources::measure(bench, figures).await,
            Self::Scale => scale::measure(bench, figures).await,
            Self::Rollout => rollout::measure(bench, figures).await,
            Self::Agent => agent::measure(bench, figures).await,
            Self::Job => job::measure(bench, figures).await,
        }
    }
}
