//! Jobs that run again: on request, after a node fails, and as chains of checkpoints.

use crane_process::Process;
use nix::sys::signal::Signal;

use crate::checks::{assert_refused, assert_says, wait_for_text};
use crate::harness::{Cluster, Job, LONG_LIMIT, assert_has, wait_until};

const CHAIN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../etc/examples/chain.sh");

/// Each run records its signals in `runN`.
const RECORD: &str = "exec recorder run$CRANE_RESTART_COUNT";

/// Runs `body` in the first run only. Later ones complete at once.
fn at_first(body: &str) -> String {
    format!("echo run $CRANE_RESTART_COUNT; ((CRANE_RESTART_COUNT)) && exit 0\n{body}")
}

#[test]
fn a_requeued_job_starts_again_and_every_run_stays_in_the_history() {
    let cluster = Cluster::start();
    let job = cluster
        .submit("", &format!("echo run $CRANE_RESTART_COUNT/$SLURM_RESTART_COUNT\n{RECORD}"));
    for (run, command) in [("run0", "ccontrol"), ("run1", "scontrol")] {
        cluster.wait_until_ready(&[run]);
        cluster.run(format!("{command} requeue {job}"));
    }
    cluster.wait_until_ready(&["run2"]);
    cluster.assert_signals(&["run0", "run1"], &["TERM"]);
    assert_eq!(job.runs(), ["REQUEUED None", "REQUEUED None", "RUNNING None"]);
    assert_eq!(job.show()["restarts"], 2);
    assert_says(&job.output(), &["run 0/\n", "DUE TO JOB REQUEUE", "run 1/1\n", "run 2/2\n"]);
    assert_eq!(cluster.run("sacct -XnP -o State -j 1"), "RUNNING");
    assert_eq!(cluster.run("sacct -DXnP -o State -j 1"), "REQUEUED\nREQUEUED\nRUNNING");
    assert_eq!(cluster.run("cacct -NP -o JobID -j 1"), ["1\n1.batch"; 3].join("\n"));
}

#[test]
fn a_later_run_appends_to_the_output_unless_told_to_truncate() {
    let cluster = Cluster::start();
    for (mode, expected) in [("", "run 0\nrun 1\n"), ("--open-mode=truncate", "run 1\n")] {
        cluster.write("log", "stale\n");
        let job =
            cluster.submit(&format!("-o log --requeue-on=exit:9 {mode}"), &at_first("exit 9"));
        assert_eq!(job.result(), "COMPLETED 0:0");
        assert_eq!(cluster.read("log"), expected);
    }
}

#[test]
fn a_requeue_from_inside_survives_its_sigterm_and_overrides_the_exit_code() {
    let cluster = Cluster::with("--cpus 1 --set KillWait=60");
    let body = at_first("trap : TERM; scontrol requeue $SLURM_JOB_ID; echo $? >code; exit 255");
    cluster.write("script", format!("#!/bin/bash\n{body}"));
    assert_eq!(cluster.run("cbatch --parsable --wait script"), "1");
    assert_eq!(cluster.read("code"), "0\n");
    assert_eq!(cluster.job(1).runs(), ["REQUEUED None", "COMPLETED None"]);
}

#[test]
fn a_sigterm_handler_can_requeue_at_the_limit() {
    let cluster = Cluster::with("--cpus 1 --set KillWait=60");
    let job = cluster.submit(
        LONG_LIMIT,
        &at_first(
            "source traps.sh script
             trap 'ccontrol requeuehold $CRANE_JOB_ID; echo $? >code; exit 1' TERM; idle",
        ),
    );
    cluster.wait_until_ready(&["script"]);
    job.update("TimeLimit=1s");
    job.wait_for_reason("JobHeldUser");
    assert_eq!(cluster.read("code"), "0\n");
    job.update("TimeLimit=1h");
    cluster.run(format!("ccontrol release {job}"));
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(job.runs(), ["REQUEUED TimeLimit", "COMPLETED None"]);
}

#[test]
fn an_array_task_requeues_only_itself() {
    let cluster = Cluster::with("--cpus 3 --set KillWait=60");
    cluster.write(
        "script",
        r#"#!/bin/bash
        echo $CRANE_RESTART_COUNT >>task$SLURM_ARRAY_TASK_ID
        ((CRANE_RESTART_COUNT)) && exit 0
        case $SLURM_ARRAY_TASK_ID in
            0) await go ;;
            1) exec scontrol requeue ${SLURM_ARRAY_JOB_ID}_1 ;;
            2) exec scontrol requeue $SLURM_JOB_ID ;;
        esac"#,
    );
    let cbatch = cluster.spawn("cbatch --wait --array=0-2 script");
    ["task1", "task2"].iter().for_each(|file| wait_for_text(&cluster, file, "0\n1\n"));
    cluster.write("go", "\n");
    assert_eq!(cbatch.exit_code(), 0);
    assert_eq!(
        ["task0", "task1", "task2"].map(|file| cluster.read(file)),
        ["0\n", "0\n1\n", "0\n1\n"]
    );
}

#[test]
fn a_finished_job_can_be_requeued_even_after_a_restart() {
    let cluster = Cluster::start();
    let job =
        cluster.submit("--export=ALL,WORD=kept", "echo $WORD; exit $((!CRANE_RESTART_COUNT))");
    assert_eq!(job.result(), "FAILED 1:0");
    cluster.kill("cranectld");
    cluster.up();
    cluster.run(format!("ccontrol requeue {job}"));
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(job.output(), "kept\nkept\n");
    assert_eq!(job.runs(), ["FAILED NonZeroExitCode", "COMPLETED None"]);
}

#[test]
fn finished_tasks_of_an_array_can_be_requeued_singly_or_all_together() {
    let cluster = Cluster::start();
    cluster.run(
        "cbatch --wait --array=0-2 --wrap 'echo $CRANE_RESTART_COUNT >>task$SLURM_ARRAY_TASK_ID'",
    );
    let after = |ids: &str| {
        cluster.run(format!("ccontrol requeue {ids}"));
        wait_until("the queue to empty", || cluster.run("cqueue -N").is_empty());
        ["task0", "task1", "task2"].map(|file| cluster.read(file).lines().count())
    };
    assert_eq!(after("1_1"), [1, 2, 1]);
    assert_eq!(after("1_2"), [1, 2, 2]);
    assert_eq!(after("1"), [2, 3, 3]);
    assert_refused(&cluster, "ccontrol requeue 1_7", &["1_7"]);
}

/// Kills the node's daemon and then `processes`, and brings it back with no memory of them.
fn fail_node(cluster: &Cluster, node: &str, processes: impl IntoIterator<Item = Process>) {
    cluster.kill(&format!("craned-{node}"));
    for process in processes {
        process.signal(Signal::SIGKILL as i32);
        wait_until("the process to die", || !process.is_alive());
    }
    std::fs::remove_dir_all(cluster.dir().join("spool").join(node)).unwrap();
    cluster.up();
}

#[test]
fn a_job_that_loses_its_second_node_is_ended_everywhere_and_requeued() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    cluster.write(
        "task",
        "echo $$ >task$CRANE_PROCID; echo $PPID >supervisor$CRANE_PROCID; exec sleep 600",
    );
    let job = cluster.submit("-N2", &at_first("crun bash task"));
    let processes = ["supervisor1", "task1"].map(|name| cluster.process(name));
    let survivor = cluster.process("task0");
    job.update("TimeLimit=1h");
    fail_node(&cluster, "n2", processes);
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(job.runs(), ["REQUEUED NodeDown", "COMPLETED None"]);
    assert!(!survivor.is_alive());
}

#[test]
fn a_suspended_job_can_be_requeued_and_its_next_run_is_not_suspended() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    let job =
        cluster.submit("-N2", "crun sh -c 'exec recorder run$CRANE_RESTART_COUNT.$CRANE_PROCID'");
    cluster.wait_until_ready(&["run0.0", "run0.1"]);
    cluster.run("ccontrol suspend 1 && ccontrol requeue 1");
    cluster.wait_until_ready(&["run1.0", "run1.1"]);
    cluster.assert_signals(&["run0.0", "run0.1"], &["TERM"]);
    assert_eq!(job.runs(), ["REQUEUED None", "RUNNING None"]);
}

#[test]
fn a_job_whose_node_fails_runs_again_unless_it_asked_not_to() {
    let cluster = Cluster::start();
    let body =
        at_first("echo $$ >task$CRANE_JOB_ID; echo $PPID >supervisor$CRANE_JOB_ID; exec sleep 600");
    let [again, once] = ["", "--no-requeue"].map(|options| cluster.submit(options, &body));
    let processes =
        ["supervisor1", "supervisor2", "task1", "task2"].map(|name| cluster.process(name));
    // It is answered once the supervisor has reported, so the launch is known to have happened.
    [&again, &once].iter().for_each(|job| drop(job.update("TimeLimit=1h")));
    fail_node(&cluster, "n1", processes);
    assert_eq!(again.result(), "COMPLETED 0:0");
    assert_eq!(again.runs(), ["REQUEUED NodeDown", "COMPLETED None"]);
    assert_eq!(again.output(), "run 0\nrun 1\n");
    assert_has(&once.result(), "NODE_FAIL");
}

#[test]
fn no_final_state_shows_between_runs_and_dependents_wait_for_the_last() {
    let cluster = Cluster::start();
    let job =
        cluster.submit("--hold --requeue-on=exit:255", "((CRANE_RESTART_COUNT == 8)) || exit 255");
    let on_failure = cluster.submit(&format!("-d afternotok:{job}"), "true");
    let on_success = cluster.submit(&format!("-d afterok:{job}"), "true");
    cluster.run(format!("ccontrol release {job}"));
    wait_until("the last run to end", || {
        let seen = cluster.run("cqueue -N -t all -j 1 -o %t; sacct -XnP -o State -j 1");
        let known = ["PENDING", "RUNNING", "COMPLETING", "COMPLETED"];
        assert!(seen.lines().filter(|state| known.contains(state)).count() == 2, "{seen}");
        assert_eq!(seen.lines().count(), 2, "{seen}");
        seen.contains("COMPLETED")
    });
    assert_eq!(job.show()["restarts"], 8);
    assert_eq!(on_success.result(), "COMPLETED 0:0");
    assert_eq!(on_failure.field("reason"), "DependencyNeverSatisfied");
}

#[test]
fn warnings_start_afresh_in_each_run() {
    let cluster = Cluster::start();
    let job = cluster.submit(&format!("{LONG_LIMIT} --signal=B:USR1@1h"), RECORD);
    cluster.wait_until_ready(&["run0"]);
    job.warn_now();
    cluster.recording("run0").wait_for_signals(["USR1"]);
    cluster.run(format!("ccontrol requeuehold {job}"));
    job.wait_for_reason("JobHeldUser");
    job.update("TimeLimit=2h");
    cluster.run(format!("ccontrol release {job}"));
    cluster.wait_until_ready(&["run1"]);
    assert_eq!(job.warnings(), ["B:USR1@3600 Status=ARMED"]);
    job.warn_now();
    job.time_out();
    cluster.assert_signals(&["run0", "run1"], &["USR1", "TERM"]);
}

/// Its first run, once it is told to end, lingers until the file `go` exists, and then exits with 9.
fn lingering<'a>(cluster: &'a Cluster, options: &str) -> Job<'a> {
    let body = "source traps.sh script; trap 'note TERM; await go; exit 9' TERM; idle";
    let job = cluster.submit(options, &at_first(body));
    cluster.wait_until_ready(&["script"]);
    job
}

#[test]
fn a_cancel_wins_whether_it_comes_before_or_after_the_requeue() {
    for (commands, state) in [
        ("ccontrol requeue 1 && ccancel 1", "CANCELLED"),
        ("ccancel 1 && ccontrol requeue 1", "CANCELLED"),
        ("ccancel --graceful 1 && ccontrol requeue 1 && ccancel 1", "CANCELLED"),
        (
            "ccontrol update JobId=1 TimeLimit=1s; until grep TERM script; do sleep .05; done; ccancel 1",
            "TIMEOUT",
        ),
    ] {
        let cluster = Cluster::with("--cpus 1 --set KillWait=60");
        let job = lingering(&cluster, "--requeue-on=timeout,exit:9 --signal=B:USR1@1h");
        cluster.run(commands);
        cluster.write("go", "\n");
        assert_eq!(job.result(), format!("{state} 9:0"), "{commands}");
        assert_has(&cluster.attempt("ccontrol requeue 1").err, "has no effect");
        assert_eq!(job.runs().len(), 1, "{commands}");
    }
}

#[test]
fn an_accepted_requeue_survives_a_restart_of_the_controller() {
    let cluster = Cluster::with("--cpus 1 --set KillWait=60");
    let job = lingering(&cluster, "");
    cluster.run("ccontrol requeue 1");
    cluster.kill("cranectld");
    cluster.write("go", "\n");
    cluster.up();
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(job.runs(), ["REQUEUED None", "COMPLETED None"]);
}

#[test]
fn a_requeue_that_cannot_be_is_refused_with_the_reason() {
    let cluster = Cluster::start();
    cluster.submit("--no-requeue", "await go").wait_for_state("RUNNING");
    cluster.submit("--hold", "true");
    cluster.run("crun true");
    assert_has(&cluster.submit("--hold --deadline=now+3", "true").result(), "DEADLINE");
    for (line, why) in [
        ("ccontrol requeue 1", "--no-requeue"),
        ("ccontrol requeue 2", "already pending"),
        ("ccontrol requeue 3", "not a batch job"),
        ("ccontrol requeue 4", "missed its deadline"),
        ("ccontrol requeue 5", "there is no job 5"),
        ("ccontrol requeue", "name a job"),
        ("cbatch --no-requeue --requeue-on=timeout --wrap true", "cannot go with"),
        ("cbatch --requeue-on=exit:256 --wrap true", "up to 255"),
        ("cbatch --max-requeues=many --wrap true", "--max-requeues"),
    ] {
        assert_refused(&cluster, line, &[why]);
    }
    assert_eq!(cluster.job(1).runs(), ["RUNNING None"]);
}

#[test]
fn only_the_listed_endings_requeue_a_job() {
    let cluster = Cluster::start();
    let by_code = cluster.submit("--requeue-on=exit:3,exit:4", "exit $((3 + CRANE_RESTART_COUNT))");
    let [listed, unlisted] = ["timeout", "exit:3"].map(|on| {
        cluster.submit(&format!("-t 1s --max-requeues=1 --requeue-on={on}"), "exec sleep 600")
    });
    assert_eq!(by_code.result(), "FAILED 5:0");
    assert_eq!(by_code.runs()[..2], ["REQUEUED NonZeroExitCode"; 2]);
    assert_eq!(unlisted.result(), "TIMEOUT 0:15");
    listed.wait_for_reason("JobHoldMaxRequeue");
    assert_eq!(listed.runs()[..2], ["REQUEUED TimeLimit"; 2]);
}

#[test]
fn a_job_that_uses_up_its_requeues_is_held_and_a_release_gives_it_one_more_run() {
    let cluster = Cluster::with("--cpus 2 --set MaxRequeues=1");
    let by_default = cluster.submit("", "echo >>default; exec ccontrol requeue $CRANE_JOB_ID");
    let _cbatch = cluster
        .spawn("cbatch --wait --requeue-on=exit:1 --max-requeues=2 --wrap 'echo >>own; false'");
    wait_for_text(&cluster, "background.out", "used up its requeues");
    by_default.wait_for_reason("JobHoldMaxRequeue");
    assert_eq!([cluster.read("default").len(), cluster.read("own").len()], [2, 3]);
    cluster.run("ccontrol release 2");
    cluster.job(2).wait_for_reason("JobHoldMaxRequeue");
    assert_eq!(cluster.read("own").len(), 4);
    cluster.run("ccancel 2");
    assert_has(&cluster.job(2).result(), "CANCELLED");
}

#[test]
fn the_chain_example_finishes_its_count_over_several_runs() {
    let cluster = Cluster::start();
    // With a lead equal to the limit, each run is warned as it starts, whatever the machine's speed.
    let output =
        cluster.run(format!("cbatch --follow --time=1h --signal=B:USR1@1h '{CHAIN}' 20000"));
    assert_says(
        &output,
        &["run 0 starts from 1\n", "run 1 starts", "there are 2262 primes up to 20000"],
    );
    assert_eq!(output.matches("starts from 1\n").count(), 1, "{output}");
    let runs = cluster.job(1).runs();
    let (last, earlier) = runs.split_last().unwrap();
    assert_eq!(last, "COMPLETED None");
    assert_eq!(
        earlier,
        vec!["REQUEUED NonZeroExitCode"; output.matches("starts from").count() - 1]
    );
}

#[test]
fn requeueing_an_array_gives_finished_and_running_tasks_one_more_run_each() {
    let cluster = Cluster::start();
    cluster.submit("--array=0-1", "[ $CRANE_ARRAY_TASK_ID = 0 ] || await go");
    let runs = "cacct -XNP -o JobID,State";
    crate::checks::wait_for_rows(&cluster, runs, &["1_0|COMPLETED", "1_1|RUNNING"]);
    cluster.run("ccontrol requeuehold 1");
    let held = ["1_0|COMPLETED", "1_0|PENDING", "1_1|REQUEUED", "1_1|PENDING"];
    crate::checks::wait_for_rows(&cluster, runs, &held);
}

#[test]
fn following_a_job_shows_each_run_although_it_truncates_the_output() {
    let cluster = Cluster::start();
    // Each run stays until its line has been shown.
    let body = "echo run $CRANE_RESTART_COUNT; until grep -q \"run $CRANE_RESTART_COUNT\" shown; \
                do sleep 0.05; done; [ $CRANE_RESTART_COUNT = 2 ] || exit 75";
    cluster.run(format!(
        "cbatch -Q -t1 --follow --open-mode=truncate --requeue-on=exit:75 --wrap '{body}' > shown"
    ));
    assert_eq!(cluster.read("shown"), "run 0\nrun 1\nrun 2\n");
}
