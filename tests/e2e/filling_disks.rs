//! Disks that fill up under the store, the spool and a job's output. Each is a small tmpfs in a
//! host's own mount namespace.

use crate::checks::{assert_says, wait_for_rows, wait_for_text};
use crate::harness::{Cluster, Hosts, LONG_LIMIT, eventually, wait_until};

const STATE: &str = "/var/lib/crane/state";
const SPOOL: &str = "/var/lib/crane/spool";

/// Mounts a small tmpfs over the directory, and copies its contents back in.
fn mount_small_disk(host: &Cluster, directory: &str) {
    host.run(format!(
        "mkdir -p {directory}; cp -a {directory} /run/kept; mount -t tmpfs -o size=8m tmpfs {directory}; \
         cp -a /run/kept/. {directory}"
    ));
}

fn fill(host: &Cluster, directory: &str) {
    assert_says(&host.refuse(format!("cat /dev/zero >{directory}/filler")), &["No space left"]);
}

/// Truncates SQLite's write-ahead log first, because SQLite reuses its space on a full disk.
fn fill_store(head: &Cluster) {
    wait_until("job 1's launch to be stored", || {
        head.attempt("crane trace 1 --format json").out.contains("supervisor.step")
    });
    let empty_log = format!(
        "python3 -c 'import sqlite3; exit(sqlite3.connect(\"{STATE}/crane.db\")\
         .execute(\"PRAGMA wal_checkpoint(TRUNCATE)\").fetchone()[0])'"
    );
    wait_until("the log to empty", || head.attempt(&empty_log).code == 0);
    fill(head, STATE);
}

fn make_room(host: &Cluster, directory: &str) {
    host.run(format!("rm {directory}/filler"));
}

/// The controller's host and a node.
fn with_small_store(hosts: &Hosts) -> (Cluster, Cluster) {
    let head = hosts.on("head");
    head.kill("cranectld");
    mount_small_disk(&head, STATE);
    hosts.start_controller();
    (head, hosts.join_node("n1"))
}

#[test]
#[ignore = "needs root, iproute2 and Python"]
fn a_full_store_refuses_changes_and_loses_nothing_that_it_had_acknowledged() {
    let hosts = Hosts::in_namespaces();
    let (head, _) = with_small_store(&hosts);
    let running = head.submit("--exclusive", "echo $PPID >supervisor; await go; exit 3");
    let queued = head.submit("", "echo ran >>runs");
    let supervisor = head.process("supervisor");
    fill_store(&head);
    for line in ["cbatch --wrap 'echo refused >>runs'".to_owned(), format!("ccancel {queued}")] {
        assert_says(&head.refuse(line), &["store failed", "disk is full"]);
    }

    head.write("go", "\n");
    wait_until("the supervisor to exit", || !supervisor.is_alive());
    let failures = || head.read("../head/log/cranectld.log").matches("cannot commit").count();
    let before = failures();
    wait_until("the result to be offered again", || failures() >= before + 2);
    assert_eq!([running.field("state"), queued.field("state")], ["RUNNING", "PENDING"]);
    assert_eq!(head.read("runs"), "");

    make_room(&head, STATE);
    assert_eq!([running.result(), queued.result()], ["FAILED 3:0", "COMPLETED 0:0"]);
    assert_eq!(head.submit("", "true").to_string(), "3");
    assert_eq!(head.read("runs"), "ran\n");
}

#[test]
#[ignore = "needs root, iproute2 and Python"]
fn a_job_is_warned_and_ended_while_a_full_store_keeps_the_controller_from_starting() {
    let hosts = Hosts::in_namespaces();
    let (head, _) = with_small_store(&hosts);
    let job = head.submit(&format!("{LONG_LIMIT} --signal=B:USR1@1"), "exec recorder script");
    head.wait_until_ready(&["script"]);
    job.update(format!("TimeLimit={}s", job.seconds_ahead(2)));
    fill_store(&head);
    head.kill("cranectld");
    assert_says(&head.refuse("timeout 60 cranectld"), &["cannot use the store", "disk is full"]);
    head.recording("script").wait_for_signals(["USR1", "TERM"]);

    make_room(&head, STATE);
    hosts.start_controller();
    assert_eq!(job.result(), "TIMEOUT 0:0");
}

fn with_small_spool(hosts: &Hosts) -> Cluster {
    mount_small_disk(&hosts.on("n1"), SPOOL);
    hosts.join_node("n1")
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_node_with_a_full_spool_is_drained_until_it_has_room_and_its_job_is_requeued() {
    let hosts = Hosts::in_namespaces();
    let (head, n1) = (hosts.on("head"), with_small_spool(&hosts));
    head.run("crun true");
    fill(&n1, SPOOL);
    let first = head.submit("", "echo first >>runs");
    eventually(|| (first.runs().len() == 2).then_some(()).ok_or(first.runs().join(", ")));
    let second = head.submit("", "echo second >>runs");
    let state = head.run("cinfo -R");
    assert_says(&state, &["n1", "cannot write to the spool", "No space left"]);

    make_room(&n1, SPOOL);
    assert_eq!([first.result(), second.result()], ["COMPLETED 0:0", "COMPLETED 0:0"]);
    assert_eq!(first.runs(), ["REQUEUED NodeDown", "COMPLETED None"]);
    assert_eq!(second.runs(), ["COMPLETED None"]);
    assert_eq!(head.run("sort runs"), "first\nsecond");
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_running_job_outlasts_a_full_spool_and_restarts_of_both_daemons() {
    let hosts = Hosts::in_namespaces();
    let (head, n1) = (hosts.on("head"), with_small_spool(&hosts));
    let job = head.submit(
        &format!("{LONG_LIMIT} --signal=B:USR1@1h"),
        "trap 'echo >warned' USR1; echo $PPID >supervisor; await step; crun true || echo >failed
         echo $$ >pid; until [ -s go ]; do sleep 0.05; done; exit 3",
    );
    let supervisor = head.process("supervisor");
    fill(&n1, SPOOL);
    head.write("step", "\n");
    head.wait_for_file("failed");
    head.kill("cranectld");
    hosts.start_controller();
    job.warn_now();
    head.wait_for_file("warned");

    // The result has nowhere to go but the supervisor's memory.
    let script = head.process("pid");
    n1.kill("craned-n1");
    head.write("go", "\n");
    wait_until("the script to exit", || !script.is_alive());
    hosts.join_node("n1");
    assert_eq!(job.result(), "FAILED 3:0");
    wait_until("the supervisor to exit", || !supervisor.is_alive());
    wait_for_rows(&n1, &format!("ls {SPOOL}/n1"), &["allegiance"]);
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_job_whose_output_fills_its_disk_is_still_warned_and_ended() {
    let hosts = Hosts::in_namespaces();
    let (head, n1) = (hosts.on("head"), hosts.join_node("n1"));
    mount_small_disk(&n1, "/run/scratch");
    let options = format!("{LONG_LIMIT} --signal=B:USR1@1h -o /run/scratch/out");
    let job = head.submit(&options, "cat /dev/zero 2>complaint; exec recorder script");
    wait_for_text(&head, "complaint", "No space left");
    head.wait_until_ready(&["script"]);
    job.warn_now();
    assert_eq!(job.time_out(), "TIMEOUT 0:0");
    head.assert_signals(&["script"], &["USR1", "TERM"]);

    n1.run("mount -o remount,nr_inodes=2 /run/scratch");
    let job = head.submit("-o /run/scratch/another", "true");
    assert_eq!(job.result(), "FAILED 28:0");
    assert_says(&job.field("detail"), &["cannot write to /run/scratch/another: No space left"]);
    assert_eq!(head.run("crun -Q hostname"), "n1");
}
