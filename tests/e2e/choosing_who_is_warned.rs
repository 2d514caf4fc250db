//! Which processes `--signal` reaches with the flag `B`, `T` or `A`, or none, in each kind of step.

use nix::sys::signal::Signal;

use crate::harness::{Cluster, Job, LONG_LIMIT, assert_has, wait_until};

const WARNED: &[&str] = &["USR1", "TERM"];
const UNWARNED: &[&str] = &["TERM"];

/// A task with a child, a child in a session of its own, and an orphan.
const PROCESS_TREE: &str = r#"
recorder child$CRANE_PROCID &
setsid recorder detached$CRANE_PROCID &
(setsid recorder orphan$CRANE_PROCID &)
exec recorder task$CRANE_PROCID
"#;
const TASKS: &[&str] = &["task0", "task1"];
const DESCENDANTS: &[&str] = &["child0", "child1", "detached0", "detached1", "orphan0", "orphan1"];

fn two_nodes() -> Cluster {
    let cluster = Cluster::with("--nodes 2 --cpus 2");
    cluster.write("tree", PROCESS_TREE);
    cluster
}

#[track_caller]
fn warn_and_end(cluster: &Cluster, job: &Job, recorders: &[&str]) {
    cluster.wait_until_ready(recorders);
    job.warn_now();
    assert_has(&job.time_out(), "TIMEOUT");
}

/// A script that traps the signal, and runs a program and a step of two such tasks.
fn script_with_a_step(flag: &str) -> Cluster {
    let cluster = two_nodes();
    let job = cluster.submit(
        &format!("-N2 {LONG_LIMIT} --signal={flag}USR1@1h"),
        "source traps.sh script; recorder program & crun bash tree & idle",
    );
    warn_and_end(&cluster, &job, &[TASKS, DESCENDANTS, &["script", "program"]].concat());
    assert!(!job.output().contains("reached nobody"), "{}", job.output());
    cluster
}

/// A script that traps the signal, and runs a program but no step.
fn script_alone(flag: &str) -> Cluster {
    let cluster = Cluster::start();
    let job = cluster.submit(
        &format!("{LONG_LIMIT} --signal={flag}USR1@1h"),
        "source traps.sh script; recorder program & (setsid recorder orphan &); idle",
    );
    warn_and_end(&cluster, &job, &["script", "program", "orphan"]);
    assert!(!job.output().contains("reached nobody"), "{}", job.output());
    cluster
}

fn job_made_by_crun(flag: &str) -> Cluster {
    let cluster = two_nodes();
    let crun = cluster.spawn(format!("crun -N2 {LONG_LIMIT} --signal={flag}USR1@1h bash tree"));
    warn_and_end(&cluster, &cluster.job(1), &[TASKS, DESCENDANTS].concat());
    crun.exit_code();
    cluster
}

#[test]
fn b_warns_the_script_and_not_its_children() {
    let cluster = script_alone("B:");
    cluster.assert_signals(&["script"], WARNED);
    cluster.assert_signals(&["program", "orphan"], UNWARNED);
}

#[test]
fn b_is_not_armed_on_a_common_step() {
    let cluster = script_with_a_step("B:");
    cluster.assert_signals(&["script"], WARNED);
    cluster.assert_signals(&[TASKS, DESCENDANTS, &["program"]].concat(), UNWARNED);
}

#[test]
fn b_is_refused_on_crun_inside_a_job_and_outside() {
    let cluster = Cluster::start();
    for command in ["crun", "srun"] {
        let error = cluster.refuse(format!("{command} --time=5 --signal=B:USR1 echo ran"));
        assert_has(&error, "B is for a batch script");
    }
    let job = cluster.submit("", "crun --signal=B:USR1 touch ran");
    assert_eq!(job.to_string(), "1");
    assert_has(&job.result(), "FAILED");
    assert_has(&job.output(), "B is for a batch script");
    assert!(!cluster.path("ran").exists());
}

#[test]
fn no_flag_warns_a_script_that_traps_the_signal_and_runs_no_step() {
    let cluster = script_alone("");
    cluster.assert_signals(&["script"], WARNED);
    cluster.assert_signals(&["program", "orphan"], UNWARNED);
}

#[test]
fn no_flag_warns_every_process_of_a_common_step_once_and_not_the_script() {
    let cluster = script_with_a_step("");
    cluster.assert_signals(&[TASKS, DESCENDANTS].concat(), WARNED);
    cluster.assert_signals(&["script", "program"], UNWARNED);
}

#[test]
fn no_flag_warns_every_process_of_a_crun_job_once() {
    job_made_by_crun("").assert_signals(&[TASKS, DESCENDANTS].concat(), WARNED);
}

#[test]
fn t_warns_a_script_that_traps_the_signal_and_runs_no_step() {
    let cluster = script_alone("T:");
    cluster.assert_signals(&["script"], WARNED);
    cluster.assert_signals(&["program", "orphan"], UNWARNED);
}

#[test]
fn t_spares_the_workers_of_a_common_steps_tasks() {
    let cluster = script_with_a_step("T:");
    cluster.assert_signals(TASKS, WARNED);
    cluster.assert_signals(&[DESCENDANTS, &["script", "program"]].concat(), UNWARNED);
}

#[test]
fn t_spares_the_workers_of_a_crun_jobs_tasks() {
    let cluster = job_made_by_crun("T:");
    cluster.assert_signals(TASKS, WARNED);
    cluster.assert_signals(DESCENDANTS, UNWARNED);
}

#[test]
fn a_warns_the_programs_that_the_script_runs_directly() {
    script_alone("A:").assert_signals(&["script", "program", "orphan"], WARNED);
}

#[test]
fn a_warns_a_common_step_once_because_it_skips_crun() {
    let everyone = [TASKS, DESCENDANTS, &["script", "program"]].concat();
    script_with_a_step("A:").assert_signals(&everyone, WARNED);
}

#[test]
fn a_warns_every_process_of_a_crun_job_once() {
    job_made_by_crun("A:").assert_signals(&[TASKS, DESCENDANTS].concat(), WARNED);
}

#[test]
fn a_spares_catch_all_shells_and_programs_without_a_handler() {
    let cluster = Cluster::start();
    let job = cluster.submit(
        &format!("{LONG_LIMIT} --signal=A:USR1@1h"),
        "trap 'echo cleaning up' EXIT
         sleep 600 & sleeper=$!
         recorder program --exit-on 10
         kill $sleeper; wait $sleeper; echo sleep ended with $?",
    );
    cluster.wait_until_ready(&["program"]);
    job.warn_now();
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_has(&job.output(), "sleep ended with 143\ncleaning up\n");
    assert_eq!(job.warnings(), ["A:USR1@3600 Status=SENT Reached=1"]);
}

#[test]
fn a_crun_inside_a_task_does_not_repeat_the_warning() {
    let cluster = Cluster::start();
    let _crun = cluster.spawn(format!("crun {LONG_LIMIT} --signal=USR1@1h crun recorder inner"));
    warn_and_end(&cluster, &cluster.job(1), &["inner"]);
    cluster.assert_signals(&["inner"], WARNED);
}

#[test]
fn a_warning_comes_without_sigcont() {
    let cluster = Cluster::start();
    let job = cluster.submit(&format!("{LONG_LIMIT} --signal=USR1@1h"), "crun recorder task");
    let task = cluster.recording("task");
    task.wait_until_ready();
    job.warn_now();
    task.wait_for_signals(["USR1"]);
    // CONT has the lower number, so one that had been sent would be recorded before this.
    cluster.run(format!("ccancel --signal=WINCH {job}"));
    task.wait_for_signals(["USR1", "WINCH"]);
    assert_eq!(task.times("CONT"), []);
}

#[test]
fn b_reaches_the_tasks_through_exec_crun() {
    let cluster = two_nodes();
    let job =
        cluster.submit(&format!("-N2 {LONG_LIMIT} --signal=B:USR1@1h"), "exec crun bash tree");
    cluster.wait_until_ready(&[TASKS, DESCENDANTS].concat());
    job.warn_now();
    TASKS.iter().for_each(|task| cluster.recording(task).wait_for_signals(["USR1"]));
    assert_has(&job.time_out(), "TIMEOUT");
    cluster.assert_signals(TASKS, WARNED);
}

#[test]
fn crun_passes_on_usr1_and_usr2() {
    let cluster = Cluster::start();
    let crun = cluster.spawn("crun recorder task --exit-on 12");
    cluster.wait_until_ready(&["task"]);
    crun.signal(Signal::SIGUSR1);
    cluster.recording("task").wait_for_signals(["USR1"]);
    crun.signal(Signal::SIGUSR2);
    assert_eq!(crun.exit_code(), 0);
    cluster.assert_signals(&["task"], &["USR1", "USR2"]);
}

#[test]
fn a_script_that_forgot_b_gets_only_the_signals_that_are_meant_for_users() {
    let cluster = Cluster::start();
    let job = cluster.submit(
        &format!("{LONG_LIMIT} --signal=HUP@1h,USR1@1h,USR2@50m,URG@40m,XCPU@30m,RTMIN+1@20m"),
        "source traps.sh script; idle",
    );
    cluster.wait_until_ready(&["script"]);
    for (sent, minutes) in [60, 50, 40, 30, 20].into_iter().enumerate() {
        job.update(format!("TimeLimit={minutes}"));
        wait_until("the next trap", || cluster.recording("script").signals().len() > sent);
    }
    job.time_out();
    cluster.assert_signals(&["script"], &["USR1", "USR2", "URG", "XCPU", "RTMIN+1", "TERM"]);
    assert_has(&job.output(), "to send HUP to the script, use --signal=B:HUP@3600");
}

#[test]
fn a_script_that_forgot_b_is_warned_once_its_steps_have_ended() {
    let cluster = Cluster::start();
    let job = cluster.submit(
        &format!("{LONG_LIMIT} --signal=USR1@1h"),
        "source traps.sh script; crun true; idle",
    );
    warn_and_end(&cluster, &job, &["script"]);
    cluster.assert_signals(&["script"], WARNED);
}

#[test]
fn a_script_that_forgot_b_and_became_another_program_is_not_warned() {
    let cluster = Cluster::start();
    let job = cluster.submit(&format!("{LONG_LIMIT} --signal=USR1@1h"), "exec recorder program");
    warn_and_end(&cluster, &job, &["program"]);
    cluster.assert_signals(&["program"], UNWARNED);
}

#[test]
fn a_script_that_forgot_b_and_has_an_exit_trap_is_not_warned() {
    let cluster = Cluster::start();
    let job = cluster.submit(
        &format!("{LONG_LIMIT} --signal=USR1@1h"),
        "source traps.sh script; trap 'echo cleaning up' EXIT; idle",
    );
    warn_and_end(&cluster, &job, &["script"]);
    cluster.assert_signals(&["script"], UNWARNED);
    assert_has(&job.output(), "an EXIT trap hides whether the script traps USR1");
    assert_has(&job.output(), "--signal=B:USR1@3600");
}

#[test]
fn b_warns_a_script_that_has_an_exit_trap_too() {
    let cluster = Cluster::start();
    let job = cluster.submit(
        &format!("{LONG_LIMIT} --signal=B:USR1@1h"),
        "source traps.sh script; trap 'echo cleaning up' EXIT; idle",
    );
    warn_and_end(&cluster, &job, &["script"]);
    cluster.assert_signals(&["script"], WARNED);
    assert!(!job.output().contains("the warning"), "{}", job.output());
}

#[test]
fn another_program_that_is_called_crun_is_warned_like_any_other() {
    let cluster = Cluster::start();
    let job = cluster.submit(
        "--time=1h --signal=USR1@10m",
        "cp \"$(command -v recorder)\" ./crun; srun ./crun task",
    );
    cluster.wait_until_ready(&["task"]);
    cluster.run(format!("ccontrol update JobId={job} TimeLimit=10m"));
    cluster.recording("task").wait_for_signals(["USR1"]);
}
