//! `ccontrol update`, `suspend` and `resume`.

use std::time::Duration;

use jiff::Timestamp;
use nix::sys::signal::Signal;

use crate::harness::{Cluster, Job, LONG_LIMIT, assert_has, cgroups, wait_until};

const EVERYONE: &[&str] = &["script", "task0", "task1"];

fn two_nodes() -> Cluster {
    Cluster::with("--nodes 2 --cpus 1")
}

/// A script and a task on each of two nodes, all of which will get USR1.
fn wide_job(cluster: &Cluster) -> Job<'_> {
    let job = cluster.submit(
        &format!("-N2 {LONG_LIMIT} --signal=B:USR1@1h,USR1@1h"),
        "crun bash -c 'exec recorder task$CRANE_PROCID' & exec recorder script",
    );
    cluster.wait_until_ready(EVERYONE);
    job
}

fn small_job(cluster: &Cluster) -> Job<'_> {
    let job = cluster.submit(&format!("{LONG_LIMIT} --signal=B:USR1@1h"), "exec recorder script");
    cluster.wait_until_ready(&["script"]);
    job
}

fn limit(job: &Job) -> Option<f64> {
    job.show()["time_limit"].as_f64()
}

#[track_caller]
fn wait_for_signals<const N: usize>(cluster: &Cluster, expected: [&str; N]) {
    EVERYONE.iter().for_each(|name| cluster.recording(name).wait_for_signals(expected));
}

#[test]
fn a_limit_can_be_set_raised_and_lowered_in_every_form() {
    let cluster = Cluster::start();
    let job = small_job(&cluster);
    for (command, change, seconds) in [
        ("ccontrol", "TimeLimit=3:00:01", Some(10_801)),
        ("ccontrol", "TimeLimit=+10", Some(11_401)),
        ("ccontrol", "TimeLimit=-0:01", Some(11_400)),
        ("ccontrol", "TimeLimit+=90s", Some(11_490)),
        ("ccontrol", "timelimit-=1h", Some(7890)),
        ("ccontrol", "TimeLimit=UNLIMITED", None),
        ("scontrol", "TimeLimit=2:00:01", Some(7260)),
        ("scontrol", "TimeLimit+=0:01", Some(7320)),
        ("scontrol", "TimeLimit=-30s", Some(7290)),
    ] {
        let printed = cluster.run(format!("{command} update JobId={job} {change}"));
        assert_eq!(limit(&job), seconds.map(f64::from), "{change}");
        assert_eq!(printed.is_empty(), command == "scontrol", "{printed}");
    }
    assert_eq!(job.time_out(), "TIMEOUT 0:0");
    cluster.assert_signals(&["script"], &["USR1", "TERM"]);
}

#[test]
fn a_change_that_makes_no_sense_is_refused_and_changes_nothing() {
    let cluster = Cluster::start();
    let job = small_job(&cluster);
    for (change, cause) in [
        ("TimeLimit-=3h", "cannot take 03:00:00"),
        ("TimeLimit=soon", "not a time"),
        ("EndTime=2001-01-01T00:00:00", "has passed"),
        ("TimeLimt=5", "try TimeLimit"),
    ] {
        assert_has(&cluster.refuse(format!("ccontrol update JobId={job} {change}")), cause);
    }
    assert_eq!(limit(&job), Some(7200.0));
}

#[test]
fn end_time_moves_the_end_and_the_warning_with_it() {
    let cluster = Cluster::start();
    let job = small_job(&cluster);
    let due = Timestamp::from_second(Timestamp::now().as_second() + 2).unwrap();
    job.update(format!("EndTime={}", (due + Duration::from_secs(3600)).strftime("%FT%T")));
    assert!(limit(&job) < Some(3700.0));
    cluster.recording("script").wait_for_signals(["USR1"]);
    // The controller's idea of the job's clock trails by however long a report took.
    let reported_start: Timestamp = job.field("start_time").parse().unwrap();
    let slack = reported_start.duration_since(job.started());
    cluster.recording("script").assert_not_before("USR1", due - slack, 0);
}

#[test]
fn an_update_prints_the_new_end_and_what_becomes_of_each_warning() {
    let cluster = Cluster::start();
    let job = cluster.submit(
        &format!("{LONG_LIMIT} --signal=B:USR1@1h,B:USR2@1m,B:HUP@5h"),
        "exec recorder script",
    );
    cluster.wait_until_ready(&["script"]);
    let printed = job.update("TimeLimit=30m");
    assert_has(&printed, "Job 1: the time limit is 00:30:00 (was 02:00:00); it ends at 2");
    assert_has(&printed, "B:USR1@3600 is overdue, and goes now");
    assert_has(&printed, "B:USR2@60 is due at 2");
    assert_has(&printed, "B:HUP@18000 is not armed: its lead is longer than the time limit");

    wait_until("the warning to be listed", || job.warnings()[0].contains("SENT"));
    assert_has(&job.update("TimeLimit=20m"), "B:USR1@3600 has been sent, and is not due again");
    assert_has(&job.update("TimeLimit=2h"), "B:USR1@3600 is due again at 2");
    let printed = job.update("TimeLimit=UNLIMITED");
    assert_has(&printed, "it has no end");
    assert_has(&printed, "B:USR2@60 is not armed: there is no time limit");
}

#[test]
fn a_limit_equal_to_the_lead_warns_at_once_and_says_so() {
    let cluster = Cluster::start();
    let job = small_job(&cluster);
    assert_has(&job.update("TimeLimit=1h"), "goes now");
    cluster.recording("script").wait_for_signals(["USR1"]);
}

#[test]
fn a_pending_job_starts_with_its_new_limit() {
    let cluster = Cluster::start();
    let job = cluster.submit(&format!("--hold {LONG_LIMIT}"), "exec sleep 600");
    assert_has(&job.update("TimeLimit=1s"), "it has not started");
    cluster.run(format!("ccontrol release {job}"));
    assert_eq!(job.result(), "TIMEOUT 0:15");
}

#[test]
fn extending_the_limit_after_a_warning_warns_again_on_every_node() {
    let cluster = two_nodes();
    let job = wide_job(&cluster);
    job.warn_now();
    wait_for_signals(&cluster, ["USR1"]);
    let due = job.seconds_ahead(1);
    job.update(format!("TimeLimit={}s", 3600 + due));
    wait_for_signals(&cluster, ["USR1", "USR1"]);
    assert_eq!(job.time_out(), "TIMEOUT 0:0");
    cluster.assert_signals(EVERYONE, &["USR1", "USR1", "TERM"]);
    for name in EVERYONE {
        cluster.recording(name).assert_not_before("USR1", job.started(), due);
    }
}

#[test]
fn an_extension_that_is_undone_does_not_warn_again() {
    let cluster = two_nodes();
    let job = wide_job(&cluster);
    job.update("TimeLimit=1h");
    wait_for_signals(&cluster, ["USR1"]);
    job.update("TimeLimit+=1h");
    job.update("TimeLimit-=1h");
    job.time_out();
    cluster.assert_signals(EVERYONE, &["USR1", "TERM"]);
}

#[test]
fn a_limit_that_has_already_passed_sends_the_warning_before_sigterm() {
    let cluster = two_nodes();
    let job = wide_job(&cluster);
    wait_until("a second to pass", || job.elapsed() > 1.0);
    assert_has(&job.update("TimeLimit=1s"), "it ends now");
    assert_eq!(job.result(), "TIMEOUT 0:0");
    cluster.assert_signals(EVERYONE, &["USR1", "TERM"]);
}

#[test]
fn a_node_that_hears_of_the_end_only_from_crun_still_sends_its_warning() {
    let cluster = two_nodes();
    let job = wide_job(&cluster);
    cluster.kill("craned-n2");
    job.update("TimeLimit=1s");
    wait_for_signals(&cluster, ["USR1", "TERM"]);
    cluster.up();
    assert_eq!(job.result(), "TIMEOUT 0:0");
    assert_eq!(job.steps(), ["0 TIMEOUT 0:0", "batch TIMEOUT 0:0"]);
}

#[test]
fn a_job_that_has_had_its_sigterm_cannot_be_extended() {
    let cluster = Cluster::with("--set KillWait=600");
    let job = cluster.submit(LONG_LIMIT, "exec recorder script --survive-term --exit-on 1");
    cluster.wait_until_ready(&["script"]);
    job.update("TimeLimit=1s");
    cluster.recording("script").wait_for_signals(["TERM"]);
    assert_has(&cluster.refuse(format!("ccontrol update JobId={job} TimeLimit=1h")), "too late");
    cluster.run(format!("ccancel --batch --signal=HUP {job}"));
    assert_eq!(job.result(), "TIMEOUT 0:0");
    assert_eq!(limit(&job), Some(1.0));
}

#[test]
fn an_extension_that_one_supervisor_refuses_is_too_late_everywhere() {
    let cluster = two_nodes();
    let _crun =
        cluster.spawn(format!("crun -N2 {LONG_LIMIT} bash -c 'exec recorder task$CRANE_PROCID'"));
    cluster.wait_until_ready(&["task0", "task1"]);
    let job = cluster.job(1);
    wait_until("a second to pass", || job.elapsed() > 1.2);

    // Only n2 is to act on the short limit: n1 is away, and n2 hears both changes together.
    cluster.kill("craned-n1");
    cluster.signal("craned-n2", Signal::SIGSTOP);
    let _shorten = cluster.spawn("ccontrol update JobId=1 TimeLimit=1s");
    wait_until("the short limit to be stored", || limit(&job) == Some(1.0));
    let extend = cluster.spawn("ccontrol update JobId=1 TimeLimit=3h 2>refusal");
    wait_until("the extension to be stored", || limit(&job) == Some(10_800.0));
    cluster.signal("craned-n2", Signal::SIGCONT);

    assert_ne!(extend.exit_code(), 0);
    assert_has(&cluster.read("refusal"), "too late");
    cluster.up();
    assert_eq!(job.result(), "TIMEOUT 0:0");
    assert_eq!(limit(&job), Some(1.0));
    cluster.assert_signals(&["task0", "task1"], &["TERM"]);
}

#[test]
fn a_node_that_is_away_is_named_and_gets_the_change_when_it_returns() {
    let cluster = two_nodes();
    let job = wide_job(&cluster);
    cluster.kill("craned-n2");
    let ran = cluster.attempt(format!("ccontrol update JobId={job} TimeLimit=30m"));
    assert_eq!(ran.code, 0, "{ran:?}");
    assert_has(&ran.err, "has not reached n2 yet");
    cluster.recording("task0").wait_for_signals(["USR1"]);
    cluster.assert_signals(&["task1"], &[]);
    cluster.up();
    wait_for_signals(&cluster, ["USR1"]);
}

#[test]
fn the_clock_stops_while_a_job_is_suspended() {
    let cluster = two_nodes();
    let job = wide_job(&cluster);
    cluster.run(format!("ccontrol suspend {job}"));
    let suspended = Timestamp::now();
    assert_eq!(job.field("state"), "SUSPENDED");
    let due = job.seconds_ahead(0);
    assert_has(&job.update(format!("TimeLimit={}s", 3600 + due)), "if it is resumed now");
    let clock = job.elapsed();

    let pause = 2;
    wait_until("the pause to pass", || Timestamp::now() > suspended + Duration::from_secs(pause));
    assert_eq!(job.elapsed(), clock);
    cluster.assert_signals(EVERYONE, &[]);
    cluster.run(format!("ccontrol resume {job}"));
    wait_for_signals(&cluster, ["USR1"]);
    for name in EVERYONE {
        cluster.recording(name).assert_not_before("USR1", job.started(), due + pause);
    }
}

#[test]
fn suspending_stops_even_detached_processes_until_the_job_is_resumed() {
    let cluster = Cluster::start();
    let job = cluster.submit("", "(setsid recorder orphan & echo $! >pid); exec sleep 600");
    cluster.wait_until_ready(&["orphan"]);
    let orphan = cluster.process("pid").pid;
    let status = || std::fs::read_to_string(format!("/proc/{orphan}/status")).unwrap();
    let is_stopped = || status().contains("T (stopped)") || cgroups::is_frozen(orphan);
    cluster.run(format!("ccontrol suspend {job}"));
    wait_until("the orphan to stop", is_stopped);
    cluster.run(format!("ccontrol resume {job}"));
    wait_until("the orphan to go on", || !is_stopped());
    assert_eq!(job.field("state"), "RUNNING");
}
