use std::time::Duration;

use machinist_runtime::{ElectionOptions, Key};

use crate::flags::duration;

#[derive(clap::Args)]
#[command(next_help_heading = "Leader election")]
pub(super) struct ElectionFlags {
    /// Hold an election, so that one replica writes at a time
    #[arg(long, action = clap::ArgAction::Set, default_value_t = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    leader_elect: bool,

    /// The Lease's namespace [default: --namespace]
    #[arg(long, value_name = "NAME")]
    resourcelock_namespace: Option<String>,

    /// The Lease's name
    #[arg(long, default_value = "machinist", value_name = "NAME")]
    leader_elect_resource_name: String,

    /// How long a standby waits after the last renewal that it saw
    #[arg(long, default_value = "15s", value_parser = duration, value_name = "DURATION")]
    leader_elect_lease_duration: Duration,

    /// How long a leader goes on without a renewal
    #[arg(long, default_value = "10s", value_parser = duration, value_name = "DURATION")]
    leader_elect_renew_deadline: Duration,

    /// The time between renewals
    #[arg(long, default_value = "2s", value_parser = duration, value_name = "DURATION")]
    leader_elect_retry_period: Duration,
}

impl ElectionFlags {
    pub(super) fn options(&self, default_namespace: &str) -> Option<ElectionOptions> {
        let namespace = self.resourcelock_namespace.as_deref().unwrap_or(default_namespace);
        let mut options =
            ElectionOptions::new(Key::namespaced(namespace, &self.leader_elect_resource_name));
        options.lease_duration = self.leader_elect_lease_duration;
        options.renew_deadline = self.leader_elect_renew_deadline;
        options.retry_period = self.leader_elect_retry_period;
        self.leader_elect.then_some(options)
    }
}
