//! Daemons and supervisors that are killed under running jobs.

use nix::sys::signal::Signal;

use crate::harness::{Cluster, LONG_LIMIT, assert_has, wait_until};

fn kill_daemons(cluster: &Cluster) {
    cluster.kill("cranectld");
    cluster.kill("craned-n1");
}

#[test]
fn a_job_is_warned_and_ended_while_both_daemons_are_dead() {
    let cluster = Cluster::with("--cpus 1");
    let job = cluster.submit(
        &format!("{LONG_LIMIT} --signal=B:USR1@1,USR2@1"),
        "source traps.sh script; trap 'note TERM; exit 7' TERM; crun recorder task & idle",
    );
    let queued = cluster.submit("", "echo ran");
    cluster.wait_until_ready(&["script", "task"]);
    let (start, end) = (job.started(), job.seconds_ahead(2));
    job.update(format!("TimeLimit={end}s"));
    kill_daemons(&cluster);

    for (name, warning) in [("script", "USR1"), ("task", "USR2")] {
        let recording = cluster.recording(name);
        recording.wait_for_signals([warning, "TERM"]);
        recording.assert_not_before(warning, start, end - 1);
        recording.assert_not_before("TERM", start, end);
    }
    cluster.up();
    assert_eq!(job.result(), "TIMEOUT 7:0");
    assert_eq!(job.steps(), ["0 TIMEOUT 0:0", "batch TIMEOUT 7:0"]);
    assert_eq!(job.warnings(), ["B:USR1@1 Status=SENT Reached=1", "USR2@1 Status=SENT Reached=1"]);
    assert_eq!(queued.result(), "COMPLETED 0:0");
    assert_eq!(queued.output(), "ran\n");
}

#[test]
fn a_job_that_ends_while_the_daemons_are_dead_keeps_its_result() {
    let cluster = Cluster::start();
    let job = cluster.submit("", "echo $PPID >supervisor; await go; exit 3");
    let supervisor = cluster.process("supervisor");
    kill_daemons(&cluster);
    cluster.write("go", "\n");
    wait_until("the supervisor to exit", || !supervisor.is_alive());
    cluster.up();
    assert_eq!(job.result(), "FAILED 3:0");
}

#[test]
fn running_jobs_are_adopted_and_not_started_again() {
    for daemons in [&["cranectld"][..], &["craned-n1"], &["cranectld", "craned-n1"]] {
        let cluster = Cluster::with("--cpus 1");
        let job = cluster.submit(
            &format!("{LONG_LIMIT} --signal=B:USR1@1h,USR1@1h"),
            "crun recorder task & exec recorder script",
        );
        let queued = cluster.submit("", "true");
        cluster.wait_until_ready(&["script", "task"]);
        daemons.iter().for_each(|daemon| cluster.kill(daemon));
        cluster.up();
        assert_eq!([job.field("state"), queued.field("state")], ["RUNNING", "PENDING"]);

        job.warn_now();
        assert_eq!(job.time_out(), "TIMEOUT 0:0");
        cluster.assert_signals(&["script", "task"], &["USR1", "TERM"]);
        for name in ["script", "task"] {
            assert_eq!(cluster.recording(name).times("READY").len(), 1, "{name}, {daemons:?}");
        }
        assert_eq!(queued.result(), "COMPLETED 0:0");
    }
}

#[test]
fn a_warning_that_was_sent_is_not_repeated_after_a_restart() {
    let cluster = Cluster::start();
    let job = cluster.submit(&format!("{LONG_LIMIT} --signal=B:USR1@1h"), "exec recorder script");
    cluster.wait_until_ready(&["script"]);
    job.warn_now();
    cluster.recording("script").wait_for_signals(["USR1"]);
    kill_daemons(&cluster);
    cluster.up();
    job.time_out();
    cluster.assert_signals(&["script"], &["USR1", "TERM"]);
    assert_eq!(job.warnings(), ["B:USR1@3600 Status=SENT Reached=1"]);
}

#[test]
fn a_launch_that_a_dying_craned_never_took_runs_once() {
    let cluster = Cluster::start();
    cluster.signal("craned-n1", Signal::SIGSTOP);
    let job = cluster.submit("", "echo ran >>runs");
    job.wait_for_state("RUNNING");
    kill_daemons(&cluster);
    cluster.up();
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(cluster.read("runs"), "ran\n");
}

#[test]
fn a_cancel_waits_for_a_dead_craned() {
    let cluster = Cluster::start();
    let job = cluster.submit("", "exec recorder script");
    cluster.wait_until_ready(&["script"]);
    cluster.kill("craned-n1");
    cluster.run(format!("ccancel {job}"));
    cluster.kill("cranectld");
    cluster.up();
    assert_eq!(job.result(), "CANCELLED 0:0");
    cluster.assert_signals(&["script"], &["TERM"]);
}

#[test]
fn cbatch_wait_and_crun_survive_a_restart() {
    let cluster = Cluster::start();
    let cbatch = cluster.spawn("cbatch --wait --wrap 'echo >script; await go; exit 3' >id");
    let crun = cluster.spawn("crun bash -c 'echo before; await go; echo after; exit 4' >printed");
    for file in ["script", "id", "printed"] {
        cluster.wait_for_file(file);
    }
    kill_daemons(&cluster);
    cluster.up();
    cluster.write("go", "\n");
    assert_eq!((cbatch.exit_code(), crun.exit_code()), (3, 4));
    assert_eq!(cluster.read("printed"), "before\nafter\n");
}

#[test]
fn crun_finishes_without_the_daemons() {
    let cluster = Cluster::start();
    let crun = cluster.spawn("crun bash -c 'echo before; await go; echo after; exit 4' >printed");
    cluster.wait_for_file("printed");
    kill_daemons(&cluster);
    cluster.write("go", "\n");
    assert_eq!(crun.exit_code(), 4);
    assert_eq!(cluster.read("printed"), "before\nafter\n");
    cluster.up();
    assert_eq!(cluster.job(1).result(), "FAILED 4:0");
}

const PROCESS_TREE: &str = "
sleep 600 & echo $! >child
(setsid sleep 600 & echo $! >orphan)
echo $$ >task; echo $PPID >supervisor
exec sleep 600";

#[test]
fn a_killed_supervisor_fails_its_job_and_leaves_no_process() {
    let cluster = Cluster::start();
    let bystander = cluster.submit("", "exec recorder bystander");
    let job = cluster.submit("", PROCESS_TREE);
    let processes = ["task", "child", "orphan"].map(|name| cluster.process(name));
    cluster.wait_until_ready(&["bystander"]);
    assert!(cluster.process("supervisor").signal(Signal::SIGKILL as i32));
    assert_has(&job.result(), "FAILED");
    assert_eq!(job.field("detail"), "the supervisor on n1 died");
    assert!(processes.iter().all(|process| !process.is_alive()));
    assert_eq!(bystander.field("state"), "RUNNING");
    cluster.assert_signals(&["bystander"], &[]);
}

#[test]
fn a_killed_fork_server_is_replaced_and_its_supervisors_are_not_taken_for_orphans() {
    let cluster = Cluster::with("--cpus 3");
    let bystander = cluster.submit(
        "",
        "cut -d' ' -f4 /proc/$PPID/stat >fork_server; xargs -0 </proc/$PPID/cmdline; exec recorder bystander",
    );
    cluster.wait_until_ready(&["bystander"]);
    assert_eq!(bystander.output().trim(), "csupervisor --node n1 --step 1.0.batch");
    let fork_server = cluster.process("fork_server");
    assert!(fork_server.signal(Signal::SIGKILL as i32));
    wait_until("the fork server to die", || !fork_server.is_alive());

    let job = cluster.submit("", PROCESS_TREE);
    assert!(cluster.process("supervisor").signal(Signal::SIGKILL as i32));
    assert_has(&job.result(), "FAILED");
    assert_eq!(bystander.field("state"), "RUNNING");
    cluster.assert_signals(&["bystander"], &[]);
}

#[test]
fn a_stopped_fork_server_holds_up_no_job_and_goes_with_its_craned() {
    let cluster = Cluster::with("--cpus 2");
    cluster.submit("", "cut -d' ' -f4 /proc/$PPID/stat >fork_server; exec sleep 600");
    let fork_server = cluster.process("fork_server");
    assert!(fork_server.signal(Signal::SIGSTOP as i32));
    assert_eq!(cluster.submit("", "true").result(), "COMPLETED 0:0");
    cluster.kill("craned-n1");
    wait_until("the fork server to exit", || !fork_server.is_alive());
    cluster.up();
}

#[test]
fn a_killed_supervisor_fails_its_step_on_every_node_and_the_script_goes_on() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    cluster.write("tree", format!("[ $CRANE_PROCID = 0 ] && exec recorder peer\n{PROCESS_TREE}"));
    let job = cluster.submit("-N2", "crun bash tree || echo crun failed");
    let processes = ["task", "child", "orphan"].map(|name| cluster.process(name));
    cluster.wait_until_ready(&["peer"]);
    assert!(cluster.process("supervisor").signal(Signal::SIGKILL as i32));
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_has(&job.steps()[0], "0 FAILED");
    assert_has(&job.output(), "crun failed");
    assert!(!job.output().contains("NODE FAILURE"), "{}", job.output());
    assert!(processes.iter().all(|process| !process.is_alive()));
    cluster.assert_signals(&["peer"], &["TERM"]);
}

#[test]
fn a_supervisor_that_dies_while_craned_is_dead_has_its_processes_killed_later() {
    let cluster = Cluster::start();
    let job = cluster.submit(
        "",
        "sleep 600 & echo $! >child; setsid sleep 600 & echo $! >detached
         echo $$ >task; echo $PPID >supervisor; wait",
    );
    let processes = ["task", "child", "detached"].map(|name| cluster.process(name));
    let supervisor = cluster.process("supervisor");
    cluster.kill("craned-n1");
    assert!(supervisor.signal(Signal::SIGKILL as i32));
    cluster.up();
    assert_has(&job.result(), "FAILED");
    assert!(processes.iter().all(|process| !process.is_alive()));
}
