//! One node's host and agent.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use machinist_harness::{Process, StandInHost};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::pool::MOTD;
use crate::proxy::Sender;
use crate::settings;
use crate::store::{HOST, local};
use crate::world::World;

/// Where the policy puts the Secret's value.
pub(super) const SECRET_FILE: &str = "/run/app/password";
/// The unit that reads [`MOTD`].
pub(super) const UNIT: &str = "app.service";
/// An image whose [`MOTD`] says this fails [`UNIT`].
pub(super) const BROKEN: &str = "broken";

pub(crate) struct Machine {
    pub(crate) name: &'static str,
    pub(crate) host: StandInHost,
    /// Leads to the node's own port of the proxy.
    kubeconfig: Mutex<PathBuf>,
    agent: Mutex<Option<Process>>,
    ended_logs: Mutex<String>,
    /// What [`MOTD`] says in each image that the host knows, by reference.
    images: Mutex<BTreeMap<String, String>>,
    /// Whether it has run a broken image, or a fault has struck its agent.
    pub(crate) has_had_trouble: Mutex<bool>,
}

impl Machine {
    /// A host that has booted `image`. Its agent has not started.
    pub(super) async fn install(world: &World, name: &'static str, image: &str) -> Arc<Self> {
        let (kubeconfig, agent, ended_logs, images, has_had_trouble) = Default::default();
        let (reference, registry) = (image.to_owned(), world.store().registry.host().to_owned());
        let host = blocking(move || StandInHost::new(&reference)).await;
        let machine =
            Arc::new(Self { name, host, kubeconfig, agent, ended_logs, images, has_had_trouble });
        machine.learn(world, image).await;

        let url = world.proxy.listen(Sender::Agent(machine.clone())).await;
        let cluster = &world.cluster;
        *machine.kubeconfig.lock() = cluster.kubeconfig_through(&url, &cluster.ca_pem());
        blocking(move || {
            machine.connect(&url, &registry);
            machine
        })
        .await
    }

    /// Leads the host's commands to the proxy at `url`, and its skopeo to the registry.
    fn connect(&self, url: &str, registry: &str) {
        let host = &self.host;
        host.install_skopeo();
        let mirror = format!("[[registry]]\nprefix = '{HOST}'\nlocation = '{registry}'\n");
        host.write("/stand-in/registries.conf", &mirror);
        host.write("/usr/bin/real/port", &format!("{}\n", url.rsplit(':').next().unwrap()));
        for program in ["bootc", "systemctl"] {
            let path = format!("/usr/bin/{program}");
            std::fs::rename(host.path(&path), self.real(program)).unwrap();
            host.install(&path, include_str!("forward"));
        }
    }

    /// The program to which the host's `bootc` or `systemctl` is forwarded.
    pub(crate) fn real(&self, program: &str) -> PathBuf {
        self.host.path("/usr/bin/real").join(program)
    }

    /// Tells the host what an image holds.
    pub(crate) async fn learn(self: &Arc<Self>, world: &World, reference: &str) {
        if self.images.lock().contains_key(reference) {
            return;
        }
        let image = world.store().registry.pull(local(reference)).await;
        let (machine, name, motd) =
            (self.clone(), reference.to_owned(), image.text(MOTD).to_owned());
        blocking(move || machine.host.add_image(&name, &image)).await;
        if motd == BROKEN {
            self.host.fail_unit_on(reference, UNIT);
        }
        self.images.lock().insert(reference.into(), motd);
    }

    /// Whether an image is in effect, by a reboot or without one. Images differ only in [`MOTD`].
    pub(crate) fn runs(&self, reference: &str) -> bool {
        let motd = self.host.read(MOTD);
        self.host.next_boot().reference == reference
            && motd.is_some_and(|motd| self.images.lock().get(reference) == Some(&motd))
    }

    pub(crate) fn kill_agent(&self) {
        if let Some(agent) = self.agent.lock().take() {
            agent.kill();
            *self.ended_logs.lock() += &agent.log();
        }
    }

    pub(super) fn start_agent(&self) {
        let mut command = self.host.agent(settings::binary(), self.name, &self.kubeconfig.lock());
        *self.agent.lock() = Some(Process::spawn(&mut command));
    }

    /// Kills the agent and starts another, unless the host is down.
    pub(crate) fn replace_agent(&self) {
        if self.agent.lock().is_some() {
            self.kill_agent();
            self.start_agent();
        }
    }

    /// All that the node's agents have printed.
    pub(crate) fn log(&self) -> String {
        let running = self.agent.lock().as_ref().map(Process::log).unwrap_or_default();
        self.ended_logs.lock().clone() + &running
    }

    /// The host's part of the compared state.
    pub(crate) fn state(&self) -> Value {
        let host = &self.host;
        let mode = host.path(SECRET_FILE).metadata().map(|it| it.permissions().mode()).ok();
        json!({
            "booted": host.booted().reference,
            "nextBoot": host.next_boot().reference,
            "reboots": host.reboots(),
            "motd": host.read(MOTD),
            "secret": [host.read(SECRET_FILE), mode],
        })
    }
}

/// All runs share one thread, which must not wait for a host's scripts.
pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap()
}
