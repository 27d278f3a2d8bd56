use machinist_harness::{Authority, PulledImage};

use super::Reader;

const PAGE: &str = "guides/rotate-a-ca.md";
const ANCHORS: &str = "/etc/pki/ca-trust/source/anchors/site.pem";
const BUNDLE: &str = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem";

#[tokio::test]
async fn the_bundle_is_made_from_both_authorities_and_then_from_the_new_one() {
    let reader = Reader::after_walkthrough().await;
    let [old, new] = [Authority::generate().pem(), Authority::generate().pem()];
    reader.write("old-ca.pem", &old);
    reader.write("new-ca.pem", &new);

    for (heading, trusted) in
        [("## Trust both authorities", format!("{old}{new}")), ("## Drop the old authority", new)]
    {
        reader.follow(PAGE, heading).await;
        let holds = |image: &PulledImage, path: &str| {
            image.files.contains_key(path) && image.text(path) == trusted
        };
        let containerfile =
            reader.finish_job(|start| holds(start, ANCHORS), &[(BUNDLE, &trusted)]).await;
        assert!(containerfile.contains("\nRUN update-ca-trust"), "{containerfile}");
        reader.wait_image(|image| holds(image, ANCHORS) && holds(image, BUNDLE)).await;
    }
}
