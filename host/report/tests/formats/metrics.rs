use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

fn serve(report: impl Fn() -> Report + Send + 'static) -> MetricsServer {
    MetricsServer::start("127.0.0.1:0".parse().unwrap(), report).unwrap()
}

fn get(server: &MetricsServer, path: &str) -> String {
    let mut stream = TcpStream::connect(server.address()).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn totals_are_counters_and_measures_gauges_in_base_units() {
    let server = serve(|| kernels(&[("a\"b", 4, 2_000_000_000)]));
    let page = get(&server, "/metrics");
    for expected in [
        "# TYPE cuhost_kernel_stats_kernels_calls counter\n",
        "\ncuhost_kernel_stats_kernels_calls_total{name=\"a\\\"b\"} 4.0\n",
        "\ncuhost_kernel_stats_kernels_seconds_total{name=\"a\\\"b\"} 2.0\n",
        "# TYPE cuhost_kernel_stats_kernels_mean_seconds gauge\n",
        "\ncuhost_kernel_stats_kernels_mean_seconds{name=\"a\\\"b\"} 0.5\n",
        "\ncuhost_plugin_up{plugin=\"kernel_stats\"} 1.0\n",
    ] {
        assert!(page.contains(expected), "no {expected:?} in\n{page}");
    }
    assert!(get(&server, "/").starts_with("HTTP/1.0 404"));
}

#[test]
fn ever_new_names_give_a_bounded_set_of_series_and_right_sums() {
    let scrapes = AtomicUsize::new(0);
    let server = serve(move || {
        let newest = 300 * (scrapes.fetch_add(1, Ordering::Relaxed) + 1);
        named(
            &(0..newest)
                .rev()
                .map(|number| format!("{}{number}", "x".repeat(200)))
                .collect::<Vec<_>>(),
        )
    });
    let mut series = BTreeSet::new();
    for scrape in 1..=3 {
        let page = get(&server, "/metrics");
        let calls = page
            .lines()
            .filter(|line| line.starts_with("cuhost_kernel_stats_kernels_calls_total"));
        let calls: Vec<(&str, &str)> = calls.map(|line| line.rsplit_once(' ').unwrap()).collect();
        assert_eq!(
            calls
                .iter()
                .map(|(_, value)| value.parse::<f64>().unwrap())
                .sum::<f64>(),
            f64::from(300 * scrape)
        );
        series.extend(calls.iter().map(|(name, _)| name.to_string()));
    }
    assert_eq!(series.len(), 201);
    assert!(series.iter().all(|name| name.len() < 220));
}

#[test]
fn a_taken_port_is_named() {
    let first = serve(Report::default);
    let error = MetricsServer::start(first.address(), Report::default)
        .err()
        .unwrap();
    assert!(
        error
            .to_string()
            .starts_with(&format!("cannot serve metrics on {}", first.address())),
        "{error}"
    );
}
