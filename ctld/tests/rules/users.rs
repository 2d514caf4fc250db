//! A job starts only when the controller or its nodes can look its owner up.

use crane_model::job::LookupOutcome::{Failed, Found, NoSuchUser};

use crate::harness::{Cluster, Job};

const NO_LOOKUPS: [&str; 0] = [];

/// The controller found user 7, but too long ago for that answer to be used.
fn cluster(nodes: u32, cpus: u32, config: &str) -> Cluster {
    let cluster = Cluster::new(nodes, cpus, config);
    cluster.controller_finds(7, &[7]);
    cluster.advance("10s");
    cluster
}

fn groups(job: Job<'_>) -> Option<Vec<u32>> {
    Some(job.record().run().unwrap().owner_record.clone()?.groups)
}

fn block(cluster: &Cluster, job: Job<'_>) {
    cluster.controller_misses(7, NoSuchUser);
    cluster.node_answers("n1", 7, NoSuchUser);
    job.assert_waits("UserLookupFailed");
    cluster.lookups();
}

#[test]
fn a_recent_record_serves_many_jobs_and_is_refreshed_before_it_expires() {
    let cluster = cluster(1, 4, "");
    cluster.controller_finds(7, &[7, 100]);
    assert_eq!(groups(cluster.start("--uid=7")), Some(vec![7, 100]));
    assert_eq!(cluster.lookups(), NO_LOOKUPS);
    cluster.advance("3s");
    cluster.start("--uid=7");
    cluster.start("--uid=7");
    assert_eq!(cluster.lookups(), ["controller 7"]);
}

#[test]
fn a_job_keeps_its_turn_while_its_owner_is_looked_up() {
    let cluster = cluster(1, 1, "");
    let (job, behind) = (cluster.submit("--uid=7"), cluster.submit("--uid=8"));
    assert_eq!([job.state(), behind.state()], ["PENDING"; 2]);
    assert_eq!(cluster.lookups(), ["controller 7"]);
    cluster.controller_finds(7, &[7, 200]);
    assert_eq!(groups(job), Some(vec![7, 200]));
}

#[test]
fn a_job_starts_without_the_controllers_record_only_if_each_of_its_nodes_has_one() {
    let cluster = cluster(3, 1, "");
    let job = cluster.submit("--uid=7 -N 2");
    cluster.controller_misses(7, Failed);
    assert_eq!(cluster.lookups(), ["controller 7", "n1 7", "n2 7"]);
    cluster.node_answers("n1", 7, Found);
    assert_eq!(job.state(), "PENDING");
    cluster.node_answers("n2", 7, Found);
    assert_eq!((job.state(), groups(job)), ("RUNNING", None));
}

#[test]
fn an_array_loses_no_task_when_only_some_of_its_nodes_have_answered() {
    let cluster = cluster(3, 1, "");
    cluster.submit("--uid=7 --array=1-3");
    cluster.controller_misses(7, Failed);
    ["n1", "n3"].into_iter().for_each(|node| cluster.node_answers(node, 7, Found));
    assert_eq!(cluster.queue(), ["1_1 RUNNING", "1_[2-3] PENDING"]);
    cluster.node_answers("n2", 7, Found);
    assert_eq!(cluster.queue(), ["1_1 RUNNING", "1_2 RUNNING", "1_3 RUNNING"]);
}

#[test]
fn lookups_that_hang_block_their_user_and_free_the_resources_for_others() {
    let cluster = cluster(1, 1, "");
    let (job, other) = (cluster.submit("--uid=7"), cluster.submit("--uid=8"));
    cluster.advance("2s");
    job.assert_waits("UserLookupFailed");
    assert_eq!((other.state(), cluster.log().len()), ("RUNNING", 1));
}

#[test]
fn a_blocked_job_starts_as_its_first_run_when_either_directory_is_back() {
    let recoveries: [fn(&Cluster); 2] = [
        |cluster| cluster.controller_finds(7, &[7]),
        |cluster| cluster.node_answers("n1", 7, Found),
    ];
    for recover in recoveries {
        let cluster = cluster(1, 1, "");
        let job = cluster.submit("--uid=7 --no-requeue");
        block(&cluster, job);
        cluster.advance("2s");
        assert_eq!(cluster.lookups(), ["controller 7", "n1 7"]);
        job.assert_waits("UserLookupFailed");
        recover(&cluster);
        assert_eq!((job.state(), job.runs().len()), ("RUNNING", 1));
    }
}

#[test]
fn a_user_with_no_job_left_is_not_looked_up_again() {
    let cluster = cluster(1, 1, "");
    let job = cluster.submit("--uid=7");
    block(&cluster, job);
    cluster.cancel(&job.to_string());
    cluster.advance("1h");
    assert_eq!(cluster.lookups(), NO_LOOKUPS);
}

#[test]
fn a_user_stays_known_across_a_restart_and_an_old_node_is_not_asked() {
    let cluster = cluster(1, 2, "");
    let held = cluster.submit("--uid=7 --hold");
    cluster.restart();
    cluster.downgrade("n1");
    cluster.controller_misses(7, NoSuchUser);
    cluster.submit("--uid=7").assert_waits("UserLookupFailed");
    held.release();
    held.assert_waits("UserLookupFailed");
    assert_eq!(cluster.lookups(), NO_LOOKUPS);
}

#[test]
fn a_uid_that_is_in_no_directory_waits_only_while_both_lookups_fail() {
    let cluster = cluster(1, 2, "");
    cluster.controller_misses(9, NoSuchUser);
    assert_eq!(groups(cluster.start("--uid=9")), None);

    cluster.controller_misses(9, Failed);
    let job = cluster.submit("--uid=9");
    cluster.node_answers("n1", 9, Failed);
    job.assert_waits("UserLookupFailed");
    cluster.controller_misses(9, NoSuchUser);
    assert_eq!(job.state(), "RUNNING");
}

#[test]
fn a_job_of_several_partitions_can_wait_for_a_lookup() {
    let partitions = "Partitions: [{name: a, nodes: n1}, {name: b, nodes: n2}]";
    let cluster = cluster(2, 1, partitions);
    cluster.start("-p a -t 1h");
    let job = cluster.submit("--uid=7 -p a,b");
    cluster.controller_finds(7, &[7]);
    assert_eq!(job.nodes(), "n2");
}
