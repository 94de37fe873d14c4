//! Serves a run's meters and gauges in Prometheus's text format.

use std::fmt::Write;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::anyhow;
use tiny_http::{Header, Response, Server};

use crate::Progress;

/// Listens until dropped.
pub(crate) struct MetricsServer(Arc<Server>);

impl MetricsServer {
    pub fn start(address: SocketAddr, tool: &str, progress: &Progress) -> anyhow::Result<MetricsServer> {
        let server = Server::http(address).map_err(|error| anyhow!("cannot serve metrics on {address}: {error}"))?;
        let server = Arc::new(server);
        let (listener, prefix, progress) = (server.clone(), tool.replace('-', "_"), progress.clone());
        std::thread::spawn(move || {
            let format = Header::from_bytes("Content-Type", "text/plain; version=0.0.4").expect("the header is ASCII");
            for request in listener.incoming_requests() {
                let _ = request.respond(Response::from_string(render(&prefix, &progress)).with_header(format.clone()));
            }
        });
        Ok(MetricsServer(server))
    }
}

impl Drop for MetricsServer {
    fn drop(&mut self) {
        self.0.unblock();
    }
}

fn render(prefix: &str, progress: &Progress) -> String {
    let mut text = String::new();
    let mut sample = |name: String, kind: &str, value: f64| {
        let _ = writeln!(text, "# TYPE {prefix}_{name} {kind}\n{prefix}_{name} {value}");
    };
    let registry = progress.registry();
    for meter in &registry.meters {
        sample(format!("{}_{}_total", meter.0.name, meter.0.unit), "counter", meter.count() as f64);
        if let Some(share) = meter.share() {
            sample(format!("{}_ratio", meter.0.name), "gauge", share);
        }
    }
    for gauge in &registry.gauges {
        sample(format!("{}_{}", gauge.0.name, gauge.0.unit), "gauge", gauge.level() as f64);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_past_32_bits_are_exact() {
        let progress = Progress::default();
        progress.meter("sent", "keys").add(5_000_000_001);
        assert_eq!(render("t", &progress), "# TYPE t_sent_keys_total counter\nt_sent_keys_total 5000000001\n");
    }
}
