//! Warnings, limits and clean-up work on a host without pidfds and without `/proc`'s lists of children.

use nix::libc::{ENOSYS, EPERM, SYS_pidfd_open, SYS_pidfd_send_signal, c_long};
use nix::sys::signal::Signal;

use crate::checks::{assert_says, wait_for_text};
use crate::harness::{Background, Cluster, LONG_LIMIT};

/// The node has no cgroups either, which would otherwise find and kill the processes.
fn cluster_that_refuses(call: c_long, error: i32) -> (Background, Cluster) {
    let cluster = Cluster::start();
    cluster.write("old.c", include_str!("../harness/old_kernel.c"));
    cluster.run("cc -Wall -Wextra -Werror -shared -fPIC -o old.so old.c -ldl");
    cluster.kill("craned-n1");
    let variables = format!("LD_PRELOAD=$PWD/old.so REFUSED_CALL={call} REFUSED_WITH={error}");
    let craned = cluster
        .spawn_named("craned", &format!("env {variables} crane craned --node n1 --cgroup none"));
    wait_for_text(&cluster, "craned.err", "connected to the controller");
    assert_says(
        &cluster.read("craned.err"),
        &["signals are sent with kill", "/proc/PID/task/*/children is not available"],
    );
    (craned, cluster)
}

#[test]
fn every_process_is_warned_and_ended() {
    for (call, error) in [(SYS_pidfd_open, ENOSYS), (SYS_pidfd_send_signal, EPERM)] {
        let (_craned, cluster) = cluster_that_refuses(call, error);
        let job = cluster.submit(
            &format!("{LONG_LIMIT} --signal=A:USR1@1h"),
            "(setsid recorder orphan --survive-term & echo $! >pid)
             recorder child & crun bash -c 'recorder task & exec recorder leader' &
             exec recorder script",
        );
        let everyone = ["script", "child", "orphan", "leader", "task"];
        cluster.wait_until_ready(&everyone);
        let orphan = cluster.process("pid");
        job.warn_now();
        everyone.iter().for_each(|name| cluster.recording(name).wait_for_signals(["USR1"]));
        assert_eq!(job.time_out(), "TIMEOUT 0:0");
        cluster.assert_signals(&everyone, &["USR1", "TERM"]);
        assert!(!orphan.is_alive());
    }
}

#[test]
fn craned_kills_what_a_dead_supervisor_has_left() {
    let (_craned, cluster) = cluster_that_refuses(SYS_pidfd_open, EPERM);
    let job =
        cluster.submit("", "(setsid sleep 600 & echo $! >pid); echo $PPID >supervisor; await go");
    let (orphan, supervisor) = (cluster.process("pid"), cluster.process("supervisor"));
    supervisor.signal(Signal::SIGKILL as i32);
    assert_says(&job.result(), &["FAILED"]);
    assert!(!orphan.is_alive());
}
