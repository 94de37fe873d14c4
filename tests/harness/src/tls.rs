//! A certificate authority for tests. The JDK writes every file, so they are the files that operators have.

use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

use crate::java::{self, Jdk, QUICK_START};
use crate::{Scratch, process, unique_name};

/// Opens every store, and every key in one.
pub const STORE_PASSWORD: &str = "store-secret";

const LOOPBACK_NAMES: &str = "dns:localhost,ip:127.0.0.1,ip:127.0.0.2,ip:127.0.0.3";

/// The three public paths are the same trust store.
pub struct Authority {
    pub pem: PathBuf,
    pub jks: PathBuf,
    pub pkcs12: PathBuf,
    /// Locked while keytool rewrites the store of all keys.
    folder: Mutex<Scratch>,
}

/// An RSA key and its certificate: as two PEM files (PKCS #8 for the key), and as two key stores.
#[derive(Clone, Debug)]
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub jks: PathBuf,
    pub pkcs12: PathBuf,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let folder = Scratch::new();
        let Identity { certificate: pem, jks, pkcs12, .. } = generate(&folder, "ca", name, &["-ext", "bc:c"], "trust");
        Self { pem, jks, pkcs12, folder: Mutex::new(folder) }
    }

    /// The authority that all tests of this process share.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Authority> = LazyLock::new(|| Authority::new("Test authority"));
        &SHARED
    }

    /// A certificate for a client, or for a server on localhost or 127.0.0.1 to 127.0.0.3.
    pub fn issue(&self, common_name: &str) -> Identity {
        self.issue_for(common_name, LOOPBACK_NAMES)
    }

    /// A certificate for other names, written as keytool takes them: `dns:example.test,ip:127.0.0.9`.
    pub fn issue_for(&self, common_name: &str, names: &str) -> Identity {
        self.sign(common_name, &["-ext", &format!("san={names}")])
    }

    pub fn issue_expired(&self, common_name: &str) -> Identity {
        self.sign(common_name, &["-ext", &format!("san={LOOPBACK_NAMES}"), "-startdate", "-1y"])
    }

    fn sign(&self, common_name: &str, options: &[&str]) -> Identity {
        let folder = self.folder.lock().expect("the last certificate was issued");
        generate(&folder, &unique_name("leaf"), common_name, &[&["-signer", "ca"], options].concat(), "identity")
    }
}

fn generate(folder: &Scratch, alias: &str, common_name: &str, options: &[&str], kind: &str) -> Identity {
    let mut keytool = Jdk::require(17).command("keytool");
    keytool.current_dir(folder.path()).args(QUICK_START.iter().map(|option| format!("-J{option}")));
    keytool.args(["-genkeypair", "-keystore", "keys.p12", "-storepass", STORE_PASSWORD, "-alias", alias]);
    keytool.args(["-keyalg", "RSA", "-keysize", "2048", "-validity", "30", "-dname", &format!("CN={common_name}")]);
    process::run(keytool.args(options)).succeeds();
    let mut export = java::helper("WriteStores", ".");
    process::run(export.current_dir(folder.path()).args(["keys.p12", STORE_PASSWORD, alias, kind])).succeeds();
    let file = |extension| folder.join(alias).with_extension(extension);
    Identity { certificate: file("pem"), key: file("key"), jks: file("jks"), pkcs12: file("p12") }
}
