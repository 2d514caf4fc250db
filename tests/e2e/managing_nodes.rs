//! Nodes that an admin drains or sets down, and nodes that fall silent.

use nix::sys::signal::Signal;

use crate::checks::assert_refused;
use crate::harness::{Cluster, assert_has, wait_until};

/// Its first run notes its pid and stays, and any later run ends at once.
const FIRST_RUN_STAYS: &str =
    "[ $CRANE_RESTART_COUNT = 0 ] || exit 0; echo $$ >pid; exec sleep 600";

#[test]
fn a_draining_node_finishes_its_jobs_and_takes_no_more_until_it_is_resumed() {
    let cluster = Cluster::start();
    let running = cluster.submit("", "await go");
    running.wait_for_state("RUNNING");
    cluster.run("ccontrol update nodename=n1 state=DRAIN reason='a new fan'");
    let waiting = cluster.submit("", "true");
    waiting.wait_for_reason("ReqNodeNotAvail");
    assert_eq!(
        cluster.run("sinfo -h -t drain -o '%t %T %E %C'"),
        "drng draining a new fan 1/0/3/4"
    );

    cluster.write("go", "\n");
    assert_eq!(running.result(), "COMPLETED 0:0");
    cluster.kill("cranectld");
    cluster.up();
    assert_eq!(cluster.node_state("n1"), "drain a new fan");
    assert_has(&cluster.run("ccontrol show node n1"), "Reason=a new fan");
    assert_eq!(waiting.field("state"), "PENDING");
    cluster.run("scontrol update NodeName=n1 State=undrain");
    assert_eq!(waiting.result(), "COMPLETED 0:0");
    assert!(!cluster.run("ccontrol show node n1").contains("Reason"));
}

#[test]
fn reasons_are_listed_once_with_who_gave_them() {
    let cluster = Cluster::with(
        "--nodes 4 --set 'Partitions=[{name: main, nodes: ALL}, {name: other, nodes: ALL}]'",
    );
    cluster.run("ccontrol update NodeName=n[1-2] State=drain Reason=$'two\\nlines'");
    cluster.run("ccontrol update NodeName=n3 State=down Reason=old");
    cluster.run("ccontrol update NodeName=n3 Reason=power");
    let user = cluster.run("id -un 2>/dev/null || true");
    assert_eq!(
        cluster.run("sinfo -hR -o '%E|%u|%t|%N'"),
        format!("two\\nlines|{user}|drain|n[1-2]\npower|{user}|down|n3")
    );
    assert_has(
        &cluster.run("sinfo -R"),
        "REASON               USER      TIMESTAMP           NODELIST",
    );
}

#[test]
fn a_mistaken_update_changes_no_node() {
    let cluster = Cluster::start();
    for (words, expected) in [
        ("NodeName=n1 State=drain", "needs a reason"),
        ("NodeName=n1 State=down Reason=' '", "needs a reason"),
        ("NodeName=n[1-2] State=down Reason=x", "there is no node n2"),
        ("NodeName=n1 State=drian Reason=x", "(try drain)"),
        ("NodeName=n1 State=drain Reason=two words", "put quotes"),
        ("NodeName=n1 Stat=drain", "(try State)"),
        ("NodeName=n1", "give State="),
    ] {
        assert_refused(&cluster, &format!("ccontrol update {words}"), &[expected]);
    }
    assert_eq!(cluster.node_state("n1"), "idle");
    for state in ["resume", "idle"] {
        let said = cluster.attempt(format!("ccontrol update NodeName=n1 State={state}")).err;
        assert_has(&said, "nothing was changed");
    }
}

#[test]
fn setting_a_node_down_requeues_or_fails_its_jobs_and_it_stays_down() {
    let cluster = Cluster::with("--nodes 2 --cpus 2");
    let movable = cluster.submit("", FIRST_RUN_STAYS);
    let fixed = cluster.submit("--no-requeue -w n1", "exec recorder fixed");
    let process = cluster.process("pid");
    cluster.wait_until_ready(&["fixed"]);
    cluster.run("ccontrol update NodeName=n1 State=down Reason=smoke");

    assert_has(&fixed.result(), "NODE_FAIL");
    assert_eq!(fixed.field("detail"), "n1 was set down: smoke");
    cluster.assert_signals(&["fixed"], &["TERM"]);
    wait_until("the second run", || movable.runs() == ["REQUEUED NodeDown", "COMPLETED None"]);
    assert!(!process.is_alive());

    cluster.kill("craned-n1");
    cluster.wait_for_node("n1", "down* smoke");
    cluster.up();
    cluster.run("ccontrol update NodeName=n1 State=undrain");
    assert_eq!(cluster.node_state("n1"), "down smoke");
}

#[test]
fn setting_a_dead_node_down_frees_its_jobs_and_crane_down_still_ends_their_processes() {
    let cluster = Cluster::start();
    let job = cluster.submit("--no-requeue", FIRST_RUN_STAYS);
    let process = cluster.process("pid");
    cluster.kill("craned-n1");
    cluster.run("ccontrol update NodeName=n1 State=down Reason=gone");
    assert_has(&job.result(), "NODE_FAIL");
    assert!(process.is_alive());
    cluster.run("crane down --dir \"$DIR\"");
    assert!(!process.is_alive());
}

#[test]
fn a_silent_node_loses_its_jobs_and_kills_them_before_it_takes_more() {
    let cluster = Cluster::with("--nodes 2 --cpus 1 --set NodeTimeout=3");
    let job = cluster.submit("", &format!("trap '' TERM; {FIRST_RUN_STAYS}"));
    let stale = cluster.process("pid");
    cluster.signal("craned-n1", Signal::SIGSTOP);
    cluster.wait_for_node("n1", "down* Not responding");
    wait_until("the second run", || job.runs() == ["REQUEUED NodeDown", "COMPLETED None"]);
    assert!(stale.is_alive());

    let next = cluster.submit("-w n1", "! kill -0 $(<pid)");
    cluster.signal("craned-n1", Signal::SIGCONT);
    assert_eq!(next.result(), "COMPLETED 0:0");
    cluster.wait_for_node("n1", "idle");
}

#[test]
fn a_job_fails_with_a_node_that_it_holds_but_has_no_step_on() {
    let cluster = Cluster::with("--nodes 2 --cpus 1 --set NodeTimeout=3");
    let job = cluster.submit("-N2 --no-requeue", "exec recorder script");
    cluster.wait_until_ready(&["script"]);
    let killed = std::time::Instant::now();
    cluster.kill("craned-n2");
    assert_has(&job.result(), "NODE_FAIL");
    assert!(killed.elapsed().as_secs() >= 3);
    assert_eq!(job.field("detail"), "n2 stopped responding");
    cluster.assert_signals(&["script"], &["TERM"]);
}

#[test]
fn crun_fails_when_one_of_its_nodes_falls_silent() {
    let cluster = Cluster::with("--nodes 2 --cpus 1 --set NodeTimeout=3");
    let crun = cluster.spawn("crun -N2 bash -c 'exec recorder task$CRANE_PROCID'");
    cluster.wait_until_ready(&["task0", "task1"]);
    cluster.kill("craned-n2");
    assert_ne!(crun.exit_code(), 0);
    assert_has(&cluster.job(1).result(), "NODE_FAIL");
}

#[test]
fn a_node_that_never_returns_to_a_restarted_controller_is_set_down() {
    let cluster = Cluster::with("--set NodeTimeout=3");
    let job = cluster.submit("--no-requeue", FIRST_RUN_STAYS);
    cluster.process("pid");
    cluster.kill("cranectld");
    cluster.signal("craned-n1", Signal::SIGSTOP);
    let _controller = cluster.spawn("\"$CRANE\" cranectld");
    wait_until("the controller", || cluster.attempt("cinfo").code == 0);
    assert_has(&job.result(), "NODE_FAIL");
    assert_eq!(cluster.node_state("n1"), "down* Not responding");
}

#[test]
fn heartbeats_and_a_quick_restart_keep_a_job_running_past_the_timeout() {
    let cluster = Cluster::with("--set NodeTimeout=6");
    let job = cluster.submit("--no-requeue", "echo >started; sleep 9");
    cluster.wait_for_file("started");
    cluster.kill("craned-n1");
    cluster.up();
    assert_eq!(job.result(), "COMPLETED 0:0");
}
