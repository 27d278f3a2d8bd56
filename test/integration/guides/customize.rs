use super::Reader;

const PAGE: &str = "guides/customize.md";

#[tokio::test]
async fn the_image_gains_a_file_a_user_and_a_package_and_later_edits_run_no_job() {
    let reader = Reader::after_walkthrough().await;
    reader.follow(PAGE, "## Add a file and a user").await;
    let image = reader.wait_image(|image| image.files.contains_key("/etc/motd")).await;
    assert_eq!(image.text("/etc/motd"), "Managed by machinist\n");
    assert!(image.text("/usr/lib/sysusers.d/00-machinist.conf").contains("admin"));
    assert!(image.text("/usr/share/machinist/authorized_keys/admin").contains("ssh-ed25519"));

    reader.follow(PAGE, "## Add a package").await;
    let hides_files =
        |start: &machinist_harness::PulledImage| !start.files.contains_key("/etc/motd");
    let containerfile = reader.finish_job(hides_files, &[("/usr/bin/tmux", "")]).await;
    assert!(containerfile.contains("\nRUN dnf install -y tmux"), "{containerfile}");
    reader.wait_image(|image| image.files.contains_key("/usr/bin/tmux")).await;

    // Nothing would finish a second Job.
    reader.run("sed -i s/Managed/Run/ config/60-site.yaml; kubectl apply -f config").await;
    let image = reader.wait_image(|image| image.text("/etc/motd").starts_with("Run")).await;
    assert!(image.files.contains_key("/usr/bin/tmux"));
}
