//! `--time-max`, with real supervisors and clocks.

use jiff::Timestamp;

use crate::checks::assert_says;
use crate::harness::{Cluster, Job, wait_until};

const NODES: [&str; 2] = ["n1", "n2"];

/// Returns once the job is past its own limit.
fn in_overtime(cluster: &Cluster) -> Job<'_> {
    let body = "crun bash -c 'exec recorder $SLURMD_NODENAME'";
    let job = cluster.submit("-N2 --time=8s --time-max=1h --signal=USR1@2", body);
    wait_until("its own limit", || job.elapsed() > 8.0);
    cluster.assert_signals(&NODES, &[]);
    job
}

#[track_caller]
fn assert_warned_once_with_its_lead(cluster: &Cluster) {
    for recording in NODES.map(|node| cluster.recording(node)) {
        recording.wait_for_signals(["USR1", "TERM"]);
        recording.assert_not_before("TERM", recording.times("USR1")[0], 1);
    }
}

#[test]
fn a_job_runs_on_unwarned_until_another_needs_its_node() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    let job = in_overtime(&cluster);
    assert_says(&cluster.run("cqueue"), &["or later"]);
    assert_says(
        &cluster.run("ccontrol show job 1"),
        &["TimeMax=01:00:00 Overtime=", "OvertimeBegan"],
    );
    assert_says(&cluster.run("crane why 1"), &["up to --time-max (1h)"]);

    let before = Timestamp::now();
    assert_eq!(cluster.submit("", "true").result(), "COMPLETED 0:0");
    assert_warned_once_with_its_lead(&cluster);
    cluster.recording("n2").assert_not_before("TERM", before, 2);
    assert_says(&job.result(), &["TIMEOUT"]);
    assert_says(&cluster.run("crane trace 1"), &["gets no more overtime, to make room for job 2"]);
}

#[test]
fn a_job_that_hears_nothing_is_warned_and_ends_by_its_last_extension() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    let job = in_overtime(&cluster);
    ["cranectld", "craned-n1", "craned-n2"].iter().for_each(|daemon| cluster.kill(daemon));
    assert_warned_once_with_its_lead(&cluster);
    cluster.up();
    assert_says(&job.result(), &["TIMEOUT"]);
}

#[test]
fn if_one_node_misses_an_extension_the_whole_job_is_warned_and_ends() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    let job = in_overtime(&cluster);
    // A stopped craned stays connected, so the next extension is granted and never reaches it.
    cluster.signal("craned-n2", nix::sys::signal::Signal::SIGSTOP);
    assert_warned_once_with_its_lead(&cluster);
    cluster.signal("craned-n2", nix::sys::signal::Signal::SIGCONT);
    assert_says(&job.result(), &["TIMEOUT"]);
}

#[test]
fn a_step_that_starts_in_overtime_is_given_time_for_its_own_lead() {
    let cluster = Cluster::with("--cpus 1");
    let job = cluster.submit(
        "--time=8s --time-max=1h",
        "await go; crun --signal=USR1@60 recorder task --exit-on 10",
    );
    wait_until("its own limit", || job.elapsed() > 8.0);
    cluster.write("go", "\n");
    wait_until("an extension", || job.show()["time_limit"].as_f64() > Some(60.0));
    cluster.wait_until_ready(&["task"]);
    cluster.assert_signals(&["task"], &[]);
    cluster.submit("", "true");
    cluster.recording("task").wait_for_signals(["USR1"]);
}
