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

/// A metric's value for one table. A tool that names no tables has one sample, without a label.
struct Sample<'a> {
    table: Option<&'a str>,
    value: f64,
}

fn render(prefix: &str, progress: &Progress) -> String {
    let (mut text, registry) = (String::new(), progress.registry());
    let mut metric = |name: &str, kind: &str, help: &str, samples: Vec<Sample<'_>>| {
        let _ = writeln!(text, "# HELP {prefix}_{name} {help}\n# TYPE {prefix}_{name} {kind}");
        for Sample { table, value } in samples {
            // Prometheus escapes a label's value as Rust does, for any name that a table can have.
            let label = table.map_or(String::new(), |table| format!("{{table={table:?}}}"));
            let _ = writeln!(text, "{prefix}_{name}{label} {value}");
        }
    };
    let current = |value| vec![Sample { table: registry.tables.last().map(|table| table.name.as_str()), value }];
    for meter in &registry.meters {
        let (name, unit, count) = (meter.0.name, meter.0.unit, meter.count());
        let starts = registry.tables.iter().map(|table| table.counts.get(name).copied().unwrap_or(0));
        let by_table = registry.tables.iter().zip(starts.clone().zip(starts.skip(1).chain([count])));
        let by_table =
            by_table.map(|(table, (start, end))| Sample { table: Some(&table.name), value: (end - start) as f64 });
        let samples = if registry.tables.is_empty() { current(count as f64) } else { by_table.collect() };
        let help = format!("How many {unit} this run has counted as {}.", name.replace('_', " "));
        metric(&format!("{name}_{unit}_total"), "counter", &help, samples);
        if let Some(share) = meter.share() {
            let help = format!("The share of the {unit} that are {name}, from 0 to 1, earlier runs included.");
            metric(&format!("{name}_ratio"), "gauge", &help, current(share));
        }
    }
    for gauge in &registry.gauges {
        let name = format!("{}_{}", gauge.0.name, gauge.0.unit);
        metric(name.trim_end_matches('_'), "gauge", gauge.0.help, current(gauge.level() as f64));
    }
    let help = "How long it is since any counter of this run grew.";
    metric("stalled_seconds", "gauge", help, current(registry.stalled.as_secs() as f64));
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_past_32_bits_are_exact() {
        let progress = Progress::default();
        progress.meter("sent", "keys").add(5_000_000_001);
        assert!(render("t", &progress).contains("# TYPE t_sent_keys_total counter\nt_sent_keys_total 5000000001\n"));
    }

    #[test]
    fn each_table_has_its_own_count() {
        let progress = Progress::default();
        for (table, count) in [("ks.a", 5), ("ks.b", 2)] {
            progress.begin_table(table.into());
            progress.meter("sent", "keys").add(count);
        }
        let text = render("t", &progress);
        assert!(text.contains("t_sent_keys_total{table=\"ks.a\"} 5\nt_sent_keys_total{table=\"ks.b\"} 2\n"), "{text}");
    }
}
