//! crun, as a step of a job and as a job of its own.

use nix::sys::signal::Signal;

use crate::checks::{UNTIL_GO, assert_refused, assert_says, is_running, sorted, wait_for_text};
use crate::harness::{Cluster, wait_until};

const WHERE: &str = "sh -c 'echo $CRANE_PROCID $CRANE_NODENAME'";

#[test]
fn crun_makes_a_job_with_tasks_on_several_nodes() {
    let cluster = Cluster::with("--nodes 2 --cpus 2");
    let output = cluster.run(format!("crun -N2 -n4 {WHERE}"));
    assert_eq!(sorted(&output), ["0 n1", "1 n1", "2 n2", "3 n2"]);
    assert_eq!(cluster.job(1).result(), "COMPLETED 0:0");
    assert_eq!(cluster.job(1).field("name"), "sh");
}

#[test]
fn a_step_has_the_shape_of_its_job_unless_it_says_otherwise() {
    let cluster = Cluster::with("--nodes 2 --cpus 2");
    let job = cluster.submit(
        "-N2 -n4",
        &format!("crun {WHERE} >all; crun -n2 {WHERE} >two; crun -w n2 -n1 {WHERE}"),
    );
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(sorted(&cluster.read("all")), ["0 n1", "1 n1", "2 n2", "3 n2"]);
    assert_eq!(sorted(&cluster.read("two")), ["0 n1", "1 n2"]);
    assert_eq!(job.output(), "0 n2\n");
    assert_eq!(sorted(&cluster.run("cacct -N -o JobID")), ["1", "1.0", "1.1", "1.2", "1.batch"]);
}

#[test]
fn a_step_inherits_cpus_per_task() {
    let cluster = Cluster::start();
    let job = cluster
        .submit("-c3", "crun printenv SLURM_CPUS_PER_TASK; crun -c1 printenv SLURM_CPUS_PER_TASK");
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(job.output(), "3\n1\n");
}

#[test]
fn arguments_reach_the_program_exactly() {
    let cluster = Cluster::start();
    let words = r#"printf '[%s]' '' -- 'a  b' '$HOME' '*' "it's" $'\xff\n' -n2 --help --"#;
    cluster.run(format!("crun {words} >own; crun -- {words} >dashed; crun crun {words} >step"));
    for file in ["own", "dashed", "step"] {
        let expected = b"[][--][a  b][$HOME][*][it's][\xff\n][-n2][--help][--]";
        assert_eq!(std::fs::read(cluster.path(file)).unwrap(), expected, "{file}");
    }
    assert_eq!(cluster.run("crun echo -- -v"), "-- -v");
}

#[test]
fn output_arrives_while_the_task_runs_and_each_stream_is_kept_apart() {
    let cluster = Cluster::start();
    let line = format!("crun -Q sh -c 'printf prompt; echo trouble >&2; {UNTIL_GO}'");
    let crun = cluster.spawn_named("crun", &line);
    wait_for_text(&cluster, "crun.out", "prompt");
    wait_for_text(&cluster, "crun.err", "trouble");
    cluster.write("go", "");
    assert_eq!(crun.exit_code(), 0);
    assert_eq!([cluster.read("crun.out"), cluster.read("crun.err")], ["prompt", "trouble\n"]);
}

#[test]
fn large_output_from_several_tasks_arrives_in_whole_lines() {
    let cluster = Cluster::with("--nodes 2 --cpus 2");
    let counts = cluster.run("crun -N2 -n4 seq 100000 | sort | uniq -c | cut -c1-7 | uniq -c");
    assert_eq!(counts.split_whitespace().collect::<Vec<_>>(), ["100000", "4"]);
}

#[test]
fn binary_input_passes_through_unchanged() {
    let cluster = Cluster::start();
    let sums = cluster.run("head -c 3000000 /dev/urandom >in; cksum <in; crun cat <in | cksum");
    let (sent, received) = sums.split_once('\n').unwrap();
    assert_eq!(sent, received);
}

#[test]
fn every_task_gets_the_input() {
    let cluster = Cluster::with("--nodes 2 --cpus 2");
    assert_eq!(cluster.run("seq 50000 | crun -N2 -n3 wc -l"), "50000\n50000\n50000");
    assert_eq!(cluster.run("echo unread | crun --input=none cat"), "");
}

#[test]
fn input_that_never_ends_does_not_keep_crun() {
    assert_eq!(Cluster::start().run("yes | crun head -n1"), "y");
}

#[test]
fn a_closed_pipe_ends_the_job_quietly() {
    let cluster = Cluster::start();
    let ran = cluster.attempt("crun -Q yes | head -n1; exit ${PIPESTATUS[0]}");
    assert_eq!((ran.code, ran.out.as_str(), ran.err.as_str()), (141, "y\n", ""));
    assert_says(&cluster.job(1).result(), &["CANCELLED"]);
}

#[test]
fn output_patterns_give_each_task_a_file() {
    let cluster = Cluster::start();
    assert_eq!(cluster.run("crun -n2 -o 'logs/%J-%t' printenv CRANE_PROCID"), "");
    assert_eq!([cluster.read("logs/1.0-0"), cluster.read("logs/1.0-1")], ["0\n", "1\n"]);
}

#[test]
fn crun_exits_with_the_highest_code_and_names_the_tasks() {
    let cluster = Cluster::with("--nodes 2 --cpus 2");
    let ran = cluster.attempt("crun -N2 -n3 sh -c 'exit $((CRANE_PROCID * 5 % 7))'");
    assert_eq!(ran.code, 5);
    assert_says(&ran.err, &["task 1 exited with code 5", "n2: task 2 exited with code 3"]);
    assert_eq!(cluster.job(1).result(), "FAILED 5:0");

    let ran = cluster.attempt("crun sh -c 'kill -KILL $$'");
    assert_eq!(ran.code, 137);
    assert_says(&ran.err, &["task 0 was killed by KILL"]);
}

#[test]
fn a_failed_step_gives_its_code_to_the_script_and_not_to_the_job() {
    let cluster = Cluster::start();
    let job = cluster.submit("", "crun sh -c 'exit 9' 2>/dev/null; echo $?");
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(job.output(), "9\n");
    assert_says(&cluster.run("cacct -P -o JobID,State,ExitCode"), &["1.0|FAILED|9:0"]);
}

#[test]
fn a_missing_program_is_named_once() {
    let cluster = Cluster::with("--nodes 2 --cpus 2");
    let error = cluster.refuse("crun -N2 -n4 no-such-program");
    assert_eq!(error.matches("cannot run no-such-program").count(), 1, "{error}");
    assert_says(&cluster.job(1).result(), &["FAILED"]);
}

#[test]
fn a_step_that_waits_for_cpus_names_their_holder_and_overlap_does_not_wait() {
    let cluster = Cluster::start();
    let job = cluster.submit(
        "",
        &format!(
            "crun sh -c 'touch held; {UNTIL_GO}' &\n\
             until [ -e held ]; do sleep 0.05; done\n\
             crun --overlap touch shared\n\
             crun touch waited; wait"
        ),
    );
    wait_for_text(&cluster, "Crane-1.out", "step 1.2 waits for CPUs held by 1.0");
    assert!(cluster.path("shared").exists() && !cluster.path("waited").exists());
    cluster.write("go", "");
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert!(cluster.path("waited").exists());
}

#[test]
fn a_step_that_cannot_fit_its_job_is_refused() {
    let cluster = Cluster::with("--nodes 2 --cpus 4");
    cluster.submit("-n2 -w n1", UNTIL_GO).wait_for_state("RUNNING");
    assert_refused(&cluster, "CRANE_JOB_ID=1 crun -n3 true", &["can never run", "2 on n1"]);
    assert_refused(&cluster, "CRANE_JOB_ID=1 crun -w n2 true", &["n2 is not among job 1's nodes"]);
    assert_refused(&cluster, "CRANE_JOB_ID=9 crun true", &["no job 9"]);
}

#[test]
fn killing_crun_ends_its_step_and_not_the_job() {
    let cluster = Cluster::start();
    let job = cluster.submit("", UNTIL_GO);
    job.wait_for_state("RUNNING");
    let line = "env CRANE_JOB_ID=1 crun sh -c 'echo $$; exec sleep 600'";
    let crun = cluster.spawn_named("crun", line);
    wait_for_text(&cluster, "crun.out", "\n");
    crun.signal(Signal::SIGKILL);
    wait_until("the task to end", || !is_running(&cluster.read("crun.out")));
    assert_eq!(cluster.run("CRANE_JOB_ID=1 crun echo free"), "free");
    assert_eq!(job.field("state"), "RUNNING");
}

#[test]
fn interrupting_crun_cancels_its_running_job() {
    let cluster = Cluster::start();
    let crun = cluster.spawn_named("crun", "crun sh -c 'echo up; exec sleep 600'");
    wait_for_text(&cluster, "crun.out", "up");
    crun.signal(Signal::SIGINT);
    assert_eq!(crun.exit_code(), 143);
    assert_eq!(cluster.job(1).result(), "CANCELLED 0:15");
}

#[test]
fn interrupting_a_queued_crun_or_closing_its_terminal_cancels_its_job() {
    let cluster = Cluster::start();
    cluster.submit("-c4", UNTIL_GO).wait_for_state("RUNNING");
    for (id, signal) in [(2, Signal::SIGINT), (3, Signal::SIGHUP)] {
        let crun = cluster.spawn_named("crun", "crun touch ran");
        wait_for_text(&cluster, "crun.err", &format!("job {id} is queued (Resources)"));
        crun.signal(signal);
        assert_eq!(crun.exit_code(), 128 + signal as i32);
        assert_eq!(cluster.job(id).field("state"), "CANCELLED");
    }
}

#[test]
fn a_queued_crun_runs_when_there_is_room_even_after_a_hangup_under_nohup() {
    let cluster = Cluster::start();
    cluster.submit("-c4", UNTIL_GO).wait_for_state("RUNNING");
    let crun = cluster.spawn_named("crun", "nohup crun echo ran");
    wait_for_text(&cluster, "crun.err", "job 2 is queued");
    crun.signal(Signal::SIGHUP);
    cluster.write("go", "");
    assert_eq!(crun.exit_code(), 0);
    assert_eq!(cluster.read("crun.out"), "ran\n");
}

#[test]
fn a_queued_crun_fails_when_its_job_is_cancelled() {
    let cluster = Cluster::start();
    let crun = cluster.spawn_named("crun", "crun --hold true");
    wait_for_text(&cluster, "crun.err", "job 1 is queued");
    cluster.run("ccancel 1");
    assert_eq!(crun.exit_code(), 1);
    assert_says(&cluster.read("crun.err"), &["job 1 was cancelled"]);
}
