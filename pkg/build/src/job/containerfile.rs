//! The Containerfile that a Job builds: the stage `configs`, then the user's text.

use machinist_image::Reference;
use machinist_osconfig::{FoundationInputs, check_containerfile};

/// The name of the trust bundle, in the build context and in the image.
pub(super) const TRUST_BUNDLE: &str = "openshift-config-user-ca-bundle.crt";

const EXTENSIONS_MOUNT: &str = "/tmp/machinist-extensions";
const EXTENSIONS_REPO: &str = "/etc/yum.repos.d/machinist-extensions.repo";

const EXTENSIONS: [(&str, &str); 7] = [
    ("ipsec", "NetworkManager-libreswan libreswan openvswitch3.5-ipsec"),
    ("kerberos", "krb5-workstation libkadm5"),
    ("kernel-devel", "kernel-devel kernel-headers"),
    ("sandboxed-containers", "kata-containers"),
    ("sysstat", "sysstat"),
    ("two-node-ha", "pacemaker pcs fence-agents-all"),
    ("usbguard", "usbguard"),
];

const KERNELS: [(&str, &str); 3] = [
    ("default", "kernel kernel-core kernel-modules kernel-modules-core kernel-modules-extra"),
    ("realtime", "kernel-rt-core kernel-rt-modules kernel-rt-modules-extra kernel-rt-kvm"),
    (
        "64k-pages",
        "kernel-64k-core kernel-64k-modules kernel-64k-modules-core kernel-64k-modules-extra",
    ),
];

/// Foundation inputs that are known to give a valid Containerfile.
#[derive(Debug)]
pub(crate) struct Steps {
    /// Stages that come before `configs`.
    before: String,
    /// All that follows its `FROM` line.
    after: String,
}

impl Steps {
    /// The steps for these inputs, or why they can never be built.
    ///
    /// Only the user's own instructions and a parsed image reference are copied into the text. The
    /// other inputs only select constants.
    pub(crate) fn new(inputs: &FoundationInputs) -> Result<Self, String> {
        check_containerfile(&inputs.containerfile)
            .map_err(|cause| format!("spec.containerFile is {cause}"))?;
        inputs.check_kernel_type().map_err(|cause| format!("spec.kernelType: {cause}"))?;
        let (mut before, mut after) = (String::new(), String::new());
        if !inputs.trust_bundle.is_empty() {
            after += &format!("COPY {TRUST_BUNDLE} /etc/pki/ca-trust/source/anchors/\n");
            after += "RUN update-ca-trust\n";
        }

        let mut commands = package_commands(inputs)?;
        if !commands.is_empty() {
            after += "RUN ";
            if !inputs.extensions_image.is_empty() {
                let image: Reference = (inputs.extensions_image.parse())
                    .map_err(|error| format!("spec.baseOSExtensionsContainerImage: {error}"))?;
                before = format!("FROM {image} AS machinist-extensions\n");
                after += &format!(
                    "--mount=type=bind,from=machinist-extensions,target={EXTENSIONS_MOUNT} "
                );
                commands.insert(0, extensions_repository());
                commands.push(format!("rm {EXTENSIONS_REPO}"));
            }
            commands.push("ostree container commit".to_owned());
            after += &commands.join(" && \\\n    ");
            after += "\n";
        }
        after += &inputs.containerfile;
        Ok(Self { before, after })
    }

    /// The Containerfile, given the base with the provisional config layer on it.
    pub(crate) fn on(&self, provisional: &Reference) -> String {
        format!("{}FROM {provisional} AS configs\n{}\n", self.before, self.after)
    }
}

fn packages(table: &[(&str, &'static str)], field: &str, name: &str) -> Result<String, String> {
    let found = table.iter().find(|(known, _)| *known == name);
    found.map(|(_, packages)| (*packages).to_owned()).ok_or_else(|| {
        let known: Vec<_> = table.iter().map(|(known, _)| *known).collect();
        format!("spec.{field}: {name:?} is not one of {}", known.join(", "))
    })
}

fn package_commands(inputs: &FoundationInputs) -> Result<Vec<String>, String> {
    let mut commands = Vec::new();
    if !inputs.extensions.is_empty() {
        let all = inputs.extensions.iter().map(|name| packages(&EXTENSIONS, "extensions", name));
        let all = all.collect::<Result<Vec<_>, _>>()?;
        commands.push(format!("rpm-ostree install {}", all.join(" ")));
    }
    if inputs.extensions.contains("usbguard") || inputs.extensions.contains("ipsec") {
        // These packages expect directories under /var, which an update of the OS never reaches.
        commands.push("rm -f /usr/lib/tmpfiles.d/usbguard.conf".to_owned());
        let lines = [
            "d /var/log/usbguard 0755 root root -",
            "d /var/lib/ipsec 0700 root root -",
            "d /var/lib/ipsec/nss 0700 root root -",
        ];
        commands.push(write_lines(&lines, "/usr/lib/tmpfiles.d/usbguard_ipsec.conf"));
    }
    if !inputs.kernel_type.is_empty() {
        commands.push(kernel_swap(&inputs.kernel_type)?);
    }
    Ok(commands)
}

/// Replaces whichever other kernel is installed, in one transaction.
fn kernel_swap(kernel_type: &str) -> Result<String, String> {
    let wanted = packages(&KERNELS, "kernelType", kernel_type)?;
    let others = KERNELS.iter().filter(|(name, _)| *name != kernel_type);
    let others = others.map(|(_, packages)| *packages).collect::<Vec<_>>().join(" ");
    Ok(format!(
        "{{ for old in {others}; do if rpm -q --quiet $old; then echo remove $old; fi; done; \
         echo install {wanted}; echo run; }} | dnf -y shell && \\\n    rpm -q {wanted}"
    ))
}

fn extensions_repository() -> String {
    let url = format!("baseurl=file://{EXTENSIONS_MOUNT}/usr/share/rpm-ostree/extensions/");
    let lines = ["[machinist-extensions]", "name=OS extensions", &url, "enabled=1", "gpgcheck=0"];
    write_lines(&lines, EXTENSIONS_REPO)
}

fn write_lines(lines: &[&str], path: &str) -> String {
    format!("printf '%s\\n' '{}' > {path}", lines.join("' '"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn text(render: Value, user: &str, architecture: &str) -> Result<String, String> {
        let mut inputs = FoundationInputs::new(&from_value(render).unwrap(), None, architecture);
        inputs.containerfile = user.to_owned();
        Ok(Steps::new(&inputs)?.on(&"example.com/os:configs".parse().unwrap()))
    }

    #[test]
    fn the_users_text_follows_the_configs_stage_unchanged() {
        for user in [
            "FROM configs AS final\nRUN echo '$(id)' \"{{x}}\" `id`",
            "RUN true",
            "RUN <<END\nnot an instruction\nEND",
            "RUN cat <<EOF > /etc/motd\nhello \\\n\n# there\nEOF\nRUN true",
            "RUN python3 <<-'PY' && cat <<\"B\">/b\n\tprint(1 <<2)\n\tPY\nPY\nB",
            "RUN cat <<A >/a && \\\n  # why\n  cat <<B >/b\none\nA\ntwo\nB",
            "COPY <<A <<B /etc/\none\nA\ntwo\nB",
            "RUN echo $((1 <<2)) && cat <<< text",
            "ENV A b c\nLABEL a=b c",
        ] {
            let expected = format!("FROM example.com/os:configs AS configs\n{user}\n");
            assert_eq!(text(json!({}), user, "amd64"), Ok(expected));
        }
    }

    #[test]
    fn an_invalid_containerfile_is_refused_with_the_users_line_number() {
        let bare = "ADD ARG CMD COPY ENTRYPOINT ENV EXPOSE FROM LABEL ONBUILD RUN SHELL \
                    STOPSIGNAL USER VOLUME WORKDIR";
        for bad in bare.split_whitespace().chain(["INSTALL vim", "FROM a AS configs"]) {
            let error = text(json!({}), &format!("RUN true\n{bad}"), "amd64").unwrap_err();
            assert!(
                error.starts_with("spec.containerFile is invalid at line 2: "),
                "{bad}: {error}"
            );
        }
    }

    #[test]
    fn a_heredoc_hides_no_error_after_it() {
        for (user, line) in [("RUN cat <<A\nx\nA\nINSTALL vim", 4), ("RUN cat <<A\nno end", 2)] {
            let error = text(json!({}), user, "amd64").unwrap_err();
            assert!(error.contains(&format!("at line {line}: ")), "{user}: {error}");
        }
    }

    #[test]
    fn extensions_and_a_kernel_come_from_the_extensions_image() {
        let render = json!({
            "extensions": ["usbguard", "kerberos"],
            "kernelType": "realtime",
            "baseOSExtensionsContainerImage": "example.com/extensions:1",
        });
        let text = text(render, "RUN last", "amd64").unwrap();
        let in_order = [
            "FROM example.com/extensions:1 AS machinist-extensions\n",
            "AS configs\nRUN --mount=type=bind,from=machinist-extensions,",
            "/usr/share/rpm-ostree/extensions/",
            "rpm-ostree install krb5-workstation libkadm5 usbguard &&",
            "usbguard_ipsec.conf",
            "echo install kernel-rt-core kernel-rt-modules kernel-rt-modules-extra kernel-rt-kvm;",
            "rm /etc/yum.repos.d/",
            "ostree container commit\nRUN last",
        ];
        assert!(in_order.map(|part| text.find(part).expect(part)).is_sorted(), "{text}");
        assert_eq!(parse_dockerfile::parse(&text).unwrap().instructions.len(), 4);
    }

    #[test]
    fn a_kernel_swap_removes_only_the_kernel_that_is_installed() {
        let tools = "rpm() { [ $2 != --quiet ] || [ $3 = kernel-core ]; }; dnf() { cat; }";
        let script = format!("{tools}; {}", kernel_swap("64k-pages").unwrap());
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        assert!(output.status.success());
        let expected = format!("remove kernel-core\ninstall {}\nrun\n", KERNELS[2].1);
        assert_eq!(String::from_utf8(output.stdout).unwrap(), expected);
    }

    #[test]
    fn a_trust_bundle_is_installed_first() {
        let render = from_value(json!({"extensions": ["sysstat"]})).unwrap();
        let inputs = FoundationInputs::new(&render, None, "amd64").with_trust_bundle(b"PEM");
        let steps = Steps::new(&inputs).unwrap().after;
        assert!(steps.contains("anchors/\nRUN update-ca-trust\nRUN rpm-ostree install sysstat"));
    }

    #[test]
    fn values_of_a_render_cannot_become_instructions() {
        let image = "example.com/x\nRUN id";
        for (render, field) in [
            (json!({"extensions": ["sysstat; id"]}), "spec.extensions"),
            (json!({"kernelType": "$(id)"}), "spec.kernelType"),
            (json!({"kernelType": "64k-pages"}), "spec.kernelType: 64k-pages needs arm64"),
            (
                json!({"extensions": ["sysstat"], "baseOSExtensionsContainerImage": image}),
                "spec.baseOSExtensionsContainerImage",
            ),
        ] {
            assert!(text(render, "", "amd64").unwrap_err().starts_with(field));
        }
    }
}
