//! A real S3 server: S3Proxy, from Maven Central.

use std::fs;
use std::net::TcpStream;

use crate::java::{Jdk, QUICK_START};
use crate::maven::{self, Request};
use crate::server::Server;
use crate::{Scratch, free_port};

const VERSION: &str = "2.6.0";
const KEY_ID: &str = "test";
const SECRET_KEY: &str = "secret";
/// Without this, the log gets megabytes of Jetty's debugging.
const LOGGING: &str = r#"<configuration>
  <appender name="out" class="ch.qos.logback.core.ConsoleAppender"><encoder><pattern>%level %msg%n</pattern></encoder></appender>
  <root level="INFO"><appender-ref ref="out"/></root>
</configuration>"#;

pub struct S3 {
    endpoint: String,
    _server: Server,
    _folder: Scratch,
}

impl S3 {
    pub const BUCKET: &str = "backups";

    /// The server checks the signature of every request.
    pub fn start() -> S3 {
        let artifacts = &["org.gaul:s3proxy"];
        let jars = maven::resolve(Request { name: "s3proxy", version: VERSION, artifacts, ..Request::default() });
        let (folder, port) = (Scratch::new(), free_port());
        let (address, buckets) = (format!("127.0.0.1:{port}"), folder.join("buckets"));
        fs::create_dir_all(buckets.join(S3::BUCKET)).expect("the folder is writable");
        // S3Proxy does not know the checksum header that comes with each deletion.
        let settings = format!(
            "s3proxy.endpoint=http://{address}\ns3proxy.authorization=aws-v4\ns3proxy.identity={KEY_ID}\n\
             s3proxy.credential={SECRET_KEY}\ns3proxy.ignore-unknown-headers=true\n\
             jclouds.provider=filesystem\njclouds.filesystem.basedir={}\n",
            buckets.display()
        );
        let mut java = Jdk::require(17).java_opening("");
        java.arg(format!("-Dlogback.configurationFile={}", folder.write("logback.xml", LOGGING).display()));
        java.args(QUICK_START).args(["-cp", &jars.class_path(), "org.gaul.s3proxy.Main", "--properties"]);
        java.arg(folder.write("s3proxy.conf", settings));
        let mut server = Server::start(format!("s3-{port}"), java);
        server.wait_until_ready(|| TcpStream::connect(&address).is_ok());
        S3 { endpoint: format!("http://{address}"), _server: server, _folder: folder }
    }

    /// Points a client here. With the keys given, it looks for no others.
    pub fn variables(&self) -> [(&str, &str); 4] {
        [
            ("AWS_ENDPOINT", &self.endpoint),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", KEY_ID),
            ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
        ]
    }
}
