//! Tools look for Slurm's words in a refusal. They are chosen by Crane's own, so each is provoked here.

use crate::harness::Cluster;

const NO_NODES: &str = "Requested node configuration is not available";
const TIME: &str = "Requested time limit is invalid (missing or exceeds some limit)";

#[track_caller]
fn assert_phrase(cluster: &Cluster, line: &str, phrase: &str) {
    let said = cluster.refuse(line);
    assert!(said.trim_end().ends_with(&format!(": {phrase}")), "{line}: {said}");
}

#[test]
fn each_refusal_of_a_job_ends_in_slurms_phrase() {
    // The names are like the words of other refusals.
    let cluster = Cluster::with(
        "--set 'Nodes=[{name: n1, cpu: 2, memory: 1G, features: licensed}]' \
         --set 'Partitions=[{name: licenses, nodes: n1, MaxTime: 30}]' \
         --set 'Licenses=[{name: solver, quantity: 1}]' --set MaxSubmitJobsPerUser=2",
    );
    cluster
        .run("scontrol create ReservationName=r StartTime=tomorrow Duration=1 Nodes=n1 Accounts=a");
    for (options, phrase) in [
        ("-p nope", "Invalid partition name specified"),
        ("--reservation=nope", "Requested reservation is invalid"),
        ("--reservation=r", "Access denied to requested reservation"),
        ("-x n9", "Invalid node name specified"),
        ("-w n9", "Invalid node name specified"),
        ("-L nope", "Invalid license specification"),
        ("-L solver:2", "Invalid license specification"),
        ("-d afterok:99", "Job dependency problem"),
        ("-t 20 --deadline=now+60", TIME),
        ("-t 31", TIME),
        ("-C nope", "Invalid feature specification"),
        ("-C licensed -c 3", NO_NODES),
        ("--mem=2G", NO_NODES),
        ("--gres=gpu", NO_NODES),
        (
            "--array=1-3",
            "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)",
        ),
    ] {
        assert_phrase(&cluster, &format!("sbatch {options} --wrap true"), phrase);
    }
}

#[test]
fn each_refusal_of_a_step_ends_in_slurms_phrase() {
    let cluster = Cluster::start();
    cluster.submit("--mem=100", "sleep 600").wait_for_state("RUNNING");
    for (options, phrase) in [
        ("--jobid=1 --mem=200", "Memory specification can not be satisfied"),
        ("--jobid=1 -n2", "More processors requested than permitted"),
        ("--jobid=9", "Invalid job id specified"),
    ] {
        assert_phrase(&cluster, &format!("srun {options} true"), phrase);
    }
}
