//! Resource limits, usage accounting and clean-up with cgroups. `tests/qemu.sh` runs these again on
//! cgroups v2.

use std::fs;
use std::path::{Path, PathBuf};

use crane_process::Process;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::checks::{UNTIL_GO, assert_refused, assert_says, json};
use crate::harness::{Cluster, cgroups, wait_until};

/// Leaves its parent, its session and its task's tree, and ignores SIGTERM.
const DETACH: &str = "(setsid bash -c 'trap \"\" TERM; echo $$ >pid; exec sleep 600' &)";
const SHOW_CPUS: &str = "grep Cpus_allowed_list /proc/self/status | cut -f2";

/// A command that fills this much memory.
fn fill(mib: u32) -> String {
    format!("dd if=/dev/zero of=/dev/null bs={mib}M count=1 status=none")
}

/// The groups of the job that the process is in.
#[track_caller]
fn job_groups(process: Process) -> Vec<PathBuf> {
    let steps = cgroups::groups(process.pid);
    assert!(!steps.is_empty(), "it is in no group of its own");
    steps.iter().map(|step| step.parent().unwrap().to_owned()).collect()
}

#[track_caller]
fn assert_gone(process: Process, groups: &[PathBuf]) {
    assert!(!process.is_alive());
    assert_eq!(groups.iter().find(|group| group.exists()), None);
}

fn supervisor(cluster: &Cluster) -> Pid {
    cluster.process("supervisor").pid
}

#[test]
#[ignore = "needs root"]
fn a_job_that_outgrows_its_memory_is_out_of_memory_and_its_output_says_so() {
    let cluster = Cluster::start();
    let within = cluster.submit("--mem=64M", &fill(32));
    assert_eq!(within.result(), "COMPLETED 0:0");

    let job = cluster.submit("--mem=64M", &format!("exec {}", fill(100)));
    assert_eq!(job.result(), "OUT_OF_MEMORY 0:9");
    assert_eq!(job.steps(), ["batch OUT_OF_MEMORY 0:9"]);
    assert_says(&job.output(), &["out of memory", "1 process", "limit is 64M", "--mem"]);
    assert_eq!(
        cluster.run("sacct -nXP -s OOM -S today -E now -o JobID,Reason"),
        format!("{job}|OutOfMemory")
    );
}

#[test]
#[ignore = "needs root"]
fn a_child_killed_for_memory_fails_a_script_that_exits_0_and_a_plain_kill_is_not_taken_for_one() {
    let cluster = Cluster::start();
    let job = cluster.submit("--mem=64M", &format!("{}; true", fill(100)));
    let [good, bad] = ["afterok", "afternotok"]
        .map(|kind| cluster.submit(&format!("-d {kind}:{job}"), "kill -9 $$"));
    assert_eq!(job.result(), "OUT_OF_MEMORY 0:0");
    good.wait_for_reason("DependencyNeverSatisfied");
    assert_eq!(bad.result(), "FAILED 0:9");

    let ran = cluster.attempt(format!("crun --mem=64M bash -c '{}; true'", fill(100)));
    assert_eq!(ran.code, 1);
    assert_says(&ran.err, &["out of memory"]);
}

#[test]
#[ignore = "needs root"]
fn a_step_has_its_own_memory_limit_and_steps_together_have_the_jobs() {
    let cluster = Cluster::start();
    let job = cluster.submit("--mem=300M", &format!("crun --mem=40M {0}; crun {0}", fill(60)));
    assert_eq!(job.result(), "OUT_OF_MEMORY 0:0");
    assert_eq!(job.steps(), ["0 OUT_OF_MEMORY 0:9", "1 COMPLETED 0:0", "batch COMPLETED 0:0"]);
    assert_says(&job.output(), &["limit is 40M"]);

    // Each dd holds its buffer until the pipe's reader goes.
    let hold = "dd if=/dev/zero bs=70M count=1 status=none | (head -c1; echo >$0; await go)";
    let script = format!("for n in a b; do crun -n1 bash -c '{hold}' $n & await $n; done");
    let job = cluster.submit("-n2 --mem=120M", &format!("{script}; echo >go; wait"));
    assert_eq!(job.result(), "OUT_OF_MEMORY 0:0");
}

#[test]
#[ignore = "needs root"]
fn a_side_step_that_outgrows_its_own_limit_is_out_of_memory_and_its_job_is_not() {
    let (cluster, fill) = (Cluster::start(), fill(100));
    let monitor = format!("crun --overlap --mem=50M {fill}; echo >monitored");
    let job = cluster.submit("--mem=300M", &format!("{monitor}; {UNTIL_GO}"));
    let next = cluster.submit(&format!("-d afterok:{job}"), "true");
    cluster.wait_for_file("monitored");
    for options in ["--overlap --mem=50M", "--overlap --mem-per-cpu=50M", "--mem=50M"] {
        let error = cluster.refuse(format!("srun --jobid {job} {options} {fill}"));
        assert_says(&error, &["out of memory", "limit is 50M"]);
    }
    cluster.write("go", "");
    assert_eq!([job.result(), next.result()], ["COMPLETED 0:0"; 2]);
    assert_eq!(job.steps()[..4], [0, 1, 2, 3].map(|step| format!("{step} OUT_OF_MEMORY 0:9")));

    for own in ["", "--mem=64M"] {
        let at_the_jobs_limit =
            cluster.submit("--mem=64M", &format!("crun --overlap {own} {fill}; true"));
        assert_eq!(at_the_jobs_limit.result(), "OUT_OF_MEMORY 0:0");
    }
}

#[test]
#[ignore = "needs root"]
fn a_job_can_open_only_the_devices_that_it_was_given() {
    let devices = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let directory = devices.path().display();
    let gpus = format!(
        "{{name: gpu, DeviceFileList: [{directory}/zero, {directory}/full, {directory}/lost]}}"
    );
    let cluster =
        Cluster::with(&format!("--set 'Nodes=[{{name: n1, cpu: 4, memory: 1G, gres: [{gpus}]}}]'"));
    cluster.run(format!("mknod {directory}/zero c 1 5 && mknod {directory}/full c 1 7"));
    cluster.write(
        "opens",
        format!("cd {directory}; for d in *; do : <$d && echo -n $d,; done 2>&-; echo $CUDA_VISIBLE_DEVICES"),
    );
    assert_eq!(cluster.run("crun bash opens"), "");
    assert_eq!(cluster.run("crun --gpus=2 bash opens"), "full,zero,0,1");

    let first = cluster.submit("--gpus=1", &format!("bash opens >first; {UNTIL_GO}"));
    assert_eq!(cluster.wait_for_file("first"), "zero,0");
    // CUDA counts only the devices that it can open.
    assert_eq!(cluster.run("crun --gpus=1 bash opens"), "full,0");
    cluster.write("go", "");
    assert_eq!(first.result(), "COMPLETED 0:0");
    assert_says(&cluster.run("cat \"$DIR\"/log/craned-n1.log"), &["lost is not denied"]);
}

#[test]
#[ignore = "needs root"]
fn jobs_side_by_side_are_pinned_to_different_cpus() {
    let cluster = Cluster::with("--cpus 2");
    for name in ["a", "b"] {
        cluster.submit("", &format!("{SHOW_CPUS} >{name}; {UNTIL_GO}"));
    }
    let [a, b] = ["a", "b"].map(|name| cluster.wait_for_file(name).parse::<u32>().unwrap());
    assert_ne!(a, b);
    let node = &json(&cluster, "ccontrol --json show node")[0];
    assert_eq!(node["cgroups"], if cgroups::is_v2() { "v2" } else { "v1" });
    assert!(!cluster.run("ccontrol show node").contains("NotEnforced"));
}

#[test]
#[ignore = "needs root"]
fn nodes_whose_cpus_are_not_really_theirs_are_not_pinned() {
    for (options, why) in [
        ("--cpus 9999", "cpus (the node claims 9999 CPUs and its host has"),
        ("--nodes 2 --cpus 1", "cpus (several nodes share this host)"),
    ] {
        let cluster = Cluster::with(options);
        assert_eq!(cluster.run(format!("crun {SHOW_CPUS}")), cluster.run(SHOW_CPUS));
        assert_says(&cluster.run("ccontrol show node n1"), &[why]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_suspended_job_is_frozen_and_can_be_resumed_cancelled_or_killed() {
    let cluster = Cluster::start();
    for (end, result) in [("ccancel", "CANCELLED 0:15"), ("ccancel -s KILL --full", "0:9")] {
        let job = cluster.submit("", &format!("{DETACH}; exec sleep 600"));
        let detached = cluster.process("pid");
        let groups = job_groups(detached);
        for (verb, is_frozen) in [("suspend", true), ("resume", false), ("suspend", true)] {
            cluster.run(format!("ccontrol {verb} {job}"));
            wait_until(verb, || cgroups::is_frozen(detached.pid) == is_frozen);
        }
        cluster.run(format!("{end} {job}; rm pid"));
        assert_says(&job.result(), &[result]);
        assert_gone(detached, &groups);
    }
}

#[test]
#[ignore = "needs root"]
fn a_double_forked_process_goes_with_its_job_and_so_do_the_groups() {
    let cluster = Cluster::start();
    let job = cluster.submit("", &format!("{DETACH}; {UNTIL_GO}"));
    let detached = cluster.process("pid");
    let groups = job_groups(detached);
    cluster.write("go", "");
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_gone(detached, &groups);
}

#[test]
#[ignore = "needs root"]
fn a_dead_supervisors_processes_are_killed_even_if_frozen_or_beyond_craneds_tree() {
    let cluster = Cluster::start();
    for (craned_restarts, craned_is_away) in [(false, false), (true, false), (true, true)] {
        let job = cluster.submit("", &format!("echo $PPID >supervisor; {DETACH}; exec sleep 600"));
        let detached = cluster.process("pid");
        let groups = job_groups(detached);
        cluster.run(format!("ccontrol suspend {job}; rm pid"));
        wait_until("the job to freeze", || cgroups::is_frozen(detached.pid));
        if craned_restarts {
            cluster.kill("craned-n1");
        }
        if !craned_is_away {
            cluster.up();
        }
        kill(supervisor(&cluster), Signal::SIGKILL).unwrap();
        cluster.up();
        assert_eq!(job.result(), "FAILED 1:0");
        assert_eq!(job.field("detail"), "the supervisor on n1 died");
        assert_gone(detached, &groups);
    }
}

#[test]
#[ignore = "needs root"]
fn a_job_keeps_its_group_and_its_limit_through_a_restart_of_craned() {
    let cluster = Cluster::start();
    let step = format!("crun bash -c 'echo $$ >step; await more; exec {}'", fill(100));
    let job = cluster.submit("--mem=64M", &format!("echo $$ >script; {UNTIL_GO}; {step}"));
    let script = cluster.process("script");
    let groups = job_groups(script);
    cluster.kill("craned-n1");
    cluster.up();
    cluster.write("go", "");
    assert_eq!(job_groups(cluster.process("step")), groups);
    cluster.write("more", "\n");
    assert_says(&job.result(), &["OUT_OF_MEMORY"]);
    assert_gone(script, &groups);
}

#[test]
#[ignore = "needs root"]
fn steps_that_come_and_go_together_share_the_jobs_group_and_the_last_removes_it() {
    let cluster = Cluster::with("--nodes 2 --cpus 4");
    // The script is on n1, so on n2 nothing but these steps keeps the job's group there.
    let step = "crun -N1 -n1 -w n2 --overlap";
    let script = format!(
        "for i in {{1..12}}; do {step} true & done; wait; {step} bash -c 'echo $$ >pid; {UNTIL_GO}'"
    );
    let job = cluster.submit("-N2", &script);
    let last = cluster.process("pid");
    let groups = job_groups(last);
    cluster.write("go", "");
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(job.steps().iter().filter(|step| step.ends_with("COMPLETED 0:0")).count(), 14);
    assert_gone(last, &groups);
}

#[test]
#[ignore = "needs root"]
fn taking_a_cluster_down_leaves_no_group() {
    let cluster = Cluster::start();
    cluster.submit("", &format!("{DETACH}; exec sleep 600"));
    let detached = cluster.process("pid");
    let groups = job_groups(detached);
    cluster.run("crane down --dir \"$DIR\"");
    assert_gone(detached, &groups);
}

/// A cgroup below this process's own, with one process in it, like that of a delegated systemd unit.
struct Unit {
    path: String,
    placeholder: std::process::Child,
    /// The cgroup directories that the test creates, children first.
    made: Vec<PathBuf>,
}

impl Unit {
    fn start() -> Self {
        let own = cgroups::memberships(Pid::this());
        let (mount, deepest) = own.iter().max_by_key(|(_, path)| path.len()).unwrap();
        assert!(own.iter().all(|(_, path)| Path::new(deepest).starts_with(path)), "{own:?}");
        let path = format!("{}/crane-test-{}", deepest.trim_end_matches('/'), Pid::this());
        let missing = |(mount, _): &(PathBuf, String)| {
            let leaf = mount.join(&path[1..]).join("supervisors");
            let directories = leaf.ancestors().take_while(|directory| !directory.exists());
            directories.map(Path::to_owned).collect::<Vec<_>>()
        };
        let made = own.iter().flat_map(missing).collect();
        let directory = mount.join(&path[1..]);
        fs::create_dir(&directory).unwrap();
        let placeholder = std::process::Command::new("sleep").arg("600").spawn().unwrap();
        fs::write(directory.join("cgroup.procs"), placeholder.id().to_string()).unwrap();
        Self { path, placeholder, made }
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        self.placeholder.kill().and_then(|()| self.placeholder.wait()).ok();
        for directory in &self.made {
            wait_until("the unit to empty", || {
                fs::remove_dir(directory).is_ok() || !directory.exists()
            });
        }
    }
}

#[test]
#[ignore = "needs root"]
fn in_a_delegated_group_supervisors_leave_craneds_and_jobs_are_confined() {
    // This cluster's craned enables controllers for children of this process's cgroup, as systemd would.
    let cluster = Cluster::start();
    let unit = Unit::start();
    cluster.kill("craned-n1");
    let _craned = cluster.spawn(format!("craned --node n1 --cgroup {}", unit.path));
    let script = format!("echo $PPID >supervisor; {UNTIL_GO}; exec {}", fill(100));
    let job = cluster.submit("--mem=64M", &script);
    let is_in_unit =
        |pid| cgroups::memberships(pid).iter().any(|(_, path)| path.starts_with(&unit.path));
    assert!(is_in_unit(supervisor(&cluster)));
    assert!(!is_in_unit(cluster.pid("craned-n1").unwrap()));
    cluster.write("go", "");
    assert_eq!(job.result(), "OUT_OF_MEMORY 0:9");
}

#[test]
#[ignore = "needs root"]
fn an_ordinary_users_jobs_run_and_are_cleaned_up_and_the_node_says_what_is_not_enforced() {
    let cluster = Cluster::start();
    let job = format!("{}; {DETACH}; until [ -s pid ]; do sleep 0.05; done", fill(100));
    cluster.write("job", job);
    cluster.write("own", "ccontrol show node; crun --mem=64M bash job; cacct -XP -o State");
    let output = cluster.run(
        "chmod 1777 . && chmod a+r job own && install \"$CRANE\" crane && PATH=/usr/bin:/bin \
         setpriv --reuid=61001 --regid=61001 --clear-groups ./crane local --set KillWait=1 -- bash own",
    );
    assert_says(&output, &["Cgroups=none", "NotEnforced=memory,swap,cpus", "may not", "COMPLETED"]);
    assert!(!Path::new("/proc").join(cluster.wait_for_file("pid")).exists());
}

#[test]
fn without_cgroups_memory_is_measured_but_not_limited() {
    let cluster = Cluster::start();
    cluster.kill("craned-n1");
    let _craned = cluster.spawn("craned --node n1 --cgroup=none");
    let job = cluster.submit("--mem=32M", &fill(64));
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert!(job.show()["max_rss_bytes"].as_u64().unwrap() >= 64 << 20);
    assert_says(
        &cluster.run("ccontrol show node"),
        &["Cgroups=none", "memory,swap,cpus,devices,freezer,accounting (craned was started with"],
    );
}

#[test]
fn cacct_shows_each_steps_cpu_time_and_peak_memory_and_the_jobs() {
    let cluster = Cluster::start();
    // The shell's own clock says when it has used a fifth of a second.
    let burn = "until read -a stat </proc/$$/stat; ((stat[13] + stat[14] > 20)); do :; done";
    let job = cluster.submit("--mem=200M", &format!("{burn}; crun {}", fill(64)));
    assert_eq!(job.result(), "COMPLETED 0:0");
    let rows = json(&cluster, "cacct --json");
    let column = |key: &str| [0, 1, 2].map(|row| rows[row][key].as_f64().unwrap());
    let [of_job, of_script, of_step] = column("total_cpu");
    assert!(of_script >= 0.2 && (of_job - of_script - of_step).abs() < 0.01, "{rows:#}");
    let [of_job, of_script, of_step] = column("max_rss_bytes").map(|bytes| bytes as u64 >> 20);
    assert!(of_script < 64 && (64..200).contains(&of_step) && of_job == of_step, "{rows:#}");

    let line = cluster.run(format!("sacct -nXP -j {job} -o TotalCPU,UserCPU,SystemCPU,MaxRSS"));
    let shape: String = line.chars().filter(|letter| !letter.is_ascii_digit()).collect();
    assert_eq!(shape, ":.|:.|:.|K");
}

#[test]
fn tasks_have_their_submitters_soft_limits_unless_told_otherwise() {
    let cluster = Cluster::start();
    let show = "bash -c 'echo $(ulimit -Sn) $(ulimit -St)'";
    let with_limits = |line: &str| cluster.run(format!("ulimit -Sn 300 -St 900; {line}"));
    assert_eq!(with_limits(&format!("crun {show}")), "300 900");
    assert_eq!(with_limits(&format!("crun --propagate=cpu,core {show}")), "1024 900");
    assert_eq!(with_limits(&format!("crun --propagate=NONE {show}")), "1024 unlimited");
    cluster.write("job", format!("#!/bin/bash\n{show}; crun {show}"));
    assert_eq!(with_limits("cbatch -QW -o out job; cat out"), "300 900\n300 900");
    assert_refused(&cluster, "crun --propagate=files true", &["--propagate=files", "NOFILE"]);
}

#[test]
fn a_limit_is_capped_by_the_nodes_and_the_daemons_oom_score_is_not_passed_on() {
    let cluster = Cluster::start();
    cluster.kill("craned-n1");
    cluster.run("ulimit -n 200; echo 500 >/proc/self/oom_score_adj; crane up --dir \"$DIR\"");
    assert_eq!(cluster.run("crun bash -c 'ulimit -Sn; cat /proc/self/oom_score_adj'"), "200\n0");
}

#[test]
#[ignore = "needs root"]
fn a_jobs_steps_together_have_at_most_max_processes_and_the_node_stays_in_service() {
    let cluster = Cluster::with("--cpus 4 --set MaxProcesses=12");
    // Unlike bash, this shell gives up at the first fork that fails.
    cluster.write("grow", "for n in $(seq 50); do sleep 600 & echo $n >$1; done");
    let grow = |file: &str| format!("sh grow {file} >/dev/null 2>&1");
    let job = cluster.submit("", &format!("{}; echo >grown; exec sleep 600", grow("first")));
    cluster.wait_for_file("grown");
    assert_eq!(cluster.read("first"), "10\n");

    let refused = cluster.refuse(format!("crun --jobid {job} --overlap -n8 --overcommit sleep 1"));
    assert_says(&refused, &["already has 12 processes", "MaxProcesses"]);
    cluster.attempt(format!("crun {}", grow("second")));
    assert_eq!(cluster.read("second"), "11\n");
    assert_eq!((job.runs().len(), cluster.node_state("n1").as_str()), (1, "mix"));
}

#[test]
fn a_node_without_the_pids_controller_says_so_if_max_processes_is_set() {
    let cluster = Cluster::with("--set MaxProcesses=100");
    cluster.kill("craned-n1");
    let _craned = cluster.spawn("craned --node n1 --cgroup=none");
    cluster.run("crun true");
    assert_says(&cluster.run("ccontrol show node"), &["accounting,processes (craned was started"]);
    assert_says(&cluster.run("ccontrol show config | grep MaxProcesses"), &["100"]);
}
