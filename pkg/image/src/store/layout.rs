//! An OCI image layout: a folder of blobs, and an index that names images.

use std::{
    fs::Permissions,
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use futures::StreamExt;
use machinist_registry::{
    Digest, Error, Result,
    net::Body,
    oci::{self, Descriptor},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::{fs, io::AsyncWriteExt};

const NAME_ANNOTATION: &str = "org.opencontainers.image.ref.name";

pub(crate) struct Layout {
    pub(super) path: PathBuf,
    pub(super) tag: String,
}

/// `index.json`. Other images' entries are kept as they are.
#[derive(Default, Serialize, Deserialize)]
struct Catalog {
    manifests: Option<Vec<Value>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Layout {
    fn blob_path(&self, digest: &Digest) -> PathBuf {
        let (algorithm, sum) = digest.parts();
        self.path.join("blobs").join(algorithm).join(sum)
    }

    pub(super) async fn has(&self, blob: &Descriptor) -> bool {
        fs::metadata(self.blob_path(&blob.digest)).await.is_ok_and(|file| file.len() == blob.size)
    }

    pub(super) async fn put_blob(&self, digest: &Digest, body: Body) -> Result<()> {
        self.write(&self.blob_path(digest), body).await.map_err(Error::refused)
    }

    pub(super) async fn put_tag(&self, mut image: Descriptor) -> Result<()> {
        let path = self.path.join("index.json");
        let mut catalog: Catalog = match fs::read(&path).await {
            Ok(bytes) => oci::parse("index.json", &bytes)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Catalog::default(),
            Err(error) => return Err(Error::refused(error)),
        };
        image.annotations.insert(NAME_ANNOTATION.to_owned(), self.tag.clone());
        let manifests = catalog.manifests.get_or_insert_default();
        manifests.retain(|entry| entry["annotations"][NAME_ANNOTATION] != self.tag);
        manifests.push(json!(image));
        catalog.rest.insert("schemaVersion".to_owned(), 2.into());
        for (path, document) in [
            (self.path.join("oci-layout"), json!({ "imageLayoutVersion": "1.0.0" })),
            (path, json!(catalog)),
        ] {
            self.write(&path, Body::Whole(document.to_string().into()))
                .await
                .map_err(Error::refused)?;
        }
        Ok(())
    }

    /// The file appears whole or not at all.
    async fn write(&self, path: &Path, body: Body) -> io::Result<()> {
        fs::create_dir_all(path.parent().unwrap_or(&self.path)).await?;
        let draft = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o644))
            .tempfile_in(&self.path)?;
        let (file, draft) = draft.into_parts();
        let (mut file, size, mut chunks) =
            (fs::File::from_std(file), body.size(), body.into_chunks());
        while let Some(chunk) = chunks.next().await {
            file.write_all(&chunk).await?;
        }
        file.flush().await?;
        if file.metadata().await?.len() != size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(draft.persist(path)?)
    }
}
