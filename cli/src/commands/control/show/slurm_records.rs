//! The lines in which scontrol shows a job, a step, a node and a partition. Tools find values by
//! their keys and sometimes by their lines, so each of Slurm's keys is here, in its place.
//!
//! In a line, `{}` is the field of the key's own name and `{Name}` another. If that is empty, it
//! reads `(null)`; `{Name|word}` then reads the word, and `{Name?}` leaves the key out.

use crane_model::Share;

use crate::format::job_fields::JobRow;
use crate::format::node_fields::NodeRow;
use crate::format::value::{Field, Value};
use crate::format::{escapes, sinfo_fields, slurm_fields};

const JOB: &str = "\
JobId={JobIDRaw} ArrayJobId={?} ArrayTaskId={ArrayTasks?} ArrayTaskThrottle={?} JobName={}
UserId={} GroupId={} MCS_label=N/A
Priority={} Nice={} Account={} QOS={} WCKey={?}
JobState={} Reason={} Dependency={}
Requeue={} Restarts={} BatchFlag={} Reboot=0 ExitCode={CodeAndSignal}";
const JOB_TERMS: &str = "\
RunTime={} TimeLimit={} TimeMin=N/A
SubmitTime={} EligibleTime={}
AccrueTime={}
StartTime={} EndTime={} Deadline={}
SuspendTime=None SecsPreSuspend=0 LastSchedEval={Submit} Scheduler=Main
Partition={} AllocNode:Sid={SubmitHost}:0
ReqNodeList={} ExcNodeList={}
NodeList={|}
BatchHost={?}
NumNodes={NodeRange} NumCPUs={} NumTasks={} CPUs/Task={} ReqB:S:C:T=0:0:*:*
ReqTRES={}
AllocTRES={}
Socks/Node=* NtasksPerN:B:S:C={NTPerNode}:0:*:* CoreSpec=*";
const JOB_DEMANDS: &str = "\
MinCPUsNode={MinCPUs} MinMemoryCPU={?} MinMemoryNode={?} MinTmpDiskNode={MinTmpDisk}
Features={} DelayBoot=00:00:00
Reservation={?}
OverSubscribe={} Contiguous=0 Licenses={} Network=(null)
Command={}
WorkDir={}
SystemComment={Detail?}\x20
Comment={?}\x20
StdErr={?}
StdIn={?}
StdOut={?}
Power=
CpusPerTres={?}
MemPerTres={?}
TresPerJob={?}
TresPerNode={?}
TresPerTask={?}
MailUser={?} MailType={?}";

const STEP: &str = "\
StepId={JobIDRaw} UserId={UID} StartTime={} TimeLimit={}
State={} Partition={} NodeList={}
Nodes={NNodes} CPUs={NCPUS} Tasks={NTasks} Name={} Network=(null)
TRES={AllocTRES}
ResvPorts=(null)
CPUFreqReq=Default
SrunHost:Pid=(null):0";

/// What a node does not report reads as for a node that Slurm has yet to hear from.
const NODE: &str = "\
NodeName={} CoresPerSocket=1\x20
CPUAlloc={} CPUEfctv={CPUTot} CPUTot={} CPULoad={}
AvailableFeatures={}
ActiveFeatures={}
Gres={}
NodeAddr={} NodeHostName={NodeHost}\x20
RealMemory={} AllocMem={} FreeMem={} Sockets={} Boards=1
State={StateFlags} ThreadsPerCore=1 TmpDisk={} Weight={} Owner=N/A MCS_label=N/A
Partitions={?}\x20
BootTime=None SlurmdStartTime=None
LastBusyTime=Unknown
CfgTRES={}
AllocTRES={|}
CapWatts=n/a
CurrentWatts=0 AveWatts=0
ExtSensorsJoules=n/s ExtSensorsWatts=0 ExtSensorsTemp=n/s
Reason={Outage?}";

pub(super) const PARTITION: &str = "\
PartitionName={}
AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL
AllocNodes=ALL Default={} QoS=N/A
DefaultTime={} DisableRootJobs=NO ExclusiveUser=NO GraceTime={} Hidden=NO
MaxNodes=UNLIMITED MaxTime={} MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED
Nodes={}
PriorityJobFactor={} PriorityTier={} RootOnly=NO ReqResv=NO OverSubscribe=NO
OverTimeLimit=NONE PreemptMode={}
State=UP TotalCPUs={} TotalNodes={} SelectTypeParameters=NONE
JobDefaults=(null)
DefMemPerCPU={?} DefMemPerNode={?} MaxMemPerCPU={?} MaxMemPerNode={?}
TRES={}";

/// The last line is empty, as Slurm's is.
pub(super) fn job(row: &JobRow, in_detail: bool) -> Vec<String> {
    let filled = |lines| fill(lines, |name| value(&slurm_fields::FIELDS, name, row));
    let mut lines = filled(JOB);
    lines.extend(filled("DerivedExitCode={}").into_iter().filter(|_| in_detail));
    lines.extend(filled(JOB_TERMS));
    if in_detail && !row.shares().is_empty() {
        lines.extend(holdings(&row.shares()));
    }
    lines.extend(filled(JOB_DEMANDS));
    lines.push(String::new());
    lines
}

pub(super) fn step(row: &JobRow) -> Vec<String> {
    fill(STEP, |name| value(&slurm_fields::FIELDS, name, row))
}

pub(super) fn node(row: &NodeRow, partitions: &str) -> Vec<String> {
    fill(NODE, |name| match name {
        "Partitions" => Value::shown(partitions),
        _ => value(&sinfo_fields::FIELDS, name, row),
    })
}

fn holdings(shares: &[&Share]) -> Vec<String> {
    let mut totals = std::collections::BTreeMap::<&str, u32>::new();
    for set in shares.iter().flat_map(|share| &share.holding.devices) {
        *totals.entry(&set.name).or_default() += set.indexes.len();
    }
    let totals = Value::list(totals.iter().map(|(name, count)| format!("{name}:{count}")));
    let nodes = super::allocations::lines(shares).into_iter().map(|line| {
        let pairs = line.iter().map(|(key, value)| format!(" {key}={}", value.text(false)));
        format!(" {}", pairs.collect::<String>())
    });
    fill("JOB_GRES={}", |_| Value::shown(totals.text(false))).into_iter().chain(nodes).collect()
}

/// Those of every record.
fn keys() -> impl Iterator<Item = &'static str> + Clone {
    let records = [JOB, JOB_TERMS, JOB_DEMANDS, STEP, NODE, PARTITION];
    records.into_iter().flat_map(str::split_whitespace).filter_map(|word| word.split('=').next())
}

pub(super) fn value<Row>(fields: &[Field<Row>], name: &str, row: &Row) -> Value {
    Field::named(fields, name).map_or(Value::Missing(""), |field| (field.get)(row))
}

pub(super) fn fill(lines: &str, value_of: impl Fn(&str) -> Value) -> Vec<String> {
    let word = |word: &str| {
        let Some((key, rest)) = word.split_once("={") else { return Some(word.to_owned()) };
        let (hole, tail) = rest.split_once('}')?;
        let (name, instead) =
            hole.split_once('|').unwrap_or((hole.trim_end_matches('?'), "(null)"));
        let value = value_of(if name.is_empty() { key } else { name });
        let text = escapes::in_record(&value.text(false), keys());
        if hole.ends_with('?') && (text.is_empty() || matches!(value, Value::Missing(_))) {
            return None;
        }
        Some(format!("{key}={}{tail}", if text.is_empty() { instead } else { &text }))
    };
    let line = |line: &str| line.split(' ').filter_map(word).collect::<Vec<_>>().join(" ");
    lines.lines().map(line).filter(|line| !line.is_empty()).collect()
}
