//! Reads certificates and keys from PEM, JKS and PKCS12 files.

use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use engine::secret::{self, ExposeSecret, SecretString};
use p12_keystore::Pkcs12Archive;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
/// A DER sequence with a length of two or three bytes.
const PKCS12_STARTS: [[u8; 2]; 3] = [[0x30, 0x80], [0x30, 0x82], [0x30, 0x83]];

/// A PEM, JKS or PKCS12 file. Its first bytes say which.
#[derive(Clone, Debug)]
pub struct Store {
    /// The flag or setting that gave the path.
    setting: &'static str,
    path: PathBuf,
    password: Option<SecretString>,
}

impl Store {
    pub fn new(setting: &'static str, path: impl Into<PathBuf>, password: Option<SecretString>) -> Store {
        Store { setting, path: path.into(), password }
    }
}

pub struct Identity {
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
}

#[derive(Default)]
pub struct Contents {
    /// The certificate of `key` comes first.
    pub certificates: Vec<CertificateDer<'static>>,
    pub key: Option<PrivateKeyDer<'static>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Certificates,
    Identity,
}

pub fn read_certificates(store: &Store) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates = read(store, Wanted::Certificates)?.certificates;
    ensure!(!certificates.is_empty(), "{} holds no certificate; give a PEM, JKS or PKCS12 file", store.path.display());
    Ok(certificates)
}

pub fn read_identity(stores: &[Store], is_optional: bool) -> anyhow::Result<Option<Identity>> {
    let Some(last) = stores.last() else { return Ok(None) };
    let (mut chain, mut key) = (Vec::new(), None);
    for store in stores {
        let contents = read(store, Wanted::Identity)?;
        chain = if chain.is_empty() { contents.certificates } else { chain };
        key = key.or(contents.key);
    }
    if is_optional && key.is_none() {
        return Ok(None);
    }
    let path = last.path.display();
    let key =
        key.with_context(|| format!("{path} holds no private key that we can read; a PEM key must not be encrypted"))?;
    ensure!(!chain.is_empty(), "no certificate goes with the private key in {path}");
    Ok(Some(Identity { chain, key }))
}

fn read(store: &Store, wanted: Wanted) -> anyhow::Result<Contents> {
    let bytes = secret::read_bytes(&store.path, store.setting)?;
    // The file exists, so its path is not a misplaced secret.
    let path = store.path.display();
    let password = store.password.as_ref().map_or("", ExposeSecret::expose_secret);
    let locked = || format!("cannot open {path}: its password is wrong or missing, or it is damaged");
    if bytes.starts_with(&JKS_MAGIC) {
        from_jks(&bytes, password, wanted).with_context(locked)
    } else if PKCS12_STARTS.iter().any(|start| bytes.starts_with(start)) {
        from_pkcs12(&bytes, password).with_context(locked)
    } else {
        from_pem(&bytes).with_context(|| format!("cannot read {path} as PEM"))
    }
}

pub fn from_pem(bytes: &[u8]) -> anyhow::Result<Contents> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    // The parser's own message quotes the bad line, which may be a whole key.
    let malformed = |_| anyhow!("a section is malformed; each BEGIN and END marker needs a line of its own");
    Ok(Contents {
        certificates: CertificateDer::pem_slice_iter(bytes).collect::<Result<_, _>>().map_err(malformed)?,
        key: PrivateKeyDer::from_pem_slice(bytes).ok(),
    })
}

fn from_jks(bytes: &[u8], password: &str, wanted: Wanted) -> anyhow::Result<Contents> {
    let mut store = jks::KeyStore::new();
    store.load(bytes, password.as_bytes())?;
    let mut contents = Contents::default();
    let mut aliases = store.aliases();
    aliases.sort();
    for alias in aliases {
        if store.is_private_key_entry(&alias) {
            let chain = store.get_private_key_entry_certificate_chain(&alias)?;
            let chain = chain.into_iter().map(|certificate| CertificateDer::from(certificate.content));
            if wanted == Wanted::Identity {
                let key = store.get_private_key_entry(&alias, password.as_bytes())?.private_key;
                return Ok(Contents { certificates: chain.collect(), key: Some(PrivatePkcs8KeyDer::from(key).into()) });
            }
            contents.certificates.extend(chain);
        } else {
            contents.certificates.push(store.get_trusted_certificate_entry(&alias)?.certificate.content.into());
        }
    }
    Ok(contents)
}

fn from_pkcs12(bytes: &[u8], password: &str) -> anyhow::Result<Contents> {
    let mut archive = Pkcs12Archive::from_pkcs12(bytes, password).map_err(|error| anyhow!("{error}"))?;
    let key = archive.keys.first();
    let key_id = key.and_then(|bag| bag.local_key_id.as_ref()).map(|id| &id.0);
    archive.certs.sort_by_key(|bag| bag.local_key_id.as_ref() != key_id);
    Ok(Contents {
        certificates: archive.certs.iter().map(|bag| bag.cert.as_der().to_vec().into()).collect(),
        key: key.map(|bag| PrivatePkcs8KeyDer::from(bag.key.as_der().to_vec()).into()),
    })
}
