use crate::harness::Cluster;

#[test]
fn extending_the_limit_after_a_warning_warns_again() {
    let cluster = Cluster::start();
    let job = cluster.submit("--time=6s --signal=B:USR1@5", "exec recorder script");
    cluster.recording("script").wait_for_signals(["USR1"]);
    cluster.run(format!("ccontrol update JobId={job} TimeLimit+=2s"));
    assert_eq!(job.result(), "TIMEOUT 0:0");
    assert_eq!(cluster.recording("script").signals(), ["USR1", "USR1", "TERM"]);
}
