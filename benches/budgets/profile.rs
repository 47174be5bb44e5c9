//! Where an eviction's time goes, by the API server's and levee's own metrics.

use anyhow::Result;
use levee_sandbox::metrics::sum;

use crate::{fleet::Fleet, replicas::Replicas};

/// Running totals. Times are in seconds.
pub struct Profile {
    api_server_cpu: f64,
    levee_cpu: f64,
    handshakes: f64,
    /// The count and the time of the API server's calls to the webhook, of status writes and of
    /// pod reads.
    calls: [(f64, f64); 3],
}

impl Profile {
    pub async fn take(fleet: &Fleet, replicas: &Replicas) -> Result<Self> {
        let text = fleet.client.request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
        let timed = |histogram: &str, labels: &[(&str, &str)]| {
            let [count, time] =
                ["count", "sum"].map(|part| sum(&text, &format!("{histogram}_{part}"), labels));
            anyhow::Ok((count?, time?))
        };
        let requests = "apiserver_request_duration_seconds";
        Ok(Self {
            api_server_cpu: sum(&text, "process_cpu_seconds_total", &[])?,
            levee_cpu: replicas.cpu_time()?.as_secs_f64(),
            handshakes: replicas.metric("levee_tls_handshakes_total").await?,
            calls: [
                timed("apiserver_admission_webhook_admission_duration_seconds", &[("operation", "CREATE")])?,
                timed(requests, &[("resource", "podunavailablebudgets"), ("subresource", "status")])?,
                timed(requests, &[("resource", "pods"), ("verb", "GET")])?,
            ],
        })
    }

    /// The status writes and the pod reads that have been made since.
    pub fn writes_and_reads_since(&self, earlier: &Self) -> (f64, f64) {
        let ([_, writes, reads], [_, earlier_writes, earlier_reads]) = (self.calls, earlier.calls);
        (writes.0 - earlier_writes.0, reads.0 - earlier_reads.0)
    }

    pub fn since(&self, earlier: &Self, evictions: usize) -> String {
        let each = |seconds: f64| seconds * 1e3 / evictions as f64;
        let mut line = format!(
            "CPU each: API server {:.1} ms, levee {:.1} ms",
            each(self.api_server_cpu - earlier.api_server_cpu),
            each(self.levee_cpu - earlier.levee_cpu)
        );
        if self.handshakes > earlier.handshakes {
            line += &format!("; {} handshakes", self.handshakes - earlier.handshakes);
        }
        for (name, (now, then)) in
            ["reviews", "writes", "reads"].iter().zip(self.calls.iter().zip(earlier.calls))
        {
            let count = now.0 - then.0;
            if count > 0.0 {
                line += &format!("; {count} {name} of {:.1} ms", (now.1 - then.1) * 1e3 / count);
            }
        }
        line
    }
}
