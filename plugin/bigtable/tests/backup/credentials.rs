//! Each kind of Google's default credentials, against stand-ins on loopback for every server that is involved.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::{Arc, Mutex};

use harness::process::run;
use serde_json::{Value, json};
use tiny_http::{Header, Response, Server};
use tonic::Code;

use crate::fake_bigtable::{FakeBigtable, Reply};
use crate::support::Lab;

const FILE_VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
const GCLOUD_FILE: &str = ".config/gcloud/application_default_credentials.json";

/// Google's token servers, the metadata server, GCS and Bigtable. Each token is named after its issuer, and numbered.
struct Google {
    lab: Lab,
    address: String,
    bigtable: FakeBigtable,
    /// Each token that was presented, as `SERVICE TOKEN`.
    seen: Arc<Mutex<BTreeSet<String>>>,
}

impl Google {
    /// Bigtable refuses the tokens for which `is_lapsed` holds.
    fn start(is_lapsed: fn(&str) -> bool) -> Google {
        let (server, seen) = (Server::http("127.0.0.1:0").unwrap(), Arc::<Mutex<BTreeSet<String>>>::default());
        let (address, seen_by_gcs, seen_by_bigtable) = (server.server_addr().to_string(), seen.clone(), seen.clone());
        std::thread::spawn(move || {
            let mut issued = 0;
            for request in server.incoming_requests() {
                let login = request.headers().iter().find(|header| header.field.equiv("Authorization"));
                let login = login.map_or("", |header| header.value.as_str()).trim_start_matches("Bearer ");
                let mut token = |issuer: &str| {
                    issued += 1;
                    format!("{issuer}-{issued}")
                };
                let oauth = |token| {
                    let kind = "urn:ietf:params:oauth:token-type:access_token";
                    json!({"access_token": token, "token_type": "Bearer", "expires_in": 3600, "issued_token_type": kind})
                };
                let (status, body) = match request.url().split(['/', '?']).nth(1).unwrap() {
                    issuer @ ("user" | "federated") => (200, oauth(token(issuer)).to_string()),
                    "computeMetadata" => (200, oauth(token("machine")).to_string()),
                    "v1" if login.starts_with("user") => (
                        200,
                        json!({"accessToken": token("impersonated"), "expireTime": "2099-01-01T00:00:00Z"}).to_string(),
                    ),
                    "backups" => {
                        seen_by_gcs.lock().unwrap().insert(format!("gcs {login}"));
                        (200, "<ListBucketResult></ListBucketResult>".to_owned())
                    }
                    _ => (400, json!({"error": "invalid_grant"}).to_string()),
                };
                let flavor = Header::from_bytes("Metadata-Flavor", "Google").unwrap();
                let _ = request.respond(Response::from_string(body).with_status_code(status).with_header(flavor));
            }
        });
        let bigtable = FakeBigtable::with_login(move |login, _, _| {
            seen_by_bigtable.lock().unwrap().insert(format!("bigtable {}", login.trim_start_matches("Bearer ")));
            Reply::of((), if is_lapsed(login) { Code::Unauthenticated } else { Code::Ok })
        });
        Google { lab: Lab { bucket: "backups".to_owned(), ..Lab::on("") }, address, bigtable, seen }
    }

    /// A dry run asks both Bigtable and GCS. Every address that the library could turn to is one of ours.
    fn dry_run(&self) -> Command {
        let mut command = self.lab.command("export --tables t --dry-run");
        let bigtable = format!("http://{}", self.bigtable.host);
        command.env("HOME", self.lab.scratch.path()).env("GCE_METADATA_HOST", &self.address);
        command.env("BIGTABLE_BACKUP_ADMIN_ENDPOINT", &bigtable).env("BIGTABLE_BACKUP_DATA_ENDPOINT", &bigtable);
        command.env("BIGTABLE_BACKUP_GCS_ENDPOINT", format!("http://{}", self.address));
        command
    }

    fn user(&self, issuer: &str) -> Value {
        let token_uri = format!("http://{}/{issuer}", self.address);
        json!({"type": "authorized_user", "client_id": "a", "client_secret": "HUNTER2", "refresh_token": "HUNTER2", "token_uri": token_uri})
    }

    /// Asserts that Bigtable and GCS both got tokens that begin so, and no others.
    #[track_caller]
    fn assert_ran_as(&self, token: &str) {
        let seen = std::mem::take(&mut *self.seen.lock().unwrap());
        let services: BTreeSet<_> =
            seen.iter().map(|line| line.split_once(&format!(" {token}")).map(|it| it.0)).collect();
        assert_eq!(services, [Some("bigtable"), Some("gcs")].into(), "{seen:?}");
    }
}

#[test]
fn every_kind_of_credentials_serves_bigtable_and_gcs_alike() {
    let google = Google::start(|_| false);
    let (scratch, url) = (&google.lab.scratch, format!("http://{}", google.address));
    run(&mut google.dry_run()).succeeds();
    google.assert_ran_as("machine");

    let impersonation = json!({
        "type": "impersonated_service_account",
        "service_account_impersonation_url": format!("{url}/v1/projects/-/serviceAccounts/sa@p:generateAccessToken"),
        "source_credentials": google.user("user"),
    });
    scratch.write(GCLOUD_FILE, impersonation.to_string());
    run(&mut google.dry_run()).succeeds();
    google.assert_ran_as("impersonated");

    let federation = json!({
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/p",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("{url}/federated"),
        "credential_source": {"file": scratch.write("subject", "a-token")},
    });
    let key = std::fs::read_to_string(harness::tls::Authority::shared().issue("account").key).unwrap();
    let service_account = json!({"type": "service_account", "client_email": "sa@p", "private_key_id": "1", "private_key": key, "project_id": "p"});
    // A service account signs its own token, and a JWT begins with `{"` in Base64.
    for (file, token) in [(google.user("user"), "user"), (federation, "federated"), (service_account, "eyJ")] {
        run(google.dry_run().env(FILE_VARIABLE, scratch.write("credentials.json", file.to_string()))).succeeds();
        google.assert_ran_as(token);
    }
}

#[test]
fn credentials_that_do_not_work_never_give_way_to_the_machines_account() {
    let google = Google::start(|_| false);
    let scratch = &google.lab.scratch;
    run(google.dry_run().env(FILE_VARIABLE, "absent.json")).exits_with(3).says("absent.json");
    run(google.dry_run().env("GOOGLE_SERVICE_ACCOUNT", "key.json")).exits_with(2).says(FILE_VARIABLE);
    run(google.dry_run().env("BIGTABLE_BACKUP_GCS_ENDPOINT", "http://localhost")).exits_with(2).says("https://");
    for (file, cause) in [(json!({"type": "novel"}), "novel"), (google.user("revoked"), "invalid_grant")] {
        scratch.write(GCLOUD_FILE, file.to_string());
        assert!(!run(&mut google.dry_run()).exits_with(3).says(cause).stderr.contains("HUNTER2"));
    }
    let moved = scratch.join(".config/gcloud");
    run(google.dry_run().env("HOME", scratch.join("empty")).env("CLOUDSDK_CONFIG", moved))
        .exits_with(2)
        .says(GCLOUD_FILE);
    assert_eq!(*google.seen.lock().unwrap(), BTreeSet::new());
}

#[test]
fn a_lapsed_token_is_renewed_but_not_for_ever() {
    let google = Google::start(|login| login.ends_with("-1") || login.ends_with("-2"));
    google.lab.scratch.write(GCLOUD_FILE, google.user("user").to_string());
    run(&mut google.dry_run()).succeeds();
    assert_eq!(google.seen.lock().unwrap().iter().filter(|line| line.starts_with("bigtable user-")).count(), 2);

    run(&mut Google::start(|_| true).dry_run()).exits_with(3).says("Unauthenticated");
}
