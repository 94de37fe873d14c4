//! A real S3 server: SeaweedFS, from conda-forge.

use std::process::Command;

use crate::bigtable::INSTALL_LIMIT;
use crate::server::Server;
use crate::{Scratch, cached, free_port, process};

pub struct S3 {
    endpoint: String,
    _server: Server,
    _folder: Scratch,
}

impl S3 {
    pub const BUCKET: &str = "backups";

    pub fn start() -> S3 {
        let installed = cached("seaweedfs", |folder| {
            let mut micromamba = Command::new("micromamba");
            micromamba.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]);
            micromamba.arg("--prefix").arg(folder.join("env")).arg("seaweedfs");
            process::spawn(&mut micromamba).wait_within(INSTALL_LIMIT).succeeds();
        });
        let (folder, port) = (Scratch::new(), free_port());
        let identities = r#"{"identities": [
            {"name": "test", "credentials": [{"accessKey": "test", "secretKey": "secret"}], "actions": ["Admin"]},
            {"name": "anonymous", "actions": ["Admin:backups"]}]}"#;
        folder.write("s3.json", identities);
        let mut weed = folder.command(installed.join("env/bin/weed"));
        weed.args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]);
        weed.args(["-master.volumeSizeLimitMB=64", "-volume.max=32", "-master.raftHashicorp", "-s3"]);
        weed.args(["-s3.config=s3.json", "-s3.port.iceberg=0", &format!("-s3.port={port}")]);
        let others =
            "master.port master.port.grpc volume.port volume.port.grpc filer.port filer.port.grpc s3.port.grpc";
        weed.args(others.split(' ').map(|flag| format!("-{flag}={}", free_port())));
        let (endpoint, mut server) = (format!("http://127.0.0.1:{port}"), Server::start(format!("s3-{port}"), weed));
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        server.wait_until_ready(|| agent.put(format!("{endpoint}/{}", S3::BUCKET)).send_empty().is_ok());
        S3 { endpoint, _server: server, _folder: folder }
    }

    /// Points a client here. With the keys given, it looks for no others.
    pub fn variables(&self) -> [(&str, &str); 4] {
        [
            ("AWS_ENDPOINT", &self.endpoint),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
        ]
    }
}
