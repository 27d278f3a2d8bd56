//! Indexes that outlive a process, in a repository or in a folder.

use machinist_harness::{Registry, eventually_eq};
use machinist_image::{Digest, IndexStore};

use super::{front::*, *};

const TAG: &str = "machinist-index-";
const OBJECT: &str = "/sysroot/ostree/repo/objects/aa/1.file";

/// The fewest layers for which an index is saved. `/etc/issue` is an ostree object.
pub(crate) fn many_layers(architecture: &str) -> Image {
    let issue = [Entry::file(OBJECT, architecture), Entry::hard_link("/etc/issue", OBJECT)];
    let start = Image::minimal_os().architecture(architecture).layer(&issue);
    (2..16)
        .fold(start, |image, n| image.layer(&[Entry::file(&format!("/usr/bin/{n}"), architecture)]))
}

/// Waits until the repository `os` has this many saved indexes, and gives their tags.
pub(crate) async fn wait_saved(registry: &Registry, count: usize) -> Vec<String> {
    let saved = async || {
        let tags = registry.tags("os").await.into_iter();
        Vec::from_iter(tags.filter(|tag| tag.starts_with(TAG)))
    };
    eventually_eq("the saved indexes", count, async || saved().await.len()).await;
    saved().await
}

struct Site {
    registry: Registry,
    front: Front,
    layers: Vec<String>,
}

impl Site {
    async fn new(base: &Image) -> Self {
        let registry = Registry::start().await;
        registry.push("base:1", base).await;
        let layers = layers(&registry.manifest("base:1").await.unwrap().1);
        Self { front: Front::before(registry.host()).await, registry, layers }
    }

    /// A new process.
    fn client(&self, store: &IndexStore) -> Client {
        client(&[&self.front.host]).with_index_store(store.clone())
    }

    /// Appends to a file that no index keeps. Gives the digest, and how many layers were read.
    async fn build(&self, client: &Client) -> (Digest, usize) {
        let append = json!({"path": "/etc/issue", "append": [{"source": "data:,!"}]});
        let content = content("1", json!({"storage": {"files": [append]}}));
        let [base, to] = ["base:1", "os:v1"].map(|image| remote(&self.front.host, image));
        self.front.take();
        let built = build(client, &content, &base, &to).await.unwrap();
        (built.digest, self.layers.iter().map(|layer| self.front.count("GET", layer)).sum())
    }

    async fn wait_write(&self) {
        let put = format!("/manifests/{TAG}");
        eventually_eq("the index's push", 1, async || self.front.count("PUT", &put)).await;
    }
}

fn repository(secret: &str) -> IndexStore {
    IndexStore::Repository { secret: secret.into() }
}

#[tokio::test]
async fn a_new_process_reads_no_layer_and_gives_the_same_image() {
    let (site, store) = (Site::new(&many_layers("amd64")).await, repository("s3cret"));
    let (digest, reads) = site.build(&client(&[&site.front.host])).await;
    assert_eq!(reads, 17);
    assert_eq!(site.build(&site.client(&store)).await, (digest.clone(), 17));
    let tags = wait_saved(&site.registry, 1).await;
    let (_, saved) = site.registry.manifest(&format!("os:{}", tags[0])).await.unwrap();
    assert!(!saved.to_string().contains("s3cret"));

    let client = site.client(&store);
    for requests in [1, 0] {
        assert_eq!(site.build(&client).await, (digest.clone(), 0));
        assert_eq!((site.front.count("GET", TAG), site.front.count("PUT", TAG)), (requests, 0));
    }
    assert_eq!(site.registry.pull("os:v1").await.text("/etc/issue"), "amd64!");
}

#[tokio::test]
async fn a_damaged_or_forged_index_is_made_again() {
    let (site, store) = (Site::new(&many_layers("amd64")).await, repository("ours"));
    let (digest, _) = site.build(&site.client(&store)).await;
    let tag = format!("os:{}", wait_saved(&site.registry, 1).await[0]);
    let (sound, mut saved) = site.registry.manifest(&tag).await.unwrap();
    let bundle = saved["layers"][0]["digest"].as_str().unwrap().to_owned();

    site.front.on("GET", &bundle, 1, || Act::Edit(|bytes| bytes[100] ^= 1));
    assert_eq!(site.build(&site.client(&store)).await, (digest.clone(), 17));
    // The tag still names the sound manifest, so that is written by its digest.
    eventually_eq("the index's push", 1, async || site.front.count("PUT", &sound)).await;

    // The bundle ends with the contents of /etc/issue.
    let mut forged = site.registry.blob("os", &bundle).await;
    *forged.last_mut().unwrap() = b'?';
    saved["layers"][0] = site.registry.push_blob("os", "application/octet-stream", forged).await;
    site.registry.push_manifest(&tag, &saved).await;
    assert_eq!(site.build(&site.client(&store)).await, (digest.clone(), 17));
    let tagged = async || site.registry.manifest(&tag).await.unwrap().0;
    eventually_eq("the index to be replaced", sound, tagged).await;

    // Another cluster's index stands beside ours.
    assert_eq!(site.build(&site.client(&repository("theirs"))).await, (digest.clone(), 17));
    wait_saved(&site.registry, 2).await;
    assert_eq!(site.build(&site.client(&store)).await, (digest, 0));
}

#[tokio::test]
async fn a_registry_that_refuses_the_index_or_hangs_on_it_holds_up_no_build() {
    let site = Site::new(&many_layers("amd64")).await;
    for act in [|| Act::status(400), || Act::Hang] {
        site.front.on("PUT", TAG, usize::MAX, act);
        let client = site.client(&repository("ours"));
        let (digest, _) = site.build(&client).await;
        site.wait_write().await;
        assert_eq!(site.build(&client).await, (digest, 0));
        assert_eq!(site.front.count("PUT", TAG), 0);
    }
    assert_eq!(site.registry.tags("os").await, ["v1"]);
}

#[tokio::test]
async fn a_small_base_gets_no_saved_index() {
    let site = Site::new(&base()).await;
    site.build(&site.client(&repository("ours"))).await;
    assert_eq!(site.front.count("GET", TAG), 0);
}

#[tokio::test]
async fn a_folder_spares_the_reads_and_the_request_for_each_layer() {
    let (site, folder) = (Site::new(&many_layers("amd64")).await, tempfile::tempdir().unwrap());
    let store = IndexStore::Folder(folder.path().into());
    let (digest, _) = site.build(&site.client(&store)).await;
    let again = async || {
        let (built, reads) = site.build(&site.client(&store)).await;
        assert_eq!(built, digest);
        (reads, site.front.count("HEAD", "/blobs/"))
    };
    assert_eq!(again().await, (0, 1));
    assert_eq!(site.registry.tags("os").await, ["v1"]);

    site.registry.delete("os:v1").await;
    assert_eq!(again().await, (0, 17));

    for damage in
        [|it: &mut Vec<u8>| it.truncate(30), |it: &mut Vec<u8>| *it.last_mut().unwrap() ^= 1]
    {
        for file in std::fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().path()) {
            let mut bytes = std::fs::read(&file).unwrap();
            damage(&mut bytes);
            std::fs::write(file, bytes).unwrap();
        }
        assert_eq!([again().await, again().await], [(17, 17), (0, 1)]);
    }

    let unwritable = IndexStore::Folder("/dev/null/cache".into());
    assert_eq!(site.build(&site.client(&unwritable)).await, (digest, 17));
}

#[tokio::test]
async fn a_hard_link_to_an_ostree_object_of_a_lower_layer_is_followed() {
    let base = Image::minimal_os()
        .layer(&[Entry::file(OBJECT, "lower")])
        .layer(&[Entry::hard_link("/etc/issue", OBJECT)]);
    let site = Site::new(&base).await;
    let client = client(&[&site.front.host]);
    let (digest, _) = site.build(&client).await;
    assert_eq!(site.registry.pull("os:v1").await.text("/etc/issue"), "lower!");
    assert_eq!(site.build(&client).await, (digest, 0));
}
