//! One command changes many jobs, in one request and one commit.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::harness::{Cluster, free_address, wait_until};

const RUNNING: usize = 24;

/// How many batches of changes to jobs the controller has stored.
fn commits(metrics: SocketAddr) -> u64 {
    let (mut socket, mut page) = (TcpStream::connect(metrics).unwrap(), String::new());
    socket.write_all(b"GET /metrics HTTP/1.1\r\nHost: crane\r\n\r\n").unwrap();
    socket.read_to_string(&mut page).unwrap();
    let count = page.lines().find_map(|line| line.strip_prefix("crane_commit_seconds_count "));
    count.unwrap().parse().unwrap()
}

#[test]
fn a_command_takes_one_commit_however_many_tasks_it_changes() {
    let metrics = free_address();
    let cluster = Cluster::with(&format!("--cpus {RUNNING} --set MetricsAddress={metrics}"));
    cluster.submit("--array=1-1000 --mem=1 -t10", "echo >>started; sleep 600");
    let other = cluster.submit("--mem=1 -t10", "echo >>started");
    wait_until("the node to be full", || cluster.read("started").len() == RUNNING);
    // Reports from supervisors are commits too, and none arrives while craned is down.
    cluster.kill("craned-n1");
    cluster.wait_for_node("n1", "down");

    for command in [
        &format!("scontrol hold 1_[100-199],1_300,1_301,{other}"),
        &format!("scontrol release 1,{other}"),
        &format!("scontrol update JobId=1,{other} TimeLimit=5"),
        "scontrol suspend 1",
        "scontrol resume 1",
        "scancel 1_1 1_2 1_[500-599]",
        "scancel --me",
    ] {
        let before = commits(metrics);
        cluster.run(command);
        assert_eq!(commits(metrics) - before, 1, "{command}");
    }
    cluster.up();
    wait_until("every job to end", || cluster.run("squeue -h").is_empty());
    assert_eq!(cluster.read("started").len(), RUNNING);
}

#[test]
fn a_list_that_is_too_costly_for_one_request_is_sent_in_parts() {
    let cluster = Cluster::start();
    cluster.submit("--hold --array=1-1500000", "true");
    let changed = cluster.run("ccancel --json 1_[1-2] 1_[3-4] 1_[5-6] 1_[7-8]");
    assert_eq!(changed, r#"{"job_ids":[2,3,4,5]}"#);
    assert_eq!(cluster.run("squeue -h -o %i"), "1_[9-1500000]");
}
