//! The one table of what can be shown of a job or a step.

use std::ffi::OsString;
use std::rc::Rc;
use std::time::Duration;

use crane_model::{
    ClockTime, Consumption, Exit, Files, Gres, HostList, Io, Job, JobReport, JobState, Limit,
    MemoryRequest, Outcome, PatternValues, Program, Resources, Share, Step, StepId, expand_pattern,
};
use jiff::Timestamp;
use nix::unistd::{Gid, Group};

use super::tres;
use super::value::{Field, Value, fields};
use crate::base::users::user_name;

/// A job, or one of its steps.
pub(crate) struct JobRow {
    pub report: Rc<JobReport>,
    step: Option<usize>,
    /// Empty until [`Self::name_cluster`], which costs a query.
    pub(crate) cluster: Rc<str>,
}

#[rustfmt::skip]
pub(crate) const FIELDS: &[Field<JobRow>] = fields! { row:
    "" ["JobID"] "JOBID" ('j', 'i') => row.with_step(row.array_id());
    "" ["JobIDRaw"] "JOBID" (' ', ' ') => row.with_step(row.job().id.to_string());
    "job_id" ["Job"] "JOBID" (' ', 'A') => Value::Number(row.job().id.0);
    "array_job_id" ["ArrayJobId"] "ARRAY_JOB_ID" (' ', ' ') => row.job().array.as_ref().map_or(Value::Missing(""), |part| Value::Number(part.job.0));
    "" ["Family"] "ARRAY_JOB_ID" (' ', 'F') => Value::Number(row.job().family().0);
    "array_task_id" ["ArrayTaskId"] "ARRAY_TASK_ID" (' ', 'K') => row.job().array.as_ref().map_or(Value::Missing(""), |part| Value::shown(&part.tasks));
    "step_id" ["Step"] "STEP" (' ', ' ') => row.step().map_or(Value::Missing(""), |step| Value::shown(step.key.step));
    "name" ["JobName"] "NAME" ('n', 'j') => Value::bytes(row.step().map_or(&row.job().spec.name, |step| &step.spec.name));
    "user" ["User", "UserName"] "USER" ('u', 'u') => Value::Text(user_name(row.job().owner.uid));
    "uid" ["UID"] "UID" ('U', 'U') => Value::Number(row.job().owner.uid.into());
    "" ["UserId"] "USER" (' ', ' ') => Value::Text(format!("{}({})", user_name(row.job().owner.uid), row.job().owner.uid));
    "" ["GroupId"] "GROUP" (' ', ' ') => Value::Text(format!("{}({})", row.group(), row.job().owner.gid));
    "" ["Group", "GroupName"] "GROUP" (' ', 'g') => Value::Text(row.group());
    "" ["GID"] "GROUP" (' ', 'G') => Value::Number(row.job().owner.gid.into());
    "" ["BatchHost"] "EXEC_HOST" (' ', 'B') => row.job().shares().first().map_or(Value::Missing("n/a"), |share| Value::shown(&share.node));
    "" ["BatchFlag"] "BATCH_FLAG" (' ', ' ') => Value::Number((row.job().primary_step() == StepId::Batch).into());
    "" ["CPUs/Task", "CPUsPerTask"] "CPUS_PER_TASK" (' ', ' ') => Value::Number(row.job().spec.shape.task_cpus().into());
    "" ["MinMemory"] "MIN_MEMORY" (' ', 'm') => row.stated_memory();
    "account" ["Account"] "ACCOUNT" ('a', 'a') => Value::shown(&row.job().spec.account);
    "qos" ["QOS"] "QOS" ('q', 'q') => Value::shown(&row.job().spec.qos);
    "wckey" ["WCKey"] "WCKEY" (' ', 'w') => Value::shown(&row.job().spec.wckey);
    "partition" ["Partition"] "PARTITION" ('P', 'P') => Value::shown(row.job().partition());
    "state" ["State", "JobState"] "STATE" ('t', 'T') => Value::shown(row.state());
    "" ["StateCompact"] "ST" (' ', 't') => Value::shown(row.state().code());
    "reason" ["Reason"] "REASON" ('R', 'r') => Value::shown(row.report.reason());
    "detail" ["Detail"] "DETAIL" (' ', ' ') => Value::shown(row.outcome().map_or("", |outcome| &outcome.verdict.detail));
    "exit_code" ["ExitCode"] "EXIT_CODE" (' ', ' ') => Value::shown(row.outcome().map(|outcome| outcome.verdict.exit).unwrap_or_default());
    "restarts" ["Restarts"] "RESTARTS" (' ', ' ') => Value::Number(row.job().restarts.into());
    "requeue" ["Requeue"] "REQUEUE" (' ', ' ') => Value::Number(row.job().spec.may_requeue().into());
    "priority" ["Priority"] "PRIORITY" ('p', 'Q') => row.report.priority.map_or(Value::Missing("N/A"), Value::Signed);
    "nice" ["Nice"] "NICE" (' ', 'y') => Value::Signed(row.job().spec.nice.into());
    "dependency" ["Dependency"] "DEPENDENCY" (' ', 'E') => Value::shown(&row.job().spec.dependency);
    "reservation" ["Reservation"] "RESERVATION" (' ', 'v') => Value::shown(&row.job().spec.reservation);
    "features" ["Features", "Constraints"] "FEATURES" (' ', 'f') => row.job().spec.constraint.as_ref().map_or(Value::shown(""), Value::shown);
    "licenses" ["Licenses"] "LICENSES" (' ', 'W') => Value::list(&row.job().spec.licences);
    "eligible_time" ["Eligible"] "ELIGIBLE_TIME" (' ', ' ') => Value::moment(row.job().queued_at.or(row.job().spec.begin));
    "deadline" ["Deadline"] "DEADLINE" (' ', ' ') => row.job().spec.deadline.map_or(Value::Missing("N/A"), Value::Moment);
    "elapsed" ["Elapsed", "RunTime", "TimeUsed"] "TIME" ('e', 'M') => Value::Length(row.elapsed());
    "time_limit" ["Timelimit"] "TIME_LIMIT" ('l', 'l') => Value::limit(row.limit());
    "time_left" ["TimeLeft"] "TIME_LEFT" (' ', 'L') => row.time_left().map_or(Value::Missing("UNLIMITED"), Value::Length);
    "next_warning" ["NextWarning"] "NEXT_WARNING" (' ', ' ') => row.next_warning().map_or(Value::Missing("-"), Value::Text);
    "submit_time" ["Submit"] "SUBMIT_TIME" ('s', 'V') => Value::Moment(row.job().submitted_at);
    "start_time" ["Start"] "START_TIME" ('S', 'S') => Value::moment(row.start());
    "end_time" ["End"] "END_TIME" ('E', 'e') => Value::moment(row.end());
    "num_nodes" ["NNodes"] "NODES" ('N', 'D') => Value::Number(row.shares().len().max(row.asked_nodes()) as u64);
    "num_tasks" ["NTasks"] "TASKS" (' ', ' ') => Value::Number(row.tasks().into());
    "num_cpus" ["NCPUS"] "CPUS" ('C', 'C') => Value::Number(row.cpus().into());
    "" ["AllocCPUS"] "CPUS" ('c', ' ') => Value::Number(row.allocated().cpus.into());
    "memory_mib" ["MemoryMiB"] "MEMORY_MIB" (' ', ' ') => Value::Number(row.allocated().memory.0);
    "" ["AllocMem", "Memory"] "MEMORY" ('m', ' ') => Value::shown(row.allocated().memory);
    "" ["ReqMem"] "REQ_MEM" ('M', ' ') => row.requested_memory();
    "requested_tres" ["ReqTRES"] "REQ_TRES" (' ', ' ') => row.requested();
    "allocated_tres" ["AllocTRES"] "TRES_ALLOC" (' ', ' ') => tres::allocated(row.allocated(), &row.shares());
    "tres_per_node" ["TresPerNode", "Gres"] "TRES_PER_NODE" ('b', 'b') => tres::wants(&row.gres().per_node);
    "tres_per_job" ["TresPerJob"] "TRES_PER_JOB" (' ', ' ') => tres::wants(&row.gres().gpus);
    "tres_per_task" ["TresPerTask"] "TRES_PER_TASK" (' ', ' ') => tres::wants(&row.gres().gpus_per_task);
    "total_cpu" ["TotalCPU"] "TOTAL_CPU" (' ', ' ') => Value::CpuTime(row.used().unwrap_or_default().cpu());
    "user_cpu" ["UserCPU"] "USER_CPU" (' ', ' ') => Value::CpuTime(row.used().unwrap_or_default().user_cpu);
    "system_cpu" ["SystemCPU"] "SYSTEM_CPU" (' ', ' ') => Value::CpuTime(row.used().unwrap_or_default().system_cpu);
    "max_rss_bytes" ["MaxRSS"] "MAX_RSS" (' ', ' ') => row.used().map_or(Value::Missing(""), |used| Value::Bytes(used.peak_memory));
    "node_list" ["NodeList"] "NODELIST" ('L', 'N') => Value::shown(row.nodes());
    "" ["ReasonList"] "NODELIST(REASON)" (' ', 'R') => row.nodes_or_reason();
    "command" ["Command"] "COMMAND" ('o', 'o') => Value::bytes(row.program().command.join(" ".as_ref()));
    "work_dir" ["WorkDir"] "WORK_DIR" (' ', 'Z') => Value::bytes(&row.program().work_dir);
    "std_out" ["StdOut"] "STDOUT" (' ', ' ') => row.file(|files| &files.output);
    "std_err" ["StdErr"] "STDERR" (' ', ' ') => row.file(|files| files.error.as_ref().unwrap_or(&files.output));
    "comment" ["Comment"] "COMMENT" ('k', 'k') => Value::bytes(&row.job().spec.comment);
};

impl JobRow {
    /// The job's row, then one for each step in the report.
    pub(crate) fn all(report: JobReport) -> impl Iterator<Item = Self> {
        let steps = (0..report.steps.len()).map(Some);
        let (report, cluster) = (Rc::new(report), Rc::<str>::default());
        std::iter::once(None).chain(steps).map(move |step| Self {
            report: report.clone(),
            step,
            cluster: cluster.clone(),
        })
    }

    pub(crate) fn step(&self) -> Option<&Step> {
        self.report.steps.get(self.step?)
    }

    pub(crate) fn name_cluster(rows: &mut [Self], name: &str) {
        let name = Rc::<str>::from(name);
        rows.iter_mut().for_each(|row| row.cluster = name.clone());
    }

    /// One of [`FIELDS`].
    pub(crate) fn get(&self, name: &str) -> Value {
        Field::named(FIELDS, name).map_or(Value::Missing(""), |field| (field.get)(self))
    }

    /// How long it was free to start, and did not.
    pub(crate) fn waited(&self) -> Duration {
        let job = self.job();
        let until = job.run().map(|run| run.started_at).or(job.outcome().map(|outcome| outcome.at));
        let waited =
            job.queued_at.map(|since| until.unwrap_or(self.report.now).duration_since(since));
        waited.and_then(|waited| waited.try_into().ok()).unwrap_or_default()
    }

    /// Among the steps in the report, other than the script.
    pub(crate) fn worst_step_exit(&self) -> Exit {
        let steps = self.report.steps.iter().filter(|step| step.key.step != StepId::Batch);
        Exit::worst(steps.filter_map(|step| Some(step.outcome.as_ref()?.verdict.exit)))
    }

    pub(crate) fn job(&self) -> &Job {
        &self.report.job
    }

    /// `12`, `12_3`, or `12_[4-9%2]` for tasks that wait as one record.
    fn array_id(&self) -> String {
        let (job, reference) = (self.job(), self.job().reference().to_string());
        let throttle = job.spec.array.as_ref().and_then(|array| array.throttle);
        match throttle.zip(reference.strip_suffix(']')) {
            Some((most, open)) => format!("{open}%{most}]"),
            None => reference,
        }
    }

    fn with_step(&self, id: String) -> Value {
        Value::Text(self.step().map_or(id.clone(), |step| format!("{id}.{}", step.key.step)))
    }

    fn state(&self) -> JobState {
        self.step().map_or(self.job().state(), Step::state)
    }

    pub(crate) fn outcome(&self) -> Option<&Outcome> {
        self.step().map_or(self.job().outcome(), |step| step.outcome.as_ref())
    }

    fn used(&self) -> Option<Consumption> {
        match self.step() {
            Some(_) => self.outcome()?.verdict.used,
            None => self.job().run()?.used,
        }
    }

    fn program(&self) -> &Program {
        self.step().map_or(&self.job().spec.program, |step| &step.spec.program)
    }

    fn limit(&self) -> Limit {
        self.step().and_then(|step| step.spec.limit).unwrap_or(self.job().limit())
    }

    fn start(&self) -> Option<Timestamp> {
        match self.step() {
            Some(step) => Some(step.started_at).filter(|_| !step.parts.is_empty()),
            None => self.job().run().map(|run| run.started_at).or(self.report.expected_start),
        }
    }

    fn end(&self) -> Option<Timestamp> {
        self.step().map_or(self.job().end_time(self.report.now), |_| Some(self.outcome()?.at))
    }

    pub(crate) fn elapsed(&self) -> Duration {
        if self.step().is_none() {
            return self.job().elapsed(self.report.now);
        }
        let length =
            self.start().map(|start| self.end().unwrap_or(self.report.now).duration_since(start));
        length.and_then(|length| length.try_into().ok()).unwrap_or_default()
    }

    fn time_left(&self) -> Option<Duration> {
        if self.state() > JobState::Suspended {
            return Some(Duration::ZERO);
        }
        Some(self.job().terms.end()?.saturating_sub(self.job().elapsed(self.report.now)))
    }

    fn next_warning(&self) -> Option<String> {
        let job = Some(self.job())
            .filter(|job| matches!(job.state(), JobState::Running | JobState::Suspended))?;
        let own = self
            .report
            .steps
            .iter()
            .filter(|step| step.state() == JobState::Running)
            .flat_map(|step| step.planned_warnings(&job.terms));
        let armed = job
            .warnings()
            .into_iter()
            .chain(own)
            .filter_map(|(warning, plan)| Some((plan.due()?, warning.spec.signal)));
        let (due, signal) = armed.min()?;
        Some(format!(
            "{signal} in {:#}",
            ClockTime(due.saturating_sub(job.elapsed(self.report.now)))
        ))
    }

    fn gres(&self) -> &Gres {
        self.step().map_or(&self.job().spec.gres, |step| &step.spec.gres)
    }

    /// Only a job has one, as on Slurm.
    fn requested(&self) -> Value {
        let spec = &self.job().spec;
        self.step().map_or_else(
            || tres::requested(spec.shape, spec.memory, &spec.gres),
            |_| Value::shown(""),
        )
    }

    fn group(&self) -> String {
        let gid = self.job().owner.gid;
        let group = Group::from_gid(Gid::from_raw(gid)).ok().flatten();
        group.map_or_else(|| gid.to_string(), |group| group.name)
    }

    /// As the option gave it, whether for a node, a CPU or a GPU.
    fn stated_memory(&self) -> Value {
        use MemoryRequest::{PerCpu, PerGpu, PerNode, Unstated, WholeNode};
        match self.job().spec.memory {
            PerNode(memory) | PerCpu(memory) | PerGpu(memory) => Value::shown(memory),
            Unstated | WholeNode => Value::shown(0),
        }
    }

    /// For a job that left it to the nodes, what it got.
    fn requested_memory(&self) -> Value {
        let spec = &self.job().spec;
        let asked = tres::least(spec.shape, spec.memory, &spec.gres).memory;
        match self.step() {
            Some(_) => Value::shown(""),
            None if asked.0 == 0 => Value::shown(self.allocated().memory),
            None => Value::shown(asked),
        }
    }

    pub(crate) fn shares(&self) -> Vec<&Share> {
        self.step().map_or(self.job().shares().iter().collect(), |step| {
            step.parts.iter().map(|part| &part.share).collect()
        })
    }

    /// Zero once it has nodes.
    fn asked_nodes(&self) -> usize {
        let shape = self.step().map_or(self.job().spec.shape, |step| step.spec.shape);
        if self.shares().is_empty() { shape.least_nodes() as usize } else { 0 }
    }

    fn tasks(&self) -> u32 {
        let shape = self.step().map_or(self.job().spec.shape, |step| step.spec.shape);
        if self.shares().is_empty() {
            shape.task_count()
        } else {
            self.shares().iter().map(|share| share.tasks).sum()
        }
    }

    fn cpus(&self) -> u32 {
        let shape = self.step().map_or(self.job().spec.shape, |step| step.spec.shape);
        if self.shares().is_empty() {
            self.tasks().saturating_mul(shape.task_cpus())
        } else {
            self.allocated().cpus
        }
    }

    pub(crate) fn allocated(&self) -> Resources {
        let mut total = Resources::default();
        self.shares().iter().for_each(|share| total += share.resources);
        total
    }

    fn nodes(&self) -> HostList {
        self.step().map_or_else(|| self.job().nodes(), Step::nodes)
    }

    fn nodes_or_reason(&self) -> Value {
        if self.state() == JobState::Pending {
            Value::Text(format!("({})", self.report.reason()))
        } else {
            Value::shown(self.nodes())
        }
    }

    fn file(&self, which: fn(&Files) -> &OsString) -> Value {
        let Io::Files(files) = &self.program().io else { return Value::Missing("") };
        self.path(which(files))
    }

    pub(crate) fn path(&self, pattern: &OsString) -> Value {
        let (job, program) = (self.job(), self.program());
        let values = PatternValues {
            step: job.step_key(job.primary_step()),
            array: job.array_task(),
            job_name: &job.spec.name,
            user_name: &user_name(job.owner.uid),
            node: job.shares().first().map_or("%N", |share| share.node.as_str()),
            node_index: 0,
            task: 0,
        };
        Value::bytes(program.work_dir.join(expand_pattern(pattern, &values)))
    }
}
