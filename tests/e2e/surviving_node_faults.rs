//! Nodes that are cut off, supervisors that are stopped, and wall clocks that are stepped.

use nix::sys::signal::Signal;

use crate::checks::assert_says;
use crate::harness::{Cluster, Hosts, LONG_LIMIT, eventually, wait_until};

#[test]
#[ignore = "needs root and iproute2"]
fn a_node_that_is_cut_off_misses_an_extension_and_keeps_the_limit_that_it_had() {
    let hosts = Hosts::in_namespaces();
    let (head, n1) = (hosts.on("head"), hosts.join_node("n1"));
    let job = head.submit(&format!("{LONG_LIMIT} --signal=B:USR1@1"), "exec recorder script");
    head.wait_until_ready(&["script"]);
    let (start, end) = (job.started(), job.seconds_ahead(4));
    job.update(format!("TimeLimit={end}s"));
    n1.run("ip link set eth0 down");
    let extension = head.attempt(format!("ccontrol update JobId={job} TimeLimit=3h"));
    assert_says(&extension.err, &["has not reached n1 yet"]);

    let script = head.recording("script");
    script.wait_for_signals(["USR1", "TERM"]);
    script.assert_not_before("USR1", start, end - 1);
    script.assert_not_before("TERM", start, end);
    assert_eq!(job.field("state"), "RUNNING");
    n1.run("ip link set eth0 up");
    assert_eq!(job.result(), "TIMEOUT 0:0");
    assert_eq!(job.show()["time_limit"].as_f64(), Some(end as f64));
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_launch_and_a_cancel_wait_out_a_partition_in_which_the_controller_restarts() {
    let hosts = Hosts::in_namespaces();
    let (head, n1) = (hosts.on("head"), hosts.join_node("n1"));
    let cancelled = head.submit("", "exec recorder script");
    head.wait_until_ready(&["script"]);
    n1.run("ip link set eth0 down");
    let launched = head.submit("", "echo ran >>runs");
    head.run(format!("ccancel {cancelled}"));
    head.kill("cranectld");
    hosts.start_controller();
    head.assert_signals(&["script"], &[]);

    n1.run("ip link set eth0 up");
    assert_eq!([cancelled.result(), launched.result()], ["CANCELLED 0:0", "COMPLETED 0:0"]);
    head.assert_signals(&["script"], &["TERM"]);
    assert_eq!(head.read("runs"), "ran\n");
}

#[test]
fn a_stopped_supervisor_warns_and_ends_its_job_with_no_daemon_to_wake_it() {
    let cluster = Cluster::start();
    let options = format!("{LONG_LIMIT} --signal=B:USR1@1");
    let job = cluster.submit(&options, "echo $PPID >supervisor; exec recorder script");
    cluster.wait_until_ready(&["script"]);
    let (start, end) = (job.started(), job.seconds_ahead(2));
    job.update(format!("TimeLimit={end}s"));
    cluster.kill("craned-n1");
    cluster.process("supervisor").signal(Signal::SIGSTOP as i32);

    let script = cluster.recording("script");
    script.wait_for_signals(["USR1", "TERM"]);
    script.assert_not_before("USR1", start, end - 1);
    cluster.up();
    assert_eq!(job.result(), "TIMEOUT 0:0");
}

#[test]
fn a_stopped_supervisor_still_hears_of_a_cancel_and_of_its_scripts_exit() {
    let cluster = Cluster::start();
    let [cancelled, exiting] = ["one", "other"].map(|name| {
        let job = cluster.submit("", &format!("echo $PPID >{name}; await {name}.go; exit 3"));
        cluster.process(name).signal(Signal::SIGSTOP as i32);
        job
    });
    cluster.run(format!("ccancel {cancelled}"));
    cluster.write("other.go", "\n");
    assert_eq!([cancelled.result(), exiting.result()], ["CANCELLED 0:15", "FAILED 3:0"]);
}

#[test]
fn a_supervisor_whose_spool_was_removed_goes_with_its_job() {
    let cluster = Cluster::start();
    let job = cluster.submit("--no-requeue", "echo $PPID >supervisor; await go");
    let supervisor = cluster.process("supervisor");
    cluster.kill("craned-n1");
    cluster.run("rm -r \"$DIR\"/spool");
    cluster.write("go", "\n");
    wait_until("the supervisor to exit", || !supervisor.is_alive());
    cluster.up();
    assert_says(&job.result(), &["NODE_FAIL"]);
}

#[test]
#[ignore = "needs faketime"]
fn a_step_of_the_wall_clock_moves_no_warning_and_no_limit() {
    let cluster = Cluster::start();
    let step_to =
        |offset: &str| drop(cluster.run(format!("echo {offset} >draft; mv draft offset")));
    step_to("+0");
    ["cranectld", "craned-n1"].iter().for_each(|daemon| cluster.kill(daemon));
    cluster.run(
        "LD_PRELOAD=$(ls /usr/lib/*/faketime/libfaketimeMT.so.1) FAKETIME_TIMESTAMP_FILE=$PWD/offset \
         FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1 crane up --dir \"$DIR\"",
    );
    let job = cluster.submit(
        &format!("{LONG_LIMIT} --signal=B:USR1@1,USR2@1"),
        "await go && crun recorder task & exec recorder script",
    );
    let start = job.started();
    cluster.wait_until_ready(&["script"]);
    let wait_until_clock_reads = |min: f64| {
        eventually(|| match job.elapsed() {
            elapsed if (min..600.0).contains(&elapsed) => Ok(()),
            elapsed => Err(format!("the job's clock to pass {min} s, not {elapsed}")),
        })
    };
    for offset in ["+1d", "-1d"] {
        let before = job.elapsed();
        step_to(offset);
        wait_until_clock_reads(before + 0.2);
    }
    cluster.write("go", "\n");
    cluster.wait_until_ready(&["task"]);
    cluster.assert_signals(&["script", "task"], &[]);

    let end = job.seconds_ahead(3);
    job.update(format!("TimeLimit={end}s"));
    step_to("+1d");
    assert_eq!(job.result(), "TIMEOUT 0:0");
    for (name, warning) in [("script", "USR1"), ("task", "USR2")] {
        cluster.assert_signals(&[name], &[warning, "TERM"]);
        cluster.recording(name).assert_not_before(warning, start, end - 1);
        cluster.recording(name).assert_not_before("TERM", start, end);
    }
    assert!((end as f64..600.0).contains(&job.elapsed()), "{:#}", job.show());
}
