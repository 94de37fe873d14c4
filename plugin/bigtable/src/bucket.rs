//! A folder in GCS, in S3 or on a disk.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use engine::{Backoff, Failure};
use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::buffered::BufWriter;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, Error, ObjectStore, ObjectStoreExt, PutMode, StaticCredentialProvider};

use crate::credentials::{Credentials, FILE_VARIABLE};
use crate::environment::{EMULATOR_VARIABLE, endpoint, variable};
use crate::names::parse_id;

/// The least that GCS and S3 take as a piece of an upload.
const UPLOAD_BYTES: usize = 5 << 20;
const REQUEST_TIMEOUT: &str = "2m";

#[derive(Clone)]
enum Host {
    Gcs(String),
    S3(String),
    Disk,
}

#[derive(Clone)]
pub struct Location {
    host: Host,
    folder: Path,
}

impl Location {
    pub fn on_disk(folder: &std::path::Path) -> anyhow::Result<Location> {
        let folder = folder.canonicalize().or_else(|_| std::path::absolute(folder))?;
        Ok(Location { host: Host::Disk, folder: Path::from_absolute_path(folder)? })
    }

    fn disk_path(&self) -> Option<PathBuf> {
        matches!(self.host, Host::Disk).then(|| format!("/{}", self.folder).into())
    }
}

impl FromStr for Location {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Location, Self::Err> {
        const EXPECTED: &str = "expected a GCS bucket's name, gs://BUCKET/FOLDER, s3://BUCKET/FOLDER or file:///FOLDER";
        let (scheme, rest) = text.split_once("://").unwrap_or(("gs", text));
        let (bucket, folder) = rest.split_once('/').unwrap_or((rest, ""));
        let (host, folder) = match (scheme, parse_id(bucket)) {
            ("gs", Ok(bucket)) => (Host::Gcs(bucket), Path::parse(folder)),
            ("s3", Ok(bucket)) => (Host::S3(bucket), Path::parse(folder)),
            ("file", _) if rest.starts_with('/') => (Host::Disk, Path::from_url_path(folder)),
            _ => return Err(EXPECTED),
        };
        Ok(Location { host, folder: folder.map_err(|_| EXPECTED)? })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = match &self.host {
            Host::Gcs(bucket) => format!("gs://{bucket}/{}", self.folder),
            Host::S3(bucket) => format!("s3://{bucket}/{}", self.folder),
            Host::Disk => format!("file:///{}", self.folder),
        };
        formatter.write_str(url.trim_end_matches('/'))
    }
}

/// Names are relative to the folder, with `/` between their parts.
#[derive(Clone)]
pub struct Bucket {
    root: Arc<dyn ObjectStore>,
    store: Arc<dyn ObjectStore>,
    pub location: Location,
    max_stall: Duration,
}

impl Bucket {
    pub fn open(location: &Location, max_stall: Duration) -> anyhow::Result<Bucket> {
        let root: Arc<dyn ObjectStore> = match &location.host {
            Host::Gcs(bucket) => Arc::new(gcs()?.with_bucket_name(bucket).build()?),
            Host::S3(bucket) => {
                let timeout = AmazonS3ConfigKey::Client(ClientConfigKey::Timeout);
                let s3 = AmazonS3Builder::from_env().with_config(timeout, REQUEST_TIMEOUT);
                Arc::new(s3.with_bucket_name(bucket).build()?)
            }
            Host::Disk => Arc::new(LocalFileSystem::new().with_fsync(true).with_automatic_cleanup(true)),
        };
        Bucket { store: Arc::clone(&root), root, location: location.clone(), max_stall }.folder("")
    }

    pub fn folder(&self, name: &str) -> anyhow::Result<Bucket> {
        let inner = Path::parse(name).map_err(|_| Failure::usage(format!("{name:?} is not a folder in a bucket")))?;
        let folder: Path = self.location.folder.parts().chain(inner.parts()).collect();
        let store = Arc::new(PrefixStore::new(Arc::clone(&self.root), folder.clone()));
        Ok(Bucket { store, location: Location { host: self.location.host.clone(), folder }, ..self.clone() })
    }

    /// Only on a disk is a mistyped folder different from an empty one.
    pub fn check_exists(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.location.disk_path().is_none_or(|path| path.is_dir()),
            "there is no folder {}",
            self.location
        );
        Ok(())
    }

    /// On a disk, creates the folder for its owner alone.
    pub fn make_private(&self) -> anyhow::Result<()> {
        let Some(path) = self.location.disk_path() else { return Ok(()) };
        let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&path);
        created.with_context(|| format!("cannot create the folder {}", path.display()))
    }

    /// On a disk, a killed upload leaves `NAME#N`, which no listing here shows but which `part-*` matches.
    pub fn remove_broken_uploads(&self) -> anyhow::Result<()> {
        let Some(path) = self.location.disk_path() else { return Ok(()) };
        for entry in std::fs::read_dir(path)? {
            let entry = entry?;
            if entry.file_name().as_encoded_bytes().contains(&b'#') {
                engine::files::remove(&entry.path())?;
            }
        }
        Ok(())
    }

    /// Every file at any depth, with its size.
    pub async fn files(&self) -> anyhow::Result<BTreeMap<String, u64>> {
        let files = self.store.list(None).map_ok(|file| (file.location.to_string(), file.size));
        self.await_request("list", "", files.try_collect()).await
    }

    pub async fn folders(&self) -> anyhow::Result<Vec<String>> {
        let listing = self.await_request("list", "", self.store.list_with_delimiter(None)).await?;
        let mut folders: Vec<_> = listing.common_prefixes.iter().map(Path::to_string).collect();
        folders.sort();
        Ok(folders)
    }

    /// A whole small file, or `None` if there is none.
    pub async fn get(&self, name: &str, max_bytes: usize) -> anyhow::Result<Option<Bytes>> {
        let path = Path::parse(name)?;
        let read = async {
            match self.store.get(&path).await {
                Ok(file) if file.meta.size > max_bytes as u64 => anyhow::bail!("it is larger than {max_bytes} bytes"),
                Ok(file) => Ok(Some(file.bytes().await?)),
                Err(Error::NotFound { .. }) => Ok(None),
                Err(error) => Err(error.into()),
            }
        };
        self.await_request("read", name, read).await
    }

    pub async fn get_range(&self, name: &str, range: Range<u64>) -> anyhow::Result<Bytes> {
        self.await_request("read", name, self.store.get_range(&Path::parse(name)?, range)).await
    }

    pub async fn put(&self, name: &str, bytes: Vec<u8>) -> anyhow::Result<()> {
        self.await_request("write", name, self.store.put(&Path::parse(name)?, bytes.into())).await.map(drop)
    }

    /// Writes a file unless it exists, and says whether it did.
    pub async fn put_new(&self, name: &str, bytes: Vec<u8>) -> anyhow::Result<bool> {
        let path = Path::parse(name)?;
        let write = async {
            match self.store.put_opts(&path, bytes.into(), PutMode::Create.into()).await {
                Err(Error::AlreadyExists { .. }) => Ok(false),
                written => written.map(|_| true),
            }
        };
        self.await_request("write", name, write).await
    }

    /// The file appears when the writer is shut down.
    pub fn upload(&self, name: &str) -> anyhow::Result<BufWriter> {
        Ok(BufWriter::with_capacity(Arc::clone(&self.store), Path::parse(name)?, UPLOAD_BYTES).with_max_concurrency(1))
    }

    pub async fn remove(&self, name: &str) -> anyhow::Result<()> {
        let path = Path::parse(name)?;
        let remove = async {
            match self.store.delete(&path).await {
                Err(Error::NotFound { .. }) => Ok(()),
                removed => removed,
            }
        };
        self.await_request("remove", name, remove).await
    }

    pub async fn remove_all(&self) -> anyhow::Result<()> {
        let names = futures::stream::iter(self.files().await?.into_keys()).map(Ok);
        names.try_for_each_concurrent(16, |name| async move { self.remove(&name).await }).await
    }

    /// Awaits a request, which retries by itself, and names the file in warnings and errors.
    pub async fn await_request<T, E: Into<anyhow::Error>>(
        &self,
        verb: &str,
        name: &str,
        request: impl Future<Output = Result<T, E>>,
    ) -> anyhow::Result<T> {
        let task = format!("{verb} {}/{name}", self.location);
        let answer = Backoff::new(self.max_stall).watch(format!("storage to {task}"), request).await?;
        answer.map_err(|error| anyhow::anyhow!("cannot {task}: {}", error.into()))
    }
}

fn gcs() -> anyhow::Result<GoogleCloudStorageBuilder> {
    let at = |url: &str| {
        GoogleCloudStorageBuilder::new()
            .with_base_url(url.trim_end_matches('/'))
            .with_config(GoogleConfigKey::Client(ClientConfigKey::AllowHttp), url.starts_with("http:").to_string())
            .with_config(GoogleConfigKey::Client(ClientConfigKey::Timeout), REQUEST_TIMEOUT)
    };
    if let Some(host) = variable("STORAGE_EMULATOR_HOST") {
        let url = if host.contains("://") { host } else { format!("http://{host}") };
        let token = StaticCredentialProvider::new(GcpCredential { bearer: "emulator".to_owned() });
        return Ok(at(&url).with_credentials(Arc::new(token)));
    }
    if variable(EMULATOR_VARIABLE).is_some() && variable(FILE_VARIABLE).is_none() {
        return Err(Failure::usage(format!(
            "{EMULATOR_VARIABLE} turns off the search for credentials; to use GCS with it, set \
             {FILE_VARIABLE} or STORAGE_EMULATOR_HOST"
        )));
    }
    let url = endpoint("BIGTABLE_BACKUP_GCS_ENDPOINT", "https://storage.googleapis.com")?;
    Ok(at(&url).with_credentials(Arc::new(Credentials::find()?)))
}
