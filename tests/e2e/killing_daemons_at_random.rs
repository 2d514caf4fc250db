//! Thousands of jobs, under daemons that are killed at random times.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::checks::wait_for_rows;
use crate::harness::{Cluster, cgroups, eventually, wait_until};

const SUBMITTERS: usize = 4;
/// How far the submissions may run ahead of the kills.
const JOBS_AHEAD: usize = 100;
const DAEMONS: [&str; 3] =
    ["cranectld", "craned --node n1 --shared-host", "craned --node n2 --shared-host"];

/// Some jobs last long enough to be adopted, and some start a step.
const JOB: &str = r#"#!/bin/sh
case $1 in
*00) exec crun sh -c "echo $1 >>starts" ;;
*5) echo $1 >>starts; exec sleep 0.3 ;;
*) echo $1 >>starts ;;
esac"#;

/// cbatch retries through each restart by itself.
const SUBMITTER: &str = "for number in $(seq $1 $2 $3); do
    until (($(<allowed) + 0 >= number)); do sleep 0.05; done
    cbatch --parsable -o /dev/null job $number >>acknowledged || exit
done";

fn random(below: usize) -> usize {
    usize::from_ne_bytes(crane_process::random()) % below
}

fn entries(directory: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The name prefix of each node's cgroups. There are none where craned may not make them.
fn cgroup_prefixes(cluster: &Cluster) -> Vec<String> {
    let listed = cluster.run("crun -Q -N2 cat /proc/self/cgroup");
    let jobs = listed.lines().filter_map(|line| line.rsplit('/').nth(1));
    let ours = jobs.filter(|name| name.ends_with("-job_1.0"));
    ours.map(|name| name[.."crane-n1-01234567".len()].to_owned()).collect()
}

/// The supervisors, tasks, cgroups and spool directories that the cluster has.
fn leftovers(cluster: &Cluster, prefixes: &[String]) -> Vec<PathBuf> {
    let spool = cluster.dir().join("spool");
    let processes = entries("/proc".into()).filter(|process| {
        let read = |file| fs::read(process.join(file)).unwrap_or_default();
        let is_task = String::from_utf8_lossy(&read("environ")).contains(spool.to_str().unwrap());
        let log = fs::read_link(process.join("fd/2")).unwrap_or_default();
        is_task || (read("comm") == b"csupervisor\n" && log.starts_with(cluster.dir()))
    });
    let homes = cgroups::memberships(Pid::this()).into_iter();
    let groups = homes.flat_map(|(mount, path)| entries(mount.join(path.trim_start_matches('/'))));
    let groups = groups.filter(|group| {
        prefixes.iter().any(|prefix| group.to_string_lossy().contains(prefix.as_str()))
    });
    let files = entries(spool.clone())
        .flat_map(entries)
        .filter(|file| !file.ends_with("allegiance") && !file.ends_with("shared"));
    processes.chain(groups).chain(files).collect()
}

#[test]
fn no_job_is_lost_or_started_twice_and_nothing_is_left() {
    run_under_random_kills(400, 40);
}

#[test]
#[ignore = "takes minutes"]
fn no_job_is_lost_or_started_twice_in_a_long_run() {
    let kills = std::env::var("CRANE_TEST_KILLS").map_or(200, |kills| kills.parse().unwrap());
    run_under_random_kills(kills.max(2000), kills);
}

fn run_under_random_kills(jobs: usize, wanted_kills: usize) {
    let cluster = Cluster::with("--nodes 2 --cpus 8");
    let prefixes = cgroup_prefixes(&cluster);
    wait_for_rows(&cluster, "cqueue -N", &[]);
    cluster.write("job", JOB);
    cluster.write("submitter", SUBMITTER);
    cluster.write("allowed", "0");
    ["cranectld", "craned-n1", "craned-n2"].iter().for_each(|daemon| cluster.kill(daemon));
    let start = |daemon: usize| cluster.spawn(DAEMONS[daemon]);
    let mut daemons = [0, 1, 2].map(|daemon| Some(start(daemon)));
    let submit = |first| cluster.spawn(format!("bash submitter {first} {SUBMITTERS} {jobs}"));
    let (began, submitters) = (Instant::now(), (1..=SUBMITTERS).map(submit).collect::<Vec<_>>());

    // The kills and the jobs keep pace, so that a slow machine sees as many as a quick one.
    let (mut kills, started) = ([0; 3], || cluster.read("starts").lines().count());
    while let done = kills.iter().sum::<usize>()
        && done < wanted_kills
    {
        let due = done * jobs / wanted_kills;
        cluster.write("allowed", (due + JOBS_AHEAD).to_string());
        wait_until("more jobs to start", || started() >= due);
        // Some rounds kill several daemons, or one again as it starts.
        let victims: Vec<usize> = (0..=random(3)).map(|_| random(DAEMONS.len())).collect();
        for victim in victims {
            std::thread::sleep(Duration::from_millis(random(40) as u64));
            daemons[victim] = None;
            kills[victim] += 1;
            daemons[victim] = Some(start(victim));
        }
    }
    assert!(submitters.into_iter().all(|submitter| submitter.exit_code() == 0));
    wait_for_rows(&cluster, "cqueue -N", &[]);
    println!("{jobs} jobs in {:.0?}, under {kills:?} kills of {DAEMONS:?}", began.elapsed());

    let mut starts: BTreeMap<usize, u32> = (1..=jobs).map(|number| (number, 0)).collect();
    for number in cluster.read("starts").lines() {
        *starts.get_mut(&number.parse().unwrap()).unwrap() += 1;
    }
    starts.retain(|_, count| *count != 1);
    let unusual = cluster.run("cacct -XNP -o JobID,State,Detail | grep -v COMPLETED || true");
    assert_eq!((starts, unusual.as_str()), (BTreeMap::new(), ""));
    assert_eq!(
        cluster.run("sort -n acknowledged"),
        cluster.run("cacct -XNP -o JobID | sort -n | tail -n +2")
    );
    eventually(|| match leftovers(&cluster, &prefixes) {
        left if left.is_empty() => Ok(()),
        left => Err(format!("{left:?} to go")),
    });
}
