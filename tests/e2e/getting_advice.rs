//! What Crane says of a warning that did not lead to a saved job.

use crate::checks::{assert_says, wait_for_text};
use crate::harness::{Cluster, Job, LONG_LIMIT, wait_until};

const TRAP: &str = "trap 'echo >trapped' USR1";

/// Returns once the script has been warned. It must write `ready`, as `recorder ready` does.
fn warned<'a>(cluster: &'a Cluster, body: &str) -> Job<'a> {
    let job =
        cluster.submit(&format!("{LONG_LIMIT} --signal=B:USR1@1h"), &format!("{body}\necho done"));
    cluster.wait_for_file("ready");
    job.warn_now();
    job
}

#[test]
fn a_trap_behind_a_foreground_program_is_pointed_out_with_the_fix_that_works() {
    for (program, fix) in [
        (
            "recorder ready",
            "recorder handles USR1, so start it with exec, or use --signal=A:USR1@3600",
        ),
        ("sh -c 'echo >ready; exec sleep 600'", "`sleep … & wait`"),
        ("crun recorder ready", "--signal=T:USR1@3600"),
    ] {
        let cluster = Cluster::start();
        warned(&cluster, &format!("{TRAP}; {program}"));
        wait_for_text(&cluster, "Crane-1.out", fix);
        assert_says(&cluster.read("Crane-1.out"), &["has not run the script's trap"]);
        wait_until("the report", || cluster.run("crane why 1").contains(fix));
    }
}

#[test]
fn a_shell_that_the_warning_kills_is_not_told_to_add_a_trap_that_could_not_run() {
    let cluster = Cluster::start();
    let job = warned(&cluster, "recorder ready");
    assert_eq!(job.result(), "FAILED 0:10");
    assert_says(&job.output(), &["was waiting for recorder", "start it with exec"]);
    assert_says(&cluster.run("crane why 1"), &["start it with exec"]);
}

#[test]
fn a_script_whose_trap_runs_gets_no_advice_and_its_time_to_exit_is_recorded() {
    let scripts = [
        "trap 'sleep 6; exit' USR1; recorder ready & wait",
        "trap 'end=$((SECONDS + 7))' USR1; echo >ready; end=600; while ((SECONDS < end)); do sleep 0.3; done",
        "trap : USR1; crun recorder ready & wait; sleep 6 & wait $!",
        "trap 'read -t 6 <> <(:); exit 0' USR1; crun recorder ready & wait",
        "trap 'sleep 6; exit' USR1; set -m; recorder ready & wait",
    ];
    let clusters = scripts.map(|_| Cluster::start());
    let jobs =
        Vec::from_iter(clusters.iter().zip(scripts).map(|(cluster, body)| warned(cluster, body)));
    for (cluster, job) in clusters.iter().zip(jobs) {
        assert_says(&job.result(), &["COMPLETED"]);
        assert!(!job.output().contains("warning"), "{}", job.output());
        assert!(job.show()["warning_to_exit"].as_f64().unwrap() > 5.0);
        let why = cluster.run("crane why 1");
        assert!(why.contains("after it was warned") && !why.contains("too short"), "{why}");
    }
}

#[test]
fn a_job_that_is_still_at_work_at_sigterm_is_told_that_its_lead_was_too_short() {
    let cluster = Cluster::start();
    let job = cluster.submit(&format!("{LONG_LIMIT} --signal=B:USR1@1"), "exec recorder script");
    cluster.wait_until_ready(&["script"]);
    job.update(format!("TimeLimit={}s", job.seconds_ahead(3)));
    assert_says(&job.result(), &["TIMEOUT"]);
    assert_says(&job.output(), &["the lead was too short"]);
    assert_says(&cluster.run("crane why 1"), &["the lead of 1s was too short"]);
}
