//! calloc: a job that lasts as long as a command on the submitting host.

use nix::sys::signal::Signal;

use crate::checks::{UNTIL_GO, assert_refused, assert_says, sorted, wait_for_text};
use crate::harness::{Background, Cluster, LONG_LIMIT, Terminal};

/// Starts calloc, and waits for its command. Its notices go to `background.out`.
fn hold(cluster: &Cluster, options: &str, script: &str) -> Background {
    let calloc = cluster.spawn(format!("calloc {options} sh -c 'echo $$ >command; {script}'"));
    cluster.wait_for_file("command");
    calloc
}

#[test]
fn the_command_runs_here_with_the_jobs_variables_and_crun_makes_steps() {
    let cluster = Cluster::with("--nodes 2");
    let script = "echo $SLURM_JOB_ID $SLURM_JOB_NODELIST $SLURM_NTASKS $MINE \
                  ${SLURM_PROCID-none} ${CRANE_NODENAME-none} ${CRANE_STEP_ID-none}; \
                  crun printenv CRANE_NODENAME; crun -n1 printenv CRANE_STEP_ID";
    let ran = cluster.attempt(format!("MINE=kept SLURM_PROCID=5 salloc -N2 -n2 sh -c '{script}'"));
    assert_eq!(sorted(&ran.out), ["1", "1 n[1-2] 2 kept none none none", "n1", "n2"]);
    assert_eq!(
        ran.err,
        "salloc: Granted job allocation 1\nsalloc: Relinquishing job allocation 1\n"
    );
    assert_eq!(cluster.job(1).field("state"), "COMPLETED");
    assert_eq!(
        cluster.job(1).steps(),
        ["0 COMPLETED 0:0", "1 COMPLETED 0:0", "extern COMPLETED 0:0"]
    );
}

#[test]
fn commands_inside_find_the_cluster_that_calloc_was_pointed_at() {
    let cluster = Cluster::start();
    let line = "unset CRANE_CONF; calloc -C ../cluster/config.yaml -D / crun pwd";
    assert_eq!(cluster.run(line), "/");
}

#[test]
fn calloc_and_its_job_end_as_the_command_did() {
    let cluster = Cluster::start();
    for (job, (command, code, result)) in (1..).zip([
        ("sh -c 'exit 5'", 5, "FAILED 5:0"),
        ("sh -c 'kill -KILL $$'", 137, "FAILED 0:9"),
        ("no-such-program", 127, "FAILED 127:0"),
    ]) {
        assert_eq!(cluster.attempt(format!("calloc {command}")).code, code);
        assert_eq!(cluster.job(job).result(), result);
    }
}

#[test]
fn steps_that_outlast_the_command_are_cancelled() {
    let cluster = Cluster::start();
    cluster.run("calloc sh -c 'crun recorder log & await log'");
    assert_eq!(cluster.job(1).result(), "COMPLETED 0:0");
    cluster.assert_signals(&["log"], &["TERM"]);
}

#[test]
fn the_default_command_is_a_shell_with_job_control() {
    let cluster = Cluster::start();
    let mut terminal = Terminal::open(&cluster);
    terminal.enter("calloc; echo left-$?");
    terminal.expect("Granted job allocation 1");
    terminal.enter("sh -c 'echo $SLURM_JOB_NAME-$?; exec sleep 600'");
    terminal.expect("interactive-0");
    terminal.press("\x1a");
    terminal.expect("Stopped");
    terminal.enter("kill -KILL %1; wait; crun sh -c 'echo step-$CRANE_STEP_ID; exec sleep 600'");
    terminal.expect("step-0");
    terminal.press("\x03");
    terminal.expect("task 0 was killed by TERM");
    assert_eq!(cluster.job(1).field("state"), "RUNNING");
    terminal.enter("exit 4");
    terminal.expect("left-4");
    assert_eq!(cluster.job(1).result(), "FAILED 4:0");
}

#[test]
fn closing_the_terminal_ends_the_job() {
    let cluster = Cluster::start();
    let mut terminal = Terminal::open(&cluster);
    terminal.enter("exec calloc");
    terminal.expect("Granted job allocation 1");
    drop(terminal);
    cluster.job(1).result();
}

#[test]
fn killing_calloc_ends_the_job_and_its_steps() {
    let cluster = Cluster::start();
    let calloc = hold(&cluster, "", "crun recorder log");
    cluster.wait_until_ready(&["log"]);
    calloc.signal(Signal::SIGKILL);
    assert_says(&cluster.job(1).result(), &["CANCELLED"]);
    cluster.assert_signals(&["log"], &["TERM"]);
}

#[test]
fn signals_to_calloc_reach_its_command() {
    let cluster = Cluster::start();
    let calloc = hold(&cluster, "", "exec recorder log");
    cluster.wait_until_ready(&["log"]);
    calloc.signal(Signal::SIGUSR1);
    cluster.recording("log").wait_for_signals(["USR1"]);
    calloc.signal(Signal::SIGTERM);
    cluster.recording("log").wait_for_signals(["USR1", "TERM"]);
    cluster.job(1).result();
}

#[test]
fn warnings_and_the_limit_reach_the_steps_and_the_command_carries_on() {
    let cluster = Cluster::start();
    let options = format!("{LONG_LIMIT} --signal=USR1@1h");
    let calloc = hold(&cluster, &options, &format!("crun recorder log; {UNTIL_GO}; exit 6"));
    cluster.wait_until_ready(&["log"]);
    cluster.job(1).warn_now();
    cluster.recording("log").wait_for_signals(["USR1"]);
    assert_says(&cluster.job(1).time_out(), &["TIMEOUT"]);
    cluster.assert_signals(&["log"], &["USR1", "TERM"]);
    let notice = "Job 1 has exceeded its time limit and its allocation has been revoked.";
    wait_for_text(&cluster, "background.out", notice);
    cluster.write("go", "");
    assert_eq!(calloc.exit_code(), 6);
}

#[test]
fn the_limit_holds_without_the_daemons() {
    let cluster = Cluster::start();
    let calloc = hold(&cluster, "--time=3s --kill-command", "exec sleep 600");
    cluster.kill("cranectld");
    cluster.kill("craned-n1");
    assert_eq!(calloc.exit_code(), 143);
    cluster.up();
    assert_says(&cluster.job(1).result(), &["TIMEOUT"]);
    assert!(cluster.job(1).elapsed() >= 3.0);
}

#[test]
fn a_cancel_is_announced_and_kill_command_picks_the_signal() {
    let cluster = Cluster::start();
    let calloc = hold(&cluster, "--kill-command=USR2", "exec sleep 600");
    cluster.run("ccancel 1");
    assert_eq!(calloc.exit_code(), 128 + Signal::SIGUSR2 as i32);
    assert_says(&cluster.read("background.out"), &["Job allocation 1 has been revoked."]);
}

#[test]
fn calloc_survives_a_restart_of_the_controller_while_it_waits_and_while_it_holds() {
    let cluster = Cluster::start();
    let calloc = cluster.spawn(format!("calloc --hold sh -c '{UNTIL_GO}; crun touch ran'"));
    wait_for_text(&cluster, "background.out", "job 1 is queued");
    cluster.kill("cranectld");
    cluster.up();
    cluster.run("ccontrol release 1");
    wait_for_text(&cluster, "background.out", "Granted");
    cluster.kill("cranectld");
    cluster.write("go", "");
    cluster.up();
    assert_eq!(calloc.exit_code(), 0);
    assert_eq!(cluster.job(1).result(), "COMPLETED 0:0");
    assert!(cluster.path("ran").exists());
}

#[test]
fn a_waiting_calloc_can_be_interrupted_cancelled_or_killed() {
    let cluster = Cluster::start();
    let queued = |job| {
        let calloc = cluster.spawn("calloc --hold touch ran");
        wait_for_text(&cluster, "background.out", &format!("job {job} is queued"));
        calloc
    };
    let calloc = queued(1);
    calloc.signal(Signal::SIGINT);
    assert_eq!(calloc.exit_code(), 130);
    let calloc = queued(2);
    cluster.run("ccancel 2");
    assert_eq!(calloc.exit_code(), 1);
    drop(queued(3));
    cluster.run("ccontrol release 3");
    (1..=3).for_each(|job| cluster.job(job).wait_for_state("CANCELLED"));
    assert!(!cluster.path("ran").exists());
}

#[test]
fn no_shell_leaves_the_job_for_jobid() {
    let cluster = Cluster::start();
    assert_eq!(cluster.run("calloc --no-shell 2>&1"), "calloc: Granted job allocation 1");
    assert_eq!(cluster.run("crun --jobid 1 printenv CRANE_JOB_NAME"), "no-shell");
    cluster.run("ccancel 1");
    assert_says(&cluster.job(1).result(), &["CANCELLED"]);
}

#[test]
fn what_only_a_script_or_tasks_could_use_is_refused() {
    let cluster = Cluster::start();
    assert_refused(&cluster, "calloc --signal=B:USR1 true", &["B is for a batch script"]);
    assert_refused(&cluster, "calloc --output=log true", &["--output"]);
    assert_refused(&cluster, "calloc --no-shell true", &["--no-shell"]);
    assert_refused(&cluster, "calloc -D nowhere true", &["cannot work in", "nowhere"]);
}
