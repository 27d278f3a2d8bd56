//! What lies below the config layer: the base image, and whatever programs must add to it.

use std::collections::BTreeSet;
use std::fmt;

use machinist_api::machineconfiguration::MachineConfigSpec;
use machinist_api::os_build::{Containerfile, ContainerfileArch, MachineOSConfigSpec};
use machinist_api::policy::MachineOSPolicySpec;
use machinist_ignition::Selection;
use serde_json::json;

use crate::JobFiles;
use crate::build_names::sha256;

const PATHS_SHOWN: usize = 10;

/// An input of the foundation, and so a reason for a Job to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobReason {
    /// The render's `osImageURL`.
    BaseImage,
    /// The MachineOSConfig's Containerfile for the architecture.
    Containerfile,
    /// The render's extensions, or the image that they come from.
    Extensions,
    /// The render's `kernelType`.
    KernelType,
    /// The ControllerConfig's `additionalTrustBundle`.
    TrustBundle,
    /// Configured files or units that the Job's steps can read, by path.
    Files(Vec<String>),
}

impl fmt::Display for JobReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BaseImage => "the base image",
            Self::Containerfile => "the Containerfile",
            Self::Extensions => "the extensions",
            Self::KernelType => "the kernel type",
            Self::TrustBundle => "the trust bundle",
            Self::Files(paths) => {
                let shown = paths.iter().take(PATHS_SHOWN).map(|it| it.escape_debug().to_string());
                f.write_str(&Vec::from_iter(shown).join(", "))?;
                return match paths.len().saturating_sub(PATHS_SHOWN) {
                    0 => Ok(()),
                    more => write!(f, " and {more} more"),
                };
            }
        })
    }
}

/// The inputs of an image's foundation. Two images with equal inputs can share one.
///
/// ```
/// use machinist_api::machineconfiguration::MachineConfigSpec;
/// use machinist_osconfig::{JobReason, FoundationInputs};
///
/// let plain = MachineConfigSpec::default();
/// let realtime = MachineConfigSpec { kernel_type: "realtime".into(), ..plain.clone() };
/// let [plain, realtime] = [plain, realtime].map(|spec| FoundationInputs::new(&spec, None, "amd64"));
/// assert_eq!(plain.job_reasons(), []);
/// assert_eq!(realtime.job_reasons_after(&plain), [JobReason::KernelType]);
/// assert_eq!(realtime.job_reasons_after(&realtime), []);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FoundationInputs {
    /// The base image as the render names it, perhaps by tag.
    pub base: String,
    /// The architecture, as nodes and images name it, such as `amd64`.
    pub architecture: String,
    /// The Containerfile. Empty unless it holds an instruction.
    pub containerfile: String,
    /// The names of the extensions to install.
    pub extensions: BTreeSet<String>,
    /// The image with the extensions' packages. Empty unless a package is to be installed.
    pub extensions_image: String,
    /// Empty for the default kernel.
    pub kernel_type: String,
    /// PEM certificates, or empty.
    pub trust_bundle: Vec<u8>,
    /// The files that a Job reads. Empty until [`with_job_files`](Self::with_job_files), and
    /// without a Job.
    pub files: JobFiles,
}

impl FoundationInputs {
    /// The inputs for a rendered MachineConfig, for an architecture such as `amd64`.
    pub fn new(
        render: &MachineConfigSpec,
        config: Option<&MachineOSConfigSpec>,
        architecture: &str,
    ) -> Self {
        let kernel_type = if render.kernel_type == "default" { "" } else { &render.kernel_type };
        let installs = !kernel_type.is_empty() || !render.extensions.is_empty();
        let extensions_image = &render.base_os_extensions_container_image;
        let entry = config.and_then(|config| chosen_containerfile(config, architecture));
        Self {
            base: render.os_image_url.clone(),
            architecture: architecture.to_owned(),
            containerfile: entry.map(|entry| instructions(&entry.content)).unwrap_or_default(),
            extensions: render.extensions.iter().cloned().collect(),
            extensions_image: if installs { extensions_image.clone() } else { String::new() },
            kernel_type: kernel_type.to_owned(),
            trust_bundle: Vec::new(),
            files: JobFiles::default(),
        }
    }

    /// Adds the ControllerConfig's `additionalTrustBundle`.
    #[must_use]
    pub fn with_trust_bundle(mut self, pem: &[u8]) -> Self {
        self.trust_bundle = if pem.trim_ascii().is_empty() { Vec::new() } else { pem.to_vec() };
        self
    }

    /// Adds the files and units of the same render that a Job would read. This comes last, since
    /// the other inputs decide whether there is a Job. The error names the policy's field.
    pub fn with_job_files(
        mut self,
        render: &MachineConfigSpec,
        policy: Option<&MachineOSPolicySpec>,
    ) -> Result<Self, String> {
        let globs = policy.and_then(|policy| policy.job_inputs.as_deref());
        let invalid = |error| format!("spec.jobInputs: {error}");
        Selection::new(globs.into_iter().flatten().map(String::as_str)).map_err(invalid)?;
        if self.needs_job() {
            let has_containerfile = !self.containerfile.is_empty();
            self.files = JobFiles::new(render, has_containerfile, globs).map_err(invalid)?;
        }
        Ok(self)
    }

    /// Why a Job must make this foundation. Empty if the base image is the foundation.
    pub fn job_reasons(&self) -> Vec<JobReason> {
        holding([
            (JobReason::Containerfile, !self.containerfile.is_empty()),
            (JobReason::Extensions, !self.extensions.is_empty()),
            (JobReason::KernelType, !self.kernel_type.is_empty()),
            (JobReason::TrustBundle, !self.trust_bundle.is_empty()),
        ])
    }

    /// Why a Job would run although an image of `earlier` exists. Empty if none would.
    ///
    /// A Job also runs when one of its files has a URL that now serves other bytes. Only the build
    /// can tell that.
    pub fn job_reasons_after(&self, earlier: &Self) -> Vec<JobReason> {
        if !self.needs_job() {
            return Vec::new();
        }
        let other_packages = !self.extensions_image.is_empty()
            && !earlier.extensions_image.is_empty()
            && self.extensions_image != earlier.extensions_image;
        let changed = self.files.changed_since(&earlier.files);
        // For a first Job every file is new, so files are not a useful reason.
        let has_changed = earlier.needs_job() && !changed.is_empty();
        holding([
            (JobReason::BaseImage, self.base != earlier.base),
            (JobReason::Containerfile, self.containerfile != earlier.containerfile),
            (JobReason::Extensions, self.extensions != earlier.extensions || other_packages),
            (JobReason::KernelType, self.kernel_type != earlier.kernel_type),
            (JobReason::TrustBundle, self.trust_bundle != earlier.trust_bundle),
            (JobReason::Files(changed), has_changed),
        ])
    }

    /// Says why, if the architecture has no kernel of this type.
    pub fn check_kernel_type(&self) -> Result<(), String> {
        if self.kernel_type == "64k-pages" && self.architecture != "arm64" {
            return Err(format!("64k-pages needs arm64, but the pool is {}", self.architecture));
        }
        Ok(())
    }

    /// Whether programs must run to make this foundation.
    pub fn needs_job(&self) -> bool {
        !self.job_reasons().is_empty()
    }

    /// The hash of these inputs, except the [files](JobFiles::hash), on the base with this digest.
    /// Changing how it is computed would rebuild every image.
    pub fn hash(&self, base_digest: &str) -> String {
        let programs = self.needs_job().then(|| {
            json!([
                self.architecture,
                self.containerfile,
                self.extensions,
                self.extensions_image,
                self.kernel_type,
                sha256(&self.trust_bundle),
            ])
        });
        sha256(json!([base_digest, programs]).to_string())
    }
}

fn holding<const N: usize>(reasons: [(JobReason, bool); N]) -> Vec<JobReason> {
    reasons.into_iter().filter_map(|(reason, holds)| holds.then_some(reason)).collect()
}

fn chosen_containerfile<'a>(
    config: &'a MachineOSConfigSpec,
    architecture: &str,
) -> Option<&'a Containerfile> {
    let entries = config.container_file.as_deref()?;
    let entry = |wanted| entries.iter().find(|e| e.containerfile_arch.architecture() == wanted);
    entry(Some(architecture)).or_else(|| entry(ContainerfileArch::NoArch.architecture()))
}

/// The text without a byte-order mark or CRLF line ends. Empty if it has only comments.
pub(crate) fn instructions(text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let is_instruction = |line: &str| !line.is_empty() && !line.starts_with('#');
    if text.lines().map(str::trim).any(is_instruction) { text } else { String::new() }
}

/// A warning, if the config has Containerfiles but none for this architecture.
pub fn ignored_containerfiles(config: &MachineOSConfigSpec, architecture: &str) -> Option<String> {
    let has_entries = config.container_file.as_ref().is_some_and(|entries| !entries.is_empty());
    (has_entries && chosen_containerfile(config, architecture).is_none()).then(|| {
        format!("spec.containerFile is ignored: it has no entry for {architecture} or NoArch")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};

    use super::*;

    fn inputs(render: Value, entries: Value, architecture: &str) -> FoundationInputs {
        let container_file = from_value(entries).unwrap();
        let config = MachineOSConfigSpec { container_file, ..Default::default() };
        FoundationInputs::new(&from_value(render).unwrap(), Some(&config), architecture)
    }

    #[test]
    fn files_and_kernel_arguments_need_no_job() {
        let render = json!({
            "kernelArguments": ["quiet"],
            "kernelType": "default",
            "baseOSExtensionsContainerImage": "example.com/extensions",
            "config": {"ignition": {"version": "3.5.0"}},
        });
        let inputs = inputs(render, json!([{"content": "\n # later\n"}]), "amd64");
        assert_eq!(inputs.clone().with_trust_bundle(b"\n").job_reasons(), []);
        assert_eq!(inputs.with_trust_bundle(b"PEM").job_reasons(), [JobReason::TrustBundle]);
    }

    #[test]
    fn an_architecture_takes_its_own_containerfile_before_noarch() {
        let entries =
            json!([{"content": "RUN any"}, {"containerfileArch": "AMD64", "content": "RUN x86"}]);
        assert_eq!(inputs(json!({}), entries.clone(), "amd64").containerfile, "RUN x86");
        assert_eq!(inputs(json!({}), entries, "arm64").containerfile, "RUN any");
    }

    #[test]
    fn a_byte_order_mark_and_crlf_change_nothing() {
        let of = |text: &str| inputs(json!({}), json!([{"content": text}]), "amd64");
        assert_eq!(of("\u{feff}RUN a \\\r\n b\r\n"), of("RUN a \\\n b\n"));
    }

    #[test]
    fn the_hash_changes_exactly_when_a_job_would_run() {
        let steps = json!([{"content": "RUN a"}]);
        let with = |render| inputs(render, steps.clone(), "amd64");
        let image = "baseOSExtensionsContainerImage";
        let all = [
            with(json!({})),
            with(json!({"kernelArguments": ["quiet"], image: "example.com/unused"})),
            with(json!({"osImageURL": "example.com/other"})),
            with(json!({"extensions": ["ipsec", "sysstat"], image: "example.com/a"})),
            with(json!({"extensions": ["sysstat", "ipsec", "ipsec"], image: "example.com/a"})),
            with(json!({"extensions": ["ipsec", "sysstat"], image: "example.com/b"})),
            with(json!({"kernelType": "realtime"})),
            with(json!({})).with_trust_bundle(b"PEM"),
            inputs(json!({}), json!([{"content": "RUN b"}]), "amd64"),
        ];
        let hashes: BTreeSet<_> = all.iter().map(|r| r.hash(&r.base)).collect();
        assert_eq!(hashes.len(), all.len() - 2);
        for (a, b) in all.iter().flat_map(|a| all.iter().map(move |b| (a, b))) {
            let same = a.hash(&a.base) == b.hash(&b.base);
            assert_eq!(a.job_reasons_after(b).is_empty(), same, "{a:?} after {b:?}");
        }
    }

    #[test]
    fn a_job_runs_for_the_changed_paths_that_its_steps_can_read() {
        const CA: &str = "/etc/pki/ca-trust/source/anchors/a.pem";
        let reasons = |entries: Value, job_inputs: Value, changed: &[&str]| {
            let policy = from_value(json!({"jobInputs": job_inputs})).unwrap();
            let [before, after] = [&[][..], changed].map(|changed| {
                let file = |path| json!({"path": path, "mode": changed.contains(&path) as u8});
                let key = format!("key {}", changed.len());
                let render = json!({
                    "extensions": ["sysstat"],
                    "kernelArguments": changed,
                    "config": {
                        "ignition": {"version": "3.5.0"},
                        "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": [key]}]},
                        "storage": {"files": [file(CA), file("/etc/motd")]},
                    },
                });
                let inputs = inputs(render.clone(), entries.clone(), "amd64");
                inputs.with_job_files(&from_value(render).unwrap(), Some(&policy)).unwrap()
            });
            let reasons = after.job_reasons_after(&before);
            assert_eq!(reasons.is_empty(), after.files.hash() == before.files.hash());
            reasons.iter().map(ToString::to_string).collect::<String>()
        };
        let (steps, both) = (json!([{"content": "RUN a"}]), [CA, "/etc/motd"]);
        for (entries, job_inputs, changed, expected) in [
            (&steps, json!(null), &both[..], format!("/etc/motd, {CA}").as_str()),
            (&steps, json!(null), &["only keys and arguments"], ""),
            (&steps, json!(["/etc/pki/**"]), &both, CA),
            (&steps, json!(["/etc/pki/**"]), &["/etc/motd"], ""),
            (&steps, json!([]), &both, ""),
            (&json!([]), json!(null), &both, CA),
            (&json!([]), json!([]), &both, CA),
            (&json!([]), json!(["/etc/motd"]), &["/etc/motd"], "/etc/motd"),
        ] {
            let actual = reasons(entries.clone(), job_inputs.clone(), changed);
            assert_eq!(actual, expected, "{entries} {job_inputs} {changed:?}");
        }
    }

    #[test]
    fn the_architecture_matters_only_to_a_job() {
        let hash = |entries, arch| inputs(json!({}), entries, arch).hash("sha256:0");
        assert_eq!(hash(json!([]), "amd64"), hash(json!([]), "arm64"));
        let steps = json!([{"content": "RUN a"}]);
        assert_ne!(hash(steps.clone(), "amd64"), hash(steps, "arm64"));
    }
}
