//! What Crane says of a warning that did not lead to a saved job.

use crate::checks::{assert_says, wait_for_text};
use crate::harness::{Cluster, Job, LONG_LIMIT, wait_until};

const TRAP: &str = "trap 'echo >trapped' USR1";

/// Runs each script in a directory of its own, and warns it once it has written `ready` there.
fn warn_each<const N: usize>(cluster: &Cluster, scripts: [impl AsRef<str>; N]) -> [Job<'_>; N] {
    let jobs = scripts.map(|script| {
        let body = format!("mkdir $CRANE_JOB_ID; cd $CRANE_JOB_ID\n{}\necho done", script.as_ref());
        cluster.submit(&format!("{LONG_LIMIT} --signal=B:USR1@1h"), &body)
    });
    for job in &jobs {
        cluster.wait_for_file(&format!("{job}/ready"));
        job.warn_now();
    }
    jobs
}

#[test]
fn a_trap_behind_a_foreground_program_is_pointed_out_with_the_fix_that_works() {
    const ALL: &str = "recorder handles USR1, so use --signal=A:USR1@3600\n";
    let cases = [
        ("recorder ready", "use --signal=A:USR1@3600, or run it as `exec recorder …`"),
        ("sh -c 'echo >ready; sleep 600; echo'", "`sleep … & wait`"),
        ("crun recorder ready", "--signal=T:USR1@3600"),
        ("recorder ready | tee log", ALL),
        ("bash -c 'recorder ready; echo'", ALL),
        ("timeout 600 recorder ready", ALL),
        ("result=$(recorder ready)", ALL),
        ("trap '' INT; sleep 600 & recorder ready", "`exec recorder …`"),
    ];
    let cluster = Cluster::with("--cpus 8");
    let jobs = warn_each(&cluster, cases.map(|(program, _)| format!("{TRAP}; {program}")));
    for (job, (_, fix)) in jobs.iter().zip(cases) {
        wait_for_text(&cluster, &format!("Crane-{job}.out"), fix);
        assert_says(&job.output(), &["could not run the script's trap"]);
        wait_until("the report", || cluster.run(format!("crane why {job}; echo .")).contains(fix));
    }
}

#[test]
fn a_shell_that_the_warning_kills_is_not_told_to_add_a_trap_that_could_not_run() {
    let cluster = Cluster::start();
    let [job] = warn_each(&cluster, ["recorder ready"]);
    assert_eq!(job.result(), "FAILED 0:10");
    assert_says(&job.output(), &["was waiting for recorder", "`exec recorder …`"]);
    assert_says(&cluster.run("crane why 1"), &["`exec recorder …`"]);
}

#[test]
fn a_script_whose_trap_runs_gets_no_advice_and_its_time_to_exit_is_recorded() {
    let scripts = [
        "trap 'sleep 6; exit' USR1; recorder ready & wait",
        "trap 'end=$((SECONDS + 7))' USR1; echo >ready; end=600; while ((SECONDS < end)); do sleep 0.3; done",
        "trap 'sleep 6 & wait $!; exit' USR1; sleep 600 & p=$!; exec > >(tee log); echo >ready; wait $p",
        "trap 'wait $p; exit 0' USR1; crun sh -c 'echo >ready; await ../go' & p=$!; wait",
        "trap 'read -t 6 <> <(:); exit 0' USR1; crun recorder ready & wait",
        "trap 'sleep 6; exit' USR1; set -m; recorder ready & wait",
    ];
    let cluster = Cluster::with("--cpus 8");
    let jobs = warn_each(&cluster, scripts);
    let last = jobs.last().unwrap();
    last.result();
    cluster.write("go", "\n");
    for job in jobs {
        assert_says(&job.result(), &["COMPLETED"]);
        assert!(!job.output().contains("warning"), "{}", job.output());
        assert!(job.show()["warning_to_exit"].as_f64().unwrap() > 5.0);
        let why = cluster.run(format!("crane why {job}"));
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
