//! A batch job's files, and waiting for the job or following it.

use crate::checks::{UNTIL_GO, assert_says, wait_for_text};
use crate::harness::Cluster;

const BOTH_STREAMS: &str = "echo out; echo err >&2";

#[test]
fn output_and_error_go_to_their_patterns() {
    let cluster = Cluster::start();
    let job = cluster.submit("-J fit -o '%x-%4j-%N-100%%.log' -e '%j.%s.err'", BOTH_STREAMS);
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(cluster.read("fit-0001-n1-100%.log"), "out\n");
    assert_eq!(cluster.read("1.batch.err"), "err\n");
    assert!(job.field("std_out").ends_with("/work/fit-0001-n1-100%.log"));
}

#[test]
fn naming_one_file_for_both_streams_loses_nothing() {
    let cluster = Cluster::start();
    let job = cluster.submit("-o log -e ./log", &format!("{BOTH_STREAMS}; echo last"));
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(cluster.read("log"), "out\nerr\nlast\n");
}

#[test]
fn a_missing_output_directory_is_made() {
    let cluster = Cluster::start();
    let job = cluster.submit("-o logs/%j/out", "echo here");
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(cluster.read("logs/1/out"), "here\n");
}

#[test]
fn output_that_cannot_be_made_fails_the_job_with_the_reason() {
    let cluster = Cluster::start();
    cluster.write("plain", "");
    let job = cluster.submit("-o plain/out", "touch ran");
    assert_says(&job.result(), &["FAILED"]);
    let shown = cluster.run("ccontrol show job 1");
    assert_says(&shown, &["Reason=JobLaunchFailure", "cannot write to", "plain/out"]);
    assert!(!cluster.path("ran").exists());
}

#[test]
fn old_output_is_replaced_unless_the_open_mode_is_append() {
    let cluster = Cluster::start();
    for (option, kept) in
        [("", "new\n"), ("--open-mode=truncate", "new\n"), ("--open-mode=append", "older\nnew\n")]
    {
        cluster.write("log", "older\n");
        cluster.run(format!("cbatch --wait -o log {option} --wrap 'echo new'"));
        assert_eq!(cluster.read("log"), kept, "{option}");
    }
}

#[test]
fn a_script_reads_its_input_file_and_otherwise_nothing() {
    let cluster = Cluster::start();
    cluster.write("data", "numbers\n");
    assert_eq!(cluster.run("cbatch -Q --follow --input=data --wrap cat"), "numbers");
    assert_eq!(cluster.run("cbatch -Q --follow --wrap cat <data"), "");
}

#[test]
fn wait_exits_as_the_job_did() {
    let cluster = Cluster::start();
    for (arguments, code, notice) in [
        ("--wrap true", 0, ""),
        ("--wrap 'exit 42'", 42, "FAILED with exit code 42:0"),
        ("--wrap 'kill -KILL $$'", 1, "FAILED with exit code 0:9"),
        ("--time=1s --wrap 'exec sleep 600'", 1, "TIMEOUT"),
    ] {
        let ran = cluster.attempt(format!("cbatch --wait {arguments}"));
        assert_eq!((ran.code, ran.err.is_empty()), (code, notice.is_empty()), "{ran:?}");
        assert_says(&ran.err, &[notice]);
    }
}

#[test]
fn wait_prints_the_id_at_once_and_fails_if_the_job_is_cancelled() {
    let cluster = Cluster::start();
    let waiter = cluster.spawn_named("w", "cbatch --parsable -W --hold --wrap true");
    wait_for_text(&cluster, "w.out", "1\n");
    cluster.run("ccancel 1");
    assert_eq!(waiter.exit_code(), 1);
    assert_says(&cluster.read("w.err"), &["job 1 ended as CANCELLED"]);
}

#[test]
fn follow_shows_output_while_the_job_runs() {
    let cluster = Cluster::start();
    let line =
        format!("cbatch --parsable -W --follow --wrap 'echo a; {UNTIL_GO}; printf b; exit 3'");
    let follower = cluster.spawn_named("f", &line);
    wait_for_text(&cluster, "f.out", "a\n");
    cluster.write("go", "");
    assert_eq!(follower.exit_code(), 3);
    assert_eq!(cluster.read("f.out"), "1\na\nb");
    assert_eq!(cluster.job(1).output(), "a\nb");
}

#[test]
fn follow_keeps_the_streams_apart_and_shows_nothing_old() {
    let cluster = Cluster::start();
    for mode in ["truncate", "append"] {
        cluster.run("echo stale stale | tee o >e");
        let line =
            format!("cbatch -Q --follow -o o -e e --open-mode={mode} --wrap '{BOTH_STREAMS}'");
        let ran = cluster.attempt(line);
        assert_eq!((ran.code, ran.out.as_str(), ran.err.as_str()), (0, "out\n", "err\n"), "{mode}");
    }
}

#[test]
fn follow_says_why_a_job_has_not_started() {
    let cluster = Cluster::start();
    let follower = cluster.spawn_named("f", "cbatch --follow -H --wrap 'echo at last'");
    wait_for_text(&cluster, "f.err", "job 1 is queued (JobHeldUser)");
    cluster.run("ccontrol release 1");
    assert_eq!(follower.exit_code(), 0);
    assert_says(&cluster.read("f.out"), &["at last"]);
}

#[test]
fn follow_shows_all_of_a_large_output() {
    let cluster = Cluster::start();
    let followed = cluster.run("cbatch -Q --follow --wrap 'seq 300000' | cksum");
    assert_eq!(followed, cluster.run("seq 300000 | cksum"));
}
