//! `crane simulate` replays a workload log.

use std::fs;
use std::io::Read;
use std::process::{Command, Output};

use flate2::Compression;
use flate2::read::GzEncoder;
use serde_json::{Value, json};

/// On two nodes, job 2 is blocked until 100 s. Job 3 fits before that, and job 4 does not.
/// Job 1 would run past its limit, and job 5 has no run time.
const LOG: &str = "\
; Version: 2.2
1  0 -1 500 1 -1 -1 1 100 -1 0 1 1 -1 -1 -1 -1 -1
2 10 -1  50 2 -1 -1 2  60 -1 1 1 1 -1 -1 -1 -1 -1
3 20 -1   5 1 -1 -1 1  60 -1 1 1 1 -1 -1 -1 -1 -1
4 30 -1  50 1 -1 -1 1 200 -1 1 1 1 -1 -1 -1 -1 -1
5 40 -1  -1 1 -1 -1 1  60 -1 5 1 1 -1 -1 -1 -1 -1
";

/// Also returns the plot, if `options` ask for `plot.svg`.
fn simulate(log: impl AsRef<[u8]>, options: &str) -> (Output, String) {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("log.swf"), log).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_crane"));
    command.args(["simulate", "log.swf"]).args(options.split(' ')).current_dir(&directory);
    (
        command.output().unwrap(),
        fs::read_to_string(directory.path().join("plot.svg")).unwrap_or_default(),
    )
}

fn results(log: impl AsRef<[u8]>, options: &str) -> Value {
    serde_json::from_slice(&simulate(log, &format!("--json {options}")).0.stdout).unwrap()
}

#[test]
fn a_replay_reports_waits_slowdown_and_utilisation() {
    // The waits are 0, 90, 0 and 120 s, and 255 of 400 CPU seconds are used.
    let expected = json!({
        "jobs": 4, "skipped": 1, "refused": 0, "mean_wait_s": 52.5, "max_wait_s": 120,
        "mean_bounded_slowdown": 2.05, "utilisation": 0.6375,
    });
    assert_eq!(results(LOG, "--nodes 2"), expected);
}

#[test]
fn a_setting_changes_the_policy_that_is_replayed() {
    // Job 3 now waits for job 2 as well, until 150 s.
    assert_eq!(results(LOG, "--nodes 2 --set Backfill=false")["max_wait_s"], 130);
    assert_eq!(results(LOG, "--nodes 1 --cpus 5")["max_wait_s"], 0);
}

#[test]
fn a_log_as_people_save_it_gives_the_same_results() {
    let mut lines: Vec<&str> = LOG.lines().collect();
    lines[1..].reverse();
    let saved = format!(
        "\u{feff}{}\r\n\r\n",
        lines.join("\r\n").replace(' ', "\t").replace("500", "500.0")
    );
    assert_eq!(results(&saved, "--nodes 2"), results(LOG, "--nodes 2"));
}

fn gzip(text: &str) -> Vec<u8> {
    let mut packed = Vec::new();
    GzEncoder::new(text.as_bytes(), Compression::default()).read_to_end(&mut packed).unwrap();
    packed
}

#[test]
fn a_log_may_have_cr_line_ends_and_may_be_compressed() {
    let (with_cr, (head, tail)) = (LOG.replace('\n', "\r"), LOG.split_at(70));
    let logs = [gzip(LOG), gzip(&with_cr), [gzip(head), gzip(tail)].concat(), with_cr.into()];
    for log in logs {
        assert_eq!(results(log, "--nodes 2"), results(LOG, "--nodes 2"));
    }
    let broken = LOG.replace("200", "soon");
    for (log, expected) in [
        (broken.replace('\n', "\r").into_bytes(), "log.swf:5: column 9"),
        (gzip(&broken.replace('\n', "\r\n")), "log.swf:5: column 9"),
        (gzip(LOG)[..60].to_vec(), "cannot read log.swf"),
        (b"BZh91AY&SY".to_vec(), "compressed with bzip2 (unpack it first)"),
    ] {
        let (output, _) = simulate(log, "--nodes 2");
        assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(expected), "{output:?}");
    }
}

#[test]
fn jobs_that_the_cluster_would_refuse_are_counted_and_explained() {
    let (output, _) = simulate(LOG, "--nodes 1");
    assert!(String::from_utf8_lossy(&output.stdout).contains("refused                1\n"));
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .contains("it needs 2 CPUs, and partition main has 1")
    );
}

#[test]
fn a_broken_row_or_setting_is_named() {
    for (log, options, expected) in [
        (LOG.replace("500", "soon"), "--nodes 2", r#"log.swf:2: column 4 is "soon""#),
        ("1,0,-1,5\n".to_owned(), "--nodes 2", "log.swf:1: a job needs at least 12 columns"),
        ("; nothing\n".to_owned(), "--nodes 2", "has no job that ran"),
        (LOG.to_owned(), "--nodes 2 --set Backfil=false", "(try Backfill)"),
    ] {
        let (output, _) = simulate(&log, options);
        assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(expected), "{output:?}");
    }
}

#[test]
fn the_plot_shows_cpus_in_use_over_time() {
    let (_, plot) = simulate(LOG, "--nodes 2 --svg plot.svg");
    assert!(plot.starts_with("<svg") && plot.contains("Jobs waiting"), "{plot}");
    // Both CPUs are in use for 55 of the 200 s, which is 110 of the plot's 400 slices.
    assert_eq!(plot.matches("V35.0h2").count(), 110);
}
