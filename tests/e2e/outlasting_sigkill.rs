//! Processes that cannot be killed, and the nodes that a job keeps because of them.

use std::sync::mpsc::{Sender, channel};

use crane_process::Process;
use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::Signal;

use crate::harness::{Cluster, wait_until};

/// Keeps a process from being reaped until the sender is dropped, as a hung file system would.
#[allow(unsafe_code)]
fn hold(process: Process) -> Sender<()> {
    let ((attached, has_attached), (release, released)) = (channel(), channel());
    std::thread::spawn(move || {
        let (pid, options) = (process.pid.as_raw(), libc::PTRACE_O_TRACEEXIT as usize);
        // SAFETY: this request takes only numbers. The end of the thread detaches from the process.
        let result = unsafe { libc::ptrace(libc::PTRACE_SEIZE, pid, 0_usize, options) };
        attached.send(Errno::result(result)).unwrap();
        released.recv().ok();
    });
    has_attached.recv().unwrap().unwrap();
    release
}

const OPTIONS: &str = "--nodes 2 --cpus 1 --set KillWait=1 --set UnkillableStepTimeout=1";
const SCRIPT: &str = "[ $CRANE_RESTART_COUNT = 0 ] || exit 0
    echo $$ >task; echo $PPID >supervisor; exec sleep 600";

#[test]
#[ignore = "needs root"]
fn a_node_that_cannot_kill_a_job_is_drained_and_the_jobs_other_nodes_go_back_to_work() {
    let cluster = Cluster::with(&format!("{OPTIONS} --set Epilog=$PWD/Epilog"));
    cluster.install("Epilog", "echo $CRANE_JOB_ID.$CRANE_JOB_RESTART_COUNT >>$CRANE_NODENAME");
    let job = cluster.submit("-N2", SCRIPT);
    let held = hold(cluster.process("task"));
    let next = cluster.submit("", "true");
    cluster.run(format!("ccontrol requeue {job}"));
    assert_eq!(next.result(), "COMPLETED 0:0");
    assert_eq!([cluster.read("n1"), cluster.read("n2")], ["", "1.0\n2.0\n"]);

    ["cranectld", "craned-n1"].iter().for_each(|daemon| cluster.kill(daemon));
    cluster.up();
    assert_eq!(cluster.submit("", "true").result(), "COMPLETED 0:0");
    assert_eq!(cluster.node_state("n1"), "drng cannot kill the processes of step 1.batch");
    assert_eq!((job.field("state").as_str(), job.runs().len()), ("COMPLETING", 1));

    drop(held);
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(cluster.read("n1"), "1.0\n1.1\n");
    assert_eq!(cluster.node_state("n1"), "idle");
}

#[test]
#[ignore = "needs root"]
fn what_a_dead_supervisor_left_and_craned_cannot_kill_drains_the_node_too() {
    let cluster = Cluster::with(OPTIONS);
    let job = cluster.submit("-N2", SCRIPT);
    let held = hold(cluster.process("task"));
    cluster.process("supervisor").signal(Signal::SIGKILL as i32);
    cluster.wait_for_node("n1", "drng cannot kill the processes of step 1.batch");
    wait_until("n2 to be free", || cluster.node_state("n2") == "idle");
    drop(held);
    assert_eq!(job.result(), "FAILED 1:0");
}
